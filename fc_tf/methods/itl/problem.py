"""ITL's bilevel problem (Gao et al. 2022), with a small model for each fold, all trained at once.

A fold trains on some sources with the Taylor loss, and is scored by cross-entropy on the others.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from fc_tf.methods.base import Group
from fc_tf.methods.config import TrainingConfig
from fc_tf.methods.itl.config import SearchConfig
from fc_tf.methods.itl.implicit import SOLVERS, hypergradient
from fc_tf.methods.loss_file import LINEAR_TERM, brier_coefficients
from fc_tf.methods.losses import cross_entropy, taylor
from fc_tf.training.optimizers import Optimizer

LabelledInputs = tuple[NDArray[Any], NDArray[Any]]
"""One source's inputs [N, size] and labels [N]."""
FoldBatch = tuple[tf.Tensor, tf.Tensor]
"""Inputs [folds, n, size] and labels [folds, n]."""

_OUTER_BATCH = 512


class Problem:
    def __init__(
        self,
        domains: Sequence[LabelledInputs],
        hidden: int,
        search: SearchConfig,
        seed: int,
    ) -> None:
        self.search, self.seed, self.folds = search, seed, len(domains)
        inputs, labels = map(np.concatenate, zip(*domains, strict=True))
        self.inputs, self.labels = tf.constant(inputs, tf.float32), tf.constant(labels, tf.int32)
        self.counts = tf.constant([len(part) for part, _ in domains])
        self.classes = int(labels.max()) + 1
        sizes = [inputs.shape[1], *([hidden] if hidden else []), self.classes]
        self.layers = list(itertools.pairwise(sizes))

        rng = np.random.default_rng(seed)
        parts = [
            rng.uniform(-1, 1, (self.folds, (i + 1) * o)) / math.sqrt(i) for i, o in self.layers
        ]
        self.theta = keras.Variable(np.concatenate(parts, axis=1), dtype="float32")
        self.omega = keras.Variable(np.array(brier_coefficients(search.order)), dtype="float32")
        self.inner_optimizer = _adam(self.theta, search.inner_learning_rate)
        self.outer_optimizer = _adam(self.omega, search.outer_learning_rate)
        self.variables = [
            *(self.theta, *self.inner_optimizer.variables),
            *(self.omega, *self.outer_optimizer.variables),
        ]

    def logits(self, theta: tf.Tensor, inputs: tf.Tensor) -> tf.Tensor:
        outputs = inputs
        parts = tf.split(theta, [n for i, o in self.layers for n in (i * o, o)], axis=1)
        for index, shape in enumerate(self.layers):
            kernel, bias = tf.reshape(parts[2 * index], [-1, *shape]), parts[2 * index + 1]
            outputs = (tf.nn.relu(outputs) if index else outputs) @ kernel + bias[:, None]
        return outputs

    def inner_loss(self, batch: FoldBatch, theta: tf.Tensor, omega: tf.Tensor) -> tf.Tensor:
        """Of each fold, with its own row of `omega`, so that each has its own hypergradient."""
        inputs, labels = batch
        coefficients = tf.transpose(omega)[:, :, None, None]
        losses = taylor(self.logits(theta, inputs), labels, tf.ones(self.classes), coefficients)
        decay = self.search.inner_weight_decay / 2 * tf.reduce_sum(tf.square(theta), axis=1)
        return tf.reduce_mean(losses, axis=1) + decay

    def outer_loss(self, batch: FoldBatch, theta: tf.Tensor) -> tf.Tensor:
        inputs, labels = batch
        return tf.reduce_mean(cross_entropy(self.logits(theta, inputs), labels), axis=1)

    def draw(self, size: int, held_out: bool, seed: tf.Tensor) -> FoldBatch:
        """Fold k's side of the split is source k alone, or all the others evenly."""
        shape = [self.folds, size]
        hops, positions = tf.unstack(
            tf.random.stateless_uniform([2, *shape], seed, 0, 2**30, tf.int32)
        )
        alone = held_out == (self.search.shift == "easy")
        hops = tf.zeros_like(hops) if alone else 1 + hops % (self.folds - 1)
        domains = (tf.range(self.folds)[:, None] + hops) % self.folds
        starts = tf.gather(tf.cumsum(self.counts, exclusive=True), domains)
        rows = starts + positions % tf.gather(self.counts, domains)
        return tf.gather(self.inputs, rows), tf.gather(self.labels, rows)

    @tf.function
    def train(self, first: tf.Tensor, count: tf.Tensor) -> None:
        """Inner steps, warm-started from where the last ones ended."""
        for step in tf.range(first, first + count):
            batch = self.draw(self.search.inner_batch_size, False, self._seed(step, 0))
            theta = tf.convert_to_tensor(self.theta.value)
            with tf.GradientTape() as tape:
                tape.watch(theta)
                loss = self.inner_loss(batch, theta, self.omega.value[None])
            self.inner_optimizer.apply([tape.gradient(loss, theta)], tf.constant(1.0))

    @tf.function(autograph=False)
    def improve(self, step: tf.Tensor, caution: tf.Tensor) -> None:
        """One outer step, of `caution` times the usual size."""
        search = self.search
        trained, scored = (
            self.draw(_OUTER_BATCH, s, self._seed(step, 1 + s)) for s in (False, True)
        )
        per_fold = hypergradient(
            functools.partial(self.inner_loss, trained),
            functools.partial(self.outer_loss, scored),
            tf.convert_to_tensor(self.theta.value),
            tf.tile(self.omega.value[None], [self.folds, 1]),
            functools.partial(
                SOLVERS[search.solver], terms=search.solver_terms, damping=search.damping
            ),
        )
        gradient = tf.reduce_mean(per_fold, axis=0)
        if search.sign_agreement:
            votes = tf.abs(tf.reduce_sum(tf.sign(per_fold), axis=0))
            gradient *= tf.cast(votes == self.folds, gradient.dtype)
        gradient *= tf.one_hot(LINEAR_TERM, gradient.shape[0], 0.0, 1.0)
        self.outer_optimizer.apply([gradient], caution)

    @tf.function(autograph=False)
    def measure(self) -> dict[str, tf.Tensor]:
        """Always on the same examples, so that steps can be compared."""
        metrics = {}
        for side, held_out in (("trained", False), ("held_out", True)):
            inputs, labels = self.draw(2 * _OUTER_BATCH, held_out, self._seed(tf.constant(0), 3))
            logits = self.logits(self.theta.value, inputs)
            right = tf.argmax(logits, axis=-1, output_type=tf.int32) == labels
            metrics[f"accuracy/{side}"] = tf.reduce_mean(tf.cast(right, tf.float32))
            metrics[f"cross_entropy/{side}"] = tf.reduce_mean(cross_entropy(logits, labels))
        return metrics

    def _seed(self, step: tf.Tensor, purpose: int) -> tf.Tensor:
        return tf.stack([tf.constant(self.seed, tf.int64), 4 * tf.cast(step, tf.int64) + purpose])


def _adam(variable: keras.Variable, rate: float) -> Optimizer:
    return Optimizer(Group([variable], "adam", rate, weight_decay=0), TrainingConfig())
