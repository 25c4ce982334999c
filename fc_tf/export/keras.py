"""A .keras file of built-in layers, from images of any size to probabilities, or else features."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from fc_tf.model import engines
from fc_tf.model.engines.tensorflow import resized
from fc_tf.model.head import Array
from fc_tf.model.model import Model
from fc_tf.utils.errors import UserError
from fc_tf.utils.isolation import seeded

SUFFIX = ".keras"


def write(model: Model, path: Path) -> None:
    if any(encoder.architecture.kind == "graph" for encoder in model.encoders):
        raise UserError(
            "this model's network is not of Keras's own layers; use `format=savedmodel`"
        )
    images = pixels = keras.Input((None, None, 3), name="images")
    if window := model.preprocess.window:
        gain = 255 / (window.high - window.low)
        pixels = ops.round(ops.clip((pixels - window.low) * gain, 0, 255))
    pixels = resized(pixels, model.preprocess.size)
    features = []
    for number, encoder in enumerate(model.encoders, start=1):
        # Backbones name their stages alike, which Keras allows only in models of their own.
        inputs = keras.Input((encoder.image_size, encoder.image_size, 3))
        network = keras.Model(
            inputs, engines.in_keras(encoder).features(inputs), name=f"encoder{number}"
        )
        features.append(network(resized(pixels, encoder.image_size)))
    outputs = layers.Identity(name="features")(ops.concatenate(features, axis=1))
    if head := model.head:
        with seeded():
            dense = layers.Dense(len(head.bias), "softmax", name="probabilities")
        outputs = dense(layers.UnitNormalization()(outputs) if head.unit_length else outputs)
        dense.set_weights([head.kernel, head.bias - head.centre.astype(np.float64) @ head.kernel])
    keras.Model(images, outputs, name="model").save(path)


def answer(path: Path, inputs: Array) -> dict[str, Any]:
    with seeded():
        saved = keras.saving.load_model(path)
    named = [layer for layer in saved.layers if layer.name in ("features", "probabilities")]
    outputs = keras.Model(saved.input, {layer.name: layer.output for layer in named})
    return dict(outputs.predict(inputs, batch_size=8, verbose=0))
