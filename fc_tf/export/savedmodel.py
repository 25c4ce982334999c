"""A SavedModel that goes from images to features and labels with no help from fc_tf."""

from pathlib import Path
from typing import Any

import tensorflow as tf

from fc_tf.data.images import graph
from fc_tf.data.images.decoder import Pixels
from fc_tf.model.model import Model
from fc_tf.utils.atomic import is_full_disk
from fc_tf.utils.errors import RunFailed
from fc_tf.utils.paths import for_tensorflow


def write(model: Model, path: Path) -> None:
    save(*traced(model), path)


def traced(model: Model) -> tuple[tf.Module, dict[str, Any]]:
    """What holds the weights, and the signatures."""
    size = model.preprocess.size
    root = tf.Module()
    root.extractor, root.classifier = model.extractor.traced, model.head and model.head.traced

    def respond(images: tf.Tensor) -> dict[str, tf.Tensor]:
        features = root.extractor.apply(images)
        if root.classifier is None:
            return {"features": features}
        probabilities = root.classifier.apply(features)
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

    return root, {"serving_default": serving_default, "serve_bytes": serve_bytes}


def save(root: tf.Module, signatures: dict[str, Any], path: Path) -> None:
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    try:
        with for_tensorflow(path) as folder:
            tf.saved_model.save(root, folder, signatures, options)
    except tf.errors.OpError as error:
        if is_full_disk(error):
            raise
        raise RunFailed(f"cannot write the model: {error.message.splitlines()[0]}") from None


def answer(path: Path, pixels: Pixels) -> dict[str, Any]:
    with for_tensorflow(path) as folder:
        saved = tf.saved_model.load(folder)
    outputs = saved.signatures["serving_default"](images=tf.constant(pixels))
    return {name: value.numpy() for name, value in outputs.items()}
