"""Writes SavedModels that go from images to features and labels with no help from fc_tf."""

import shutil
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from fc_tf.core.errors import RunFailed
from fc_tf.data.resize import resize
from fc_tf.inference.model import Model
from fc_tf.models.backbones.base import Predictor

# Relative. A GPU rounds products to ten bits, and differently once kernels are fused.
TOLERANCE = 5e-3


def export_predictor(predictor: Predictor, path: Path, sample: NDArray[np.uint8]) -> None:
    """Exports to `path`, if the export agrees with the Keras model on the `sample` images."""
    expected = {"features": predictor.extractor()(sample.astype(np.float32))}
    if predictor.classifier is not None:
        expected["probabilities"] = predictor.classifier(expected["features"])
    rgb = np.broadcast_to(sample, (*sample.shape[:3], 3))
    export_model(Model.from_predictor(predictor), path, rgb, expected)


def export_model(
    model: Model,
    path: Path,
    sample: NDArray[np.uint8],
    expected: Mapping[str, NDArray[np.floating]],
) -> None:
    """Replaces `path` whole, and only after the reloaded export gave `expected` for `sample`."""
    scratch = path.with_name(f".partial-{path.name}")
    shutil.rmtree(scratch, ignore_errors=True)  # A killed attempt leaves one.
    scratch.mkdir(parents=True)
    try:
        _save(model, scratch / "new")
        _verify(scratch / "new", sample, expected)
        if path.exists():
            path.rename(scratch / "old")
        (scratch / "new").rename(path)
    except tf.errors.OpError as error:
        raise RunFailed(f"cannot export to {path}: {error.message.splitlines()[0]}") from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _save(model: Model, folder: Path) -> None:
    size = model.description.image_size

    def respond(images: tf.Tensor) -> dict[str, tf.Tensor]:
        features = model.extractor.apply(images)
        if model.classifier is None:
            return {"features": features}
        probabilities = model.classifier.apply(features)
        label = tf.gather(model.description.classes, tf.argmax(probabilities, axis=1))
        return {"features": features, "probabilities": probabilities, "label": label}

    @tf.function(input_signature=[tf.TensorSpec([None, None, None, 3], tf.uint8)], autograph=False)
    def serving_default(images: tf.Tensor) -> dict[str, tf.Tensor]:
        return respond(resize(images, size))

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    def serve_bytes(image_bytes: tf.Tensor) -> dict[str, tf.Tensor]:
        square = tf.TensorSpec([size, size, 3], tf.uint8)
        return respond(
            tf.map_fn(
                lambda one: resize(_decode(one), size), image_bytes, fn_output_signature=square
            )
        )

    root = tf.Module()
    root.extractor, root.classifier = model.extractor, model.classifier
    tf.saved_model.save(
        root,
        str(folder),
        signatures={"serving_default": serving_default, "serve_bytes": serve_bytes},
        options=tf.saved_model.SaveOptions(experimental_custom_gradients=False),
    )
    model.description.write(folder)


def _decode(image_bytes: tf.Tensor) -> tf.Tensor:
    """Gives the pixels that `fc_tf.data.images.decode` gives: transparency lies on white."""

    def jpeg() -> tf.Tensor:
        return tf.io.decode_jpeg(image_bytes, channels=3, dct_method="INTEGER_ACCURATE")

    def png() -> tf.Tensor:
        rgba = tf.cast(tf.io.decode_png(image_bytes, channels=4), tf.float32)
        opacity = rgba[..., 3:] / 255
        return tf.cast(tf.round(rgba[..., :3] * opacity + 255 * (1 - opacity)), tf.uint8)

    return tf.cond(tf.io.is_jpeg(image_bytes), jpeg, png)


def _verify(
    folder: Path, sample: NDArray[np.uint8], expected: Mapping[str, NDArray[np.floating]]
) -> None:
    saved = tf.saved_model.load(str(folder))
    served = saved.signatures["serving_default"](images=tf.constant(sample))
    for name, values in expected.items():
        error = np.linalg.norm(served[name].numpy() - np.asarray(values))
        if not error <= TOLERANCE * np.linalg.norm(values):
            raise RunFailed(f"the exported {name} differ from the model's by {error:.2g}")
