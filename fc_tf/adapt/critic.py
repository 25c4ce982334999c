"""The adaptation critic: a learned loss that needs no labels, and the steps that descend it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from scipy.special import logit, softmax

from fc_tf import migrations
from fc_tf.adapt.classifier import Classifier
from fc_tf.adapt.inputs import FIXED_INPUTS, GRAPHS, Batch, CriticInputs
from fc_tf.model.exemplars import UNLABELLED
from fc_tf.model.head import Array, LinearHead
from fc_tf.utils.files import reading_json, write_json
from fc_tf.utils.progress import progress_bar

FORMAT = 2
"""A change to what an input means, or to the loss, needs a new one."""
SHIPPED = Path(__file__).with_name("critic.json")

MOVING_INPUTS = (
    *(f"vote_by_{graph}" for graph in GRAPHS),
    *("probability", "log_class_share", "cosine_vote_per_share"),
)
"""What is known of an image and a class at each step, from the batch's predictions so far."""
GAIN_INPUTS = ("confidence", "unchanged", "neighbours_agree", "hoped_gain", "intercept")
_ROW_NAMES = {"fixed": FIXED_INPUTS, "moving": MOVING_INPUTS}

STEPS = 5
WIDTH = 24
MAX_BATCH, _MAX_LABELLED = 512, 128
"""Unlabelled and labelled images in one descent, whose cost is cubic in their number."""

Weights = Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class AdaptationCritic:
    weights: dict[str, Array]
    temperature: float
    """Calibrates the logits that its steps give, on the episodes that it learned from."""
    gain: Array
    """From `GAIN_INPUTS` to the accuracy gained. Only its sign is used: whether to adapt at all."""
    command: str = ""
    """That which made it."""

    def propose(
        self, classifier: Classifier, features: Array, labels: Array
    ) -> tuple[LinearHead, float]:
        """A head for these images, and the gain that is expected of it.

        It is the mean of their batches' heads, so its cost is linear in their number. The rows
        must be shuffled, and `classifier` already updated with those that have `labels`.
        """
        labelled = np.flatnonzero(labels != UNLABELLED)
        unlabelled = np.flatnonzero(labels == UNLABELLED)
        parts = np.array_split(unlabelled, -(-len(unlabelled) // MAX_BATCH))
        rng, gains = np.random.default_rng(0), []
        kernel, bias = np.zeros(classifier.head.kernel.shape), np.zeros(classifier.classes)
        for part in progress_bar(parts, "adapting"):
            rows = np.append(part, rng.permutation(labelled)[:_MAX_LABELLED])
            own = features[rows].astype(np.float32)
            batch = Batch.of(classifier, own, labels[rows])
            change = descend(self.weights, batch.inputs)
            head = batch.head(*(tensor.numpy() for tensor in change)).scaled(self.temperature)
            kernel, bias = kernel + head.kernel / len(parts), bias + head.bias / len(parts)
            gains.append(gain_inputs(batch.inputs, head.logits(own)) @ self.gain)
        return replace(classifier.head, kernel=kernel, bias=bias), float(np.mean(gains))

    def save(self, path: Path) -> None:
        """Each weight that reads an input is stored under that input's name."""

        def stored(array: Array, names: Sequence[str] | None) -> Any:
            rounded = np.asarray(array, float).round(5).tolist()
            return dict(zip(names, rounded, strict=True)) if names else rounded

        content = {
            "format": FORMAT,
            "command": self.command,
            "temperature": self.temperature,
            "gain": stored(self.gain, GAIN_INPUTS),
            "weights": {k: stored(v, _ROW_NAMES.get(k)) for k, v in self.weights.items()},
        }
        write_json(path, content, indent=None)

    @classmethod
    def load(cls, path: Path = SHIPPED) -> "AdaptationCritic":
        def array(stored: Any, names: Sequence[str] | None) -> Array:
            return np.array([stored[name] for name in names] if names else stored, np.float32)

        with reading_json(path, FORMAT) as stored:
            content = migrations.critic(stored)
            weights = {
                name: array(content["weights"][name], _ROW_NAMES.get(name)).reshape(start.shape)
                for name, start in initial_weights(0).items()
            }
            gain = array(content["gain"], GAIN_INPUTS)
            return cls(weights, float(content["temperature"]), gain, content["command"])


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
        "fixed": dense(len(FIXED_INPUTS), 0.7),
        "moving": dense(len(MOVING_INPUTS)),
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


def loss(weights: Weights, inputs: CriticInputs, q: tf.Tensor) -> tf.Tensor:
    """The expected cost of the classes that the images are given, with the probabilities `q`."""
    images, classes = tf.unstack(tf.shape(q))
    # Pairs of an image and a class are the rows of one matrix: batched products are slow.
    fixed = tf.reshape(inputs.fixed, [-1, len(FIXED_INPUTS)]) @ weights["fixed"]
    moving = tf.matmul(_moving_inputs(inputs, q), weights["moving"], transpose_a=True)
    pairs = tf.tanh(fixed + weights["first_bias"] + moving)
    shape = images, classes, WIDTH
    totals = tf.reduce_sum(q[..., None] * tf.reshape(pairs, shape), axis=0)
    of_class = totals / (tf.reduce_sum(q, axis=0)[:, None] + 1)
    of_batch = tf.reduce_sum(totals, axis=0, keepdims=True) / tf.cast(images, q.dtype)
    context = of_class @ weights["class"] + of_batch @ weights["batch"] + weights["second_bias"]
    second = tf.tanh(tf.reshape(pairs @ weights["pair"], shape) + context)
    costs = tf.reshape(second, [-1, WIDTH]) @ weights["cost"]
    return tf.reduce_sum(q * tf.reshape(costs, shape[:2]))


def descend(weights: Weights, inputs: CriticInputs) -> Change:
    """Mirror descent on the batch's predictions, and then the head that gives them."""
    start = logits = tf.exp(weights["log_sharpness"]) * inputs.scores
    for rate in tf.unstack(tf.exp(weights["log_rates"]), STEPS):
        probabilities = with_labels(inputs, logits)
        with tf.GradientTape() as tape:
            tape.watch(probabilities)
            cost = loss(weights, inputs, probabilities)
        step = rate * tape.gradient(cost, probabilities)
        logits = (logits + start) / 2 - step

    kept, of_probabilities, of_logits = tf.unstack(weights["head"], 3)
    relative = logits - tf.reduce_mean(logits, axis=1, keepdims=True)
    wanted = 5 * of_probabilities * with_labels(inputs, logits) + of_logits * relative
    return Change(kept, *_ridge(weights, inputs, wanted - kept * inputs.scores))


def with_labels(inputs: CriticInputs, logits: tf.Tensor) -> tf.Tensor:
    """The probabilities, which are certain for an image that has a label."""
    is_free = 1 - tf.reduce_sum(inputs.labels, axis=1, keepdims=True)
    return inputs.labels + is_free * tf.nn.softmax(logits)


def gain_inputs(inputs: CriticInputs, logits: Array) -> Array:
    """How a batch's unlabelled images look, given their calibrated logits after adapting."""
    is_free, one_hot = ~inputs.labels.any(axis=1), np.eye(logits.shape[1])
    before, after = one_hot[inputs.scores.argmax(axis=1)], one_hot[logits.argmax(axis=1)]
    probabilities = softmax(logits, axis=1)

    def share(of: Array, at: Array) -> float:
        return float(np.sum(of * at, axis=1)[is_free].mean())

    def log_odds(of: Array, at: Array) -> float:
        return float(logit(np.clip(share(of, at), 0.02, 0.98)))

    named = {
        "confidence": log_odds(probabilities, after),
        "unchanged": log_odds(before, after),
        "neighbours_agree": log_odds(inputs.graph("3_neighbours") @ before, before),
        "hoped_gain": 10 * share(probabilities, after - before),
        "intercept": 1,
    }
    return np.array([named[name] for name in GAIN_INPUTS])


def _moving_inputs(inputs: CriticInputs, q: tf.Tensor) -> tf.Tensor:
    """[MOVING_INPUTS, N * C]"""
    counts = tf.reduce_sum(q, axis=0) + 0.5
    shares = counts / tf.reduce_mean(counts)
    votes = tf.split(tf.reshape(inputs.graphs, [-1, tf.shape(q)[0]]) @ q, len(GRAPHS))
    named = {f"vote_by_{graph}": vote for graph, vote in zip(GRAPHS, votes, strict=True)}
    named["probability"] = q
    named["log_class_share"] = tf.ones_like(q) * tf.math.log(shares) / 2
    named["cosine_vote_per_share"] = named["vote_by_cosine"] / shares / 2
    return tf.reshape(tf.stack([named[name] for name in MOVING_INPUTS]), [len(MOVING_INPUTS), -1])


def _ridge(
    weights: Weights, inputs: CriticInputs, wanted: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """In the dual, and differentiable, so that meta-training reaches through it."""
    bias = tf.reduce_mean(wanted, axis=0)
    along = tf.matmul(inputs.axes, wanted - bias, transpose_a=True)
    penalised = inputs.variances + tf.exp(weights["log_penalty"])
    return inputs.axes @ (along / penalised[:, None]), bias
