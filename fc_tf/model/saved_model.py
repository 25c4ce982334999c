"""A SavedModel that goes from images to features and labels with no help from fc_tf."""

import mmap
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from fc_tf.data.images import graph
from fc_tf.data.images.decoder import Pixels
from fc_tf.model import engines
from fc_tf.model.engines.tensorflow import Network, joined_features
from fc_tf.model.model import Model
from fc_tf.utils.errors import RunFailed
from fc_tf.utils.files import for_tensorflow, is_full_disk
from fc_tf.utils.text import first_line

TOLERANCE = 1e-3
"""Relative. Kernels round differently once they are fused."""


def write(model: Model, folder: Path, data: Path, for_serving: bool) -> dict[str, Any]:
    """Fails unless what it reads back answers as the model does.

    Returns where each of the encoders' weights lies in TensorFlow's file `data`.
    """
    networks = [engines.in_keras(encoder) for encoder in model.encoders]
    variables = {digest: named for one in networks for digest, named in one.variables.items()}
    root = tf.Module()
    root.weights = [one.value for named in variables.values() for one in named.values()]
    extract = _extractor(networks, model.preprocess.size)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    try:
        with for_tensorflow(folder) as name:
            tf.saved_model.save(root, name, _signatures(model, extract, for_serving), options)
    except tf.errors.OpError as error:
        if is_full_disk(error):
            raise
        raise RunFailed(f"cannot write the model: {first_line(error.message)}") from None
    _check(model, folder, extract)
    return _locate(variables, data)


def answer(folder: Path, pixels: Pixels) -> dict[str, Any]:
    with for_tensorflow(folder) as name:
        saved = tf.saved_model.load(name)
    outputs = saved.signatures["serving_default"](images=tf.constant(pixels))
    return {name: value.numpy() for name, value in outputs.items()}


def _extractor(networks: Sequence[Network], size: int) -> Any:
    """Traced once, for all the signatures."""

    @tf.function(input_signature=[tf.TensorSpec([None, size, size, 3], tf.uint8)], autograph=False)
    def extract(pixels: tf.Tensor) -> tf.Tensor:
        return joined_features(networks, tf.cast(pixels, tf.float32))

    return extract


def _signatures(model: Model, extract: Any, for_serving: bool) -> dict[str, Any]:
    size = model.preprocess.size
    classify = tf.function(model.head.in_tensorflow, autograph=False) if model.head else None

    def respond(images: tf.Tensor) -> dict[str, tf.Tensor]:
        features = extract(images)
        if classify is None:
            return {"features": features}
        probabilities = classify(features)
        label = tf.gather(list(map(str, model.classes)), tf.argmax(probabilities, axis=1))
        return {"features": features, "probabilities": probabilities, "label": label}

    @tf.function(input_signature=[tf.TensorSpec([None, None, None, 3], tf.uint8)], autograph=False)
    def serving_default(images: tf.Tensor) -> dict[str, tf.Tensor]:
        return respond(graph.resize(images, size))

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    def serve_bytes(image_bytes: tf.Tensor) -> dict[str, tf.Tensor]:
        pixels, status = graph.prepare(image_bytes, model.preprocess)
        answers = {name: graph.if_ok(status, one) for name, one in respond(pixels).items()}
        return {**answers, "status": status}

    @tf.function(input_signature=serve_bytes.input_signature, autograph=False)
    def predict_bytes(image_bytes: tf.Tensor) -> dict[str, tf.Tensor]:
        """A REST reply holds every output, and the features would be nearly all of it."""
        return {name: one for name, one in serve_bytes(image_bytes).items() if name != "features"}

    signatures = {"serving_default": serving_default, "serve_bytes": serve_bytes}
    return signatures | ({"predict_bytes": predict_bytes} if for_serving and classify else {})


def _check(model: Model, folder: Path, extract: Any) -> None:
    size = model.preprocess.size
    pixels = np.random.default_rng(0).integers(0, 256, (2, size, size, 3), np.uint8)
    served, expected = answer(folder, pixels), {"features": extract(pixels).numpy()}
    if model.head:  # A sharp head would magnify what rounding did to the features.
        expected["probabilities"] = model.head.probabilities(served["features"])
    for name, values in expected.items():
        error = np.linalg.norm(served[name] - values)
        if not error <= TOLERANCE * np.linalg.norm(values):
            raise RunFailed(f"the saved {name} differ from the model's by {error:.2g}")


def _locate(variables: dict[str, dict[str, Any]], data: Path) -> dict[str, Any]:
    """TensorFlow stores each array as it is, in order, so they can be read back without it."""
    places: dict[str, Any] = {digest: {} for digest in variables}
    with data.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as stored:
        end = 0
        for digest, named in variables.items():
            for name, variable in named.items():
                array = np.asarray(variable.numpy())
                content = array.tobytes()
                follows = stored[end : end + len(content)] == content
                offset = end if follows else stored.find(content)
                if offset < 0:
                    raise RunFailed(f"the saved model lacks the weights {name}")
                places[digest][name] = offset, array.dtype.name, array.shape, zlib.crc32(content)
                end = offset + len(content)
    return places
