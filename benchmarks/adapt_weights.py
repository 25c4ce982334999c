"""The paper's way to use a critic: gradient steps on the head's weights, not on its predictions."""

from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import tensorflow as tf

from fc_tf.adapt import critic
from fc_tf.adapt.inputs import CriticInputs

_RATE = 30.0


def descend(weights: critic.Weights, inputs: CriticInputs) -> critic.Change:
    """A linear head's gradient lies among the batch's images, so it is kept as coefficients."""
    products = tf.matmul(inputs.axes * inputs.variances, inputs.axes, transpose_b=True)
    scores = tf.convert_to_tensor(inputs.scores)
    change = critic.Change(
        tf.exp(weights["log_sharpness"]), tf.zeros_like(scores), tf.zeros_like(scores[0])
    )
    images = tf.cast(tf.shape(scores)[0], scores.dtype)
    for rate in tf.unstack(_RATE * tf.exp(weights["log_rates"]) / images, critic.STEPS):
        logits = change.logits(scores, products)
        with tf.GradientTape() as tape:
            tape.watch(logits)
            cost = critic.loss(weights, inputs, critic.with_labels(inputs, logits))
        step = rate * tape.gradient(cost, logits)
        bias = change.bias - weights["head"][2] * tf.reduce_sum(step, axis=0)
        change = critic.Change(change.kept, change.coefficients - step, bias)
    return change


def in_place_of_predictions() -> AbstractContextManager[Any]:
    return mock.patch.object(critic, "descend", descend)
