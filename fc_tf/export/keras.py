"""A .keras file of built-in layers, from images of any size to probabilities, or else features.

With `details` or a threshold, it gives a dict of outputs.
"""

import math
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from fc_tf.model import engines
from fc_tf.model.engines.tensorflow import resized
from fc_tf.model.familiarity import Familiarity
from fc_tf.model.head import Array, LinearHead
from fc_tf.model.model import Model
from fc_tf.utils.errors import UserError
from fc_tf.utils.isolation import seeded

SUFFIX = ".keras"


def write(model: Model, path: Path, details: bool = False) -> None:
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
    joined = layers.Identity(name="features")(ops.concatenate(features, axis=1))
    outputs = _answers(model, joined, details) if model.head else joined
    keras.Model(images, outputs, name="model").save(path)


def answer(path: Path, inputs: Array) -> dict[str, Any]:
    with seeded():
        saved = keras.saving.load_model(path)
    named = [layer for layer in saved.layers if layer.name in ("features", "probabilities")]
    outputs = keras.Model(saved.input, {layer.name: layer.output for layer in named})
    return dict(outputs.predict(inputs, batch_size=8, verbose=0))


def _answers(model: Model, features: Any, details: bool) -> Any:
    """As `steps.answers`."""
    probabilities = layers.Softmax(name="probabilities")(_logits(model.require_head(), features))
    if not details and model.threshold is None:
        return probabilities
    accepted = ops.max(probabilities, axis=1) > model.graph_threshold
    outputs = {"probabilities": probabilities, "accepted": accepted}
    if details:
        known, outputs["features"] = model.out_of_distribution, features
        outputs["unfamiliarity"] = (
            _by_distance(known, features) if known else _by_doubt(probabilities)
        )
    return outputs


def _logits(head: LinearHead, features: Any) -> Any:
    inputs = layers.UnitNormalization()(features) if head.unit_length else features
    return _dense(inputs, head.kernel, head.bias - head.centre.astype(np.float64) @ head.kernel)


def _dense(inputs: Any, kernel: Array, bias: Array) -> Any:
    with seeded():
        dense = layers.Dense(len(bias))
        outputs = dense(inputs)
    dense.set_weights([kernel, bias])
    return outputs


def _by_distance(familiarity: Familiarity, features: Any) -> Any:
    ratios = []
    for columns, prototypes, limit in familiarity.parts:
        own = layers.UnitNormalization()(features[:, columns])
        distances = _dense(own, -prototypes.T / limit, np.full(len(prototypes), 1 / limit))
        ratios.append(ops.relu(ops.min(distances, axis=1)))
    assert familiarity.head
    logits = _logits(familiarity.head, features)
    lead = ops.max(logits, axis=1) - ops.mean(logits, axis=1)
    ratio = ops.mean(ops.stack(ratios, 1), 1) * (
        0.7 + ops.relu(1 - lead / familiarity.usual_lead) / 2
    )
    return ratio / (1 + ratio)


def _by_doubt(probabilities: Any) -> Any:
    entropy = -ops.sum(probabilities * ops.log(ops.maximum(probabilities, 1e-30)), axis=1)
    return (entropy / math.log(max(probabilities.shape[1], 2))) ** 8
