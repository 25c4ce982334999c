"""The learned loss, and the steps that descend it. All is a pure function of the weights."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from fc_tf.adapt.scene import CLUES, GRAPHS, Scene
from fc_tf.model.head import Array

STEPS = 5
WIDTH = 24
_MOVING = GRAPHS + 3

Weights = Mapping[str, Any]


class Change(NamedTuple):
    """New logits are `kept` times the old scores, plus a function of the features."""

    kept: tf.Tensor
    coefficients: tf.Tensor
    """[N, C], on the inner products with the batch's images."""
    bias: tf.Tensor

    def logits(self, scores: tf.Tensor, products: tf.Tensor) -> tf.Tensor:
        return self.kept * scores + products @ self.coefficients + self.bias


def initial_weights(seed: int) -> dict[str, Array]:
    rng = np.random.default_rng(seed)

    def dense(inputs: int, gain: float = 1, outputs: int = WIDTH) -> Array:
        return rng.normal(0, gain / np.sqrt(inputs), (inputs, outputs))

    weights = {
        "clues": dense(CLUES, 0.7),
        "moving": dense(_MOVING),
        "first_bias": np.zeros(WIDTH),
        "pair": dense(WIDTH),
        "class": dense(WIDTH, 0.3),
        "batch": dense(WIDTH, 0.3),
        "second_bias": np.zeros(WIDTH),
        "cost": dense(WIDTH, 0.05, 1),
        "log_rates": np.zeros(STEPS),
        "log_sharpness": np.log(3),
        "head": np.array([1, 1, 0.1]),
        "log_penalty": np.log(0.3),
    }
    return {name: np.asarray(value, np.float32) for name, value in weights.items()}


def loss(weights: Weights, scene: Scene, probabilities: tf.Tensor) -> tf.Tensor:
    """The expected cost of the classes that the images are given."""
    q = probabilities
    counts = tf.reduce_sum(q, axis=0)
    shares = (counts + 0.5) / tf.reduce_mean(counts + 0.5)
    images, classes = tf.unstack(tf.shape(q))
    votes = tf.reshape(tf.reshape(scene.graphs, [-1, images]) @ q, [GRAPHS, images, classes])
    others = [q, tf.ones_like(q) * tf.math.log(shares) / 2, votes[-1] / shares / 2]
    moving = tf.reshape(tf.concat([votes, others], axis=0), [_MOVING, -1])

    # Pairs are the rows of one matrix, since TensorFlow's batched products are slow.
    first = tf.reshape(scene.clues, [-1, CLUES]) @ weights["clues"] + weights["first_bias"]
    pairs = _activation(first + tf.matmul(moving, weights["moving"], transpose_a=True))
    shape = images, classes, WIDTH
    totals = tf.reduce_sum(q[..., None] * tf.reshape(pairs, shape), axis=0)
    of_class = totals / (counts[:, None] + 1)
    of_batch = tf.reduce_sum(totals, axis=0, keepdims=True) / tf.cast(images, q.dtype)
    context = of_class @ weights["class"] + of_batch @ weights["batch"] + weights["second_bias"]
    second = _activation(tf.reshape(pairs @ weights["pair"], shape) + context)
    costs = tf.reshape(second, [-1, WIDTH]) @ weights["cost"]
    return tf.reduce_sum(probabilities * tf.reshape(costs, shape[:2]))


def descend(weights: Weights, scene: Scene) -> Change:
    """Mirror descent on the batch's predictions, and then the head that gives them."""
    start = logits = tf.exp(weights["log_sharpness"]) * scene.scores
    for rate in tf.unstack(tf.exp(weights["log_rates"]), STEPS):
        probabilities = with_labels(scene, logits)
        with tf.GradientTape() as tape:
            tape.watch(probabilities)
            cost = loss(weights, scene, probabilities)
        step = rate * tape.gradient(cost, probabilities)
        logits = (logits + start) / 2 - step

    kept, of_probabilities, of_logits = tf.unstack(weights["head"], 3)
    relative = logits - tf.reduce_mean(logits, axis=1, keepdims=True)
    wanted = 5 * of_probabilities * with_labels(scene, logits) + of_logits * relative
    return Change(kept, *_ridge(weights, scene, wanted - kept * scene.scores))


def _activation(inputs: tf.Tensor) -> tf.Tensor:
    return tf.tanh(inputs)


def with_labels(scene: Scene, logits: tf.Tensor) -> tf.Tensor:
    """The probabilities, which are certain for an image that has a label."""
    is_free = 1 - tf.reduce_sum(scene.labels, axis=1, keepdims=True)
    return scene.labels + is_free * tf.nn.softmax(logits)


def _ridge(weights: Weights, scene: Scene, wanted: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    bias = tf.reduce_mean(wanted, axis=0)
    along = tf.matmul(scene.axes, wanted - bias, transpose_a=True)
    return scene.axes @ (along / (scene.variances + tf.exp(weights["log_penalty"]))[:, None]), bias
