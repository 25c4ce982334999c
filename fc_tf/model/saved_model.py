"""A SavedModel that goes from images to features and labels with no help from fc_tf."""

import functools
import mmap
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from fc_tf.data.images import graph
from fc_tf.data.images.decoder import Pixels
from fc_tf.data.images.preprocess import Preprocess
from fc_tf.model import constants, engines
from fc_tf.model.backbone_files import DATA, GRAPH
from fc_tf.model.engines.tensorflow import Network, joined_features
from fc_tf.model.familiarity import meaningful
from fc_tf.model.head import Array
from fc_tf.model.model import Model
from fc_tf.utils.errors import RunFailed
from fc_tf.utils.files import for_tensorflow, is_full_disk
from fc_tf.utils.text import first_line

TOLERANCE = 1e-3
"""Relative. Kernels round differently once they are fused."""


def write(model: Model, folder: Path, for_serving: bool) -> tuple[dict[str, Any], bytes]:
    """Fails unless what it reads back answers as the model does.

    Returns where each of the encoders' weights lies in `DATA`, and the graph without its constants.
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
    (folder / "fingerprint.pb").unlink(missing_ok=True)  # It would be the same for every head.
    blank_graph = (folder / GRAPH).read_bytes()
    (folder / GRAPH).write_bytes(constants.fill(blank_graph, model))
    _check(model, folder, extract)
    return _locate(variables, folder / DATA), blank_graph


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

    return extract.get_concrete_function()


@functools.lru_cache(4)
def _decoder(preprocess: Preprocess) -> Any:
    """Tracing it is a third of saving a small network, and it is the same for all of them."""
    prepare = tf.function(lambda files: graph.prepare(files, preprocess), autograph=False)
    return prepare.get_concrete_function(tf.TensorSpec([None], tf.string))


def _classifier(model: Model) -> Any:
    """`Model.answers`, traced once. It uses the names and ranks of the constants, but no value."""
    views = [columns for columns, _ in meaningful(model.blocks)]

    @tf.function(autograph=False)
    def classify(features: tf.Tensor) -> dict[str, tf.Tensor]:
        values = {name: _blank(name, like) for name, like in constants.of(model).items()}
        probabilities = tf.nn.softmax(_logits(features, values, "head"))
        has_exemplars = tf.size(values["reference_0"]) > 0
        by_distance = _by_distance(features, views, values)
        return {
            "probabilities": probabilities,
            "label": tf.gather(values["classes"], tf.argmax(probabilities, axis=1)),
            "unfamiliarity": tf.where(has_exemplars, by_distance, _by_doubt(probabilities)),
            "accepted": tf.reduce_max(probabilities, axis=1) > values["threshold"],
        }

    return classify.get_concrete_function(tf.TensorSpec([None, sum(model.widths)]))


def _blank(name: str, like: Array) -> tf.Tensor:
    """A constant for `constants.fill`, whose shape nothing that follows may rely on."""
    constant = tf.constant(np.zeros([0] * like.ndim, like.dtype), name=constants.PREFIX + name)
    return tf.compat.v1.placeholder_with_default(constant, [None] * like.ndim)


def _logits(features: tf.Tensor, values: Mapping[str, tf.Tensor], head: str) -> tf.Tensor:
    inputs = tf.where(values[f"{head}_unit_length"] > 0, tf.nn.l2_normalize(features, 1), features)
    return (inputs - values[f"{head}_centre"]) @ values[f"{head}_kernel"] + values[f"{head}_bias"]


def _by_distance(
    features: tf.Tensor, views: Sequence[slice], values: Mapping[str, tf.Tensor]
) -> tf.Tensor:
    """As `Familiarity`."""
    distances = []
    for index, columns in enumerate(views):
        ours, theirs = tf.nn.l2_normalize(features[:, columns], 1), values[f"reference_{index}"]
        cosines = tf.matmul(ours, theirs, transpose_b=True)
        distances.append(tf.nn.relu(1 - tf.reduce_max(cosines, axis=1)))
    logits = _logits(features, values, "origin")
    leads = tf.reduce_max(logits, axis=1) - tf.reduce_mean(logits, axis=1)
    doubt = tf.clip_by_value(1 - leads / values["usual_lead"], 0, 1)
    ratio = tf.reduce_mean(tf.stack(distances, 1) / values["limits"], axis=1) * (0.7 + doubt / 2)
    return ratio / (1 + ratio)


def _by_doubt(probabilities: tf.Tensor) -> tf.Tensor:
    """As `familiarity.by_doubt`."""
    entropy = -tf.reduce_sum(tf.math.xlogy(probabilities, probabilities), axis=1)
    classes = tf.cast(tf.maximum(tf.shape(probabilities)[1], 2), tf.float32)
    return (entropy / tf.math.log(classes)) ** 8


def _signatures(model: Model, extract: Any, for_serving: bool) -> dict[str, Any]:
    size, prepare = model.preprocess.size, _decoder(model.preprocess)
    classify = _classifier(model) if model.head else None

    def respond(images: tf.Tensor) -> dict[str, tf.Tensor]:
        features = extract(images)
        return {"features": features, **(classify(features) if classify else {})}

    @tf.function(input_signature=[tf.TensorSpec([None, None, None, 3], tf.uint8)], autograph=False)
    def serving_default(images: tf.Tensor) -> dict[str, tf.Tensor]:
        return respond(graph.resize(images, size))

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    def serve_bytes(image_bytes: tf.Tensor) -> dict[str, tf.Tensor]:
        pixels, status = prepare(image_bytes)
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
    served, expected = answer(folder, pixels), {"features": extract(tf.constant(pixels)).numpy()}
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
