"""A .keras file of built-in layers, from images of any size to probabilities, or else features."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers

from fc_tf.data.images.decoder import Pixels
from fc_tf.model.as_keras import cannot_convert, network_of, resized
from fc_tf.model.model import Model

SUFFIX = ".keras"


def write(model: Model, path: Path) -> None:
    images = keras.Input((None, None, 3), name="images")
    features = network_of(model)(resized(images, model.preprocess.size))
    outputs = layers.Identity(name="features")(features)
    if model.head:
        head = model.head.linear()
        if head is None:
            raise cannot_convert("its classifier is not linear")
        dense = layers.Dense(len(head.bias), "softmax", name="probabilities")
        outputs = dense(layers.UnitNormalization()(outputs) if head.unit_length else outputs)
        dense.set_weights([head.kernel, head.bias - head.centre.astype(np.float64) @ head.kernel])
    keras.Model(images, outputs, name="model").save(path)


def answer(path: Path, pixels: Pixels) -> dict[str, Any]:
    try:
        saved = keras.saving.load_model(path)
    except (TypeError, ValueError):
        raise cannot_convert("its backbone has layers that Keras does not know") from None
    named = [layer for layer in saved.layers if layer.name in ("features", "probabilities")]
    outputs = keras.Model(saved.input, {layer.name: layer.output for layer in named})(pixels)
    return {name: value.numpy() for name, value in outputs.items()}
