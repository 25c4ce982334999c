"""ITL on frozen features, as a method of the trainer.

The inner problem is a linear head, so every step solves it anew, as the implicit gradient assumes.
It learns the loss, the penalty on the head, and each source's weight.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from fc_tf.data.benchmark import Source
from fc_tf.data.stream import Batch, Batches, Draw
from fc_tf.methods.base import Group, Method, Update, state
from fc_tf.methods.context import Context
from fc_tf.methods.itl import SearchSettings
from fc_tf.methods.itl.implicit import conjugate_gradient, hypergradient, without_linear_term
from fc_tf.methods.loss_file import brier_coefficients
from fc_tf.methods.losses import taylor_polynomial, taylor_with_slope
from fc_tf.methods.network import read
from fc_tf.model.head import Array
from fc_tf.model.head_fitting import Axes, class_balanced, per_logit, standardisation

_MAX_FOLDS_A_SET = 8
_MAX_WEIGHT = 2.0
"""A few folds are too little evidence to drop a source."""
_MAX_PENALTY = 1000.0
_SHARPNESS = 2.0
_LOG_RATE = 10
"""Logarithms have further to go than coefficients, so they take this many times the step."""


@dataclass(frozen=True, eq=False)
class Fold:
    """A head that is fitted to some sources of a data set, and scored on its others."""

    axes: Axes
    centre: Array
    scale: float
    labels: Array
    domains: Array
    """Positions among all sources, as are `held_out`."""
    held_out: list[int]
    classes: int

    @classmethod
    def of(cls, sources: Sequence[Source], trained: list[int], held_out: list[int]) -> "Fold":
        splits = [sources[index].train for index in trained]
        inputs = np.concatenate([split.read() for split in splits], dtype=np.float64)
        centre, scale = standardisation(inputs)
        labels = np.concatenate([split.labels for split in splits])
        domains = np.repeat(trained, list(map(len, splits)))
        classes = len(sources[trained[0]].classes)
        axes = Axes.of((inputs - centre) / scale)
        return cls(axes, centre, scale, labels, domains, held_out, classes)

    def solve(self, start: Array, coefficients: Array, penalty: Array, weights: Array) -> Array:
        loss = taylor_with_slope(coefficients.astype(float))
        return self.axes.solve(loss, self.labels, weights, float(penalty), start).astype("float32")

    def on_axes(self, features: tf.Tensor) -> tf.Tensor:
        projected = (features - self.centre) @ _floats(self.axes.basis / self.scale)
        return tf.pad(projected, [[0, 0], [0, 1]], constant_values=self.axes.inputs[0, -1])


def folds(sources: Sequence[Source], settings: SearchSettings) -> Iterator[tuple[Fold, float]]:
    """With each fold's share of the score that the loss learns from. Data sets count alike."""
    for members in settings.sets:
        some = members[:_MAX_FOLDS_A_SET]
        alone = [([one], [other for other in members if other != one]) for one in some]
        pooled = [side[::-1] for side in alone]
        is_hard = settings.search.shift == "hard"
        for side in alone if is_hard else pooled:
            yield Fold.of(sources, *side), 1 / (len(some) * len(settings.sets))
        if is_hard and len(settings.sets) == 1 and len(members) > 2:
            # Sources can be weighed only where they share a head. These folds teach nothing else.
            yield from ((Fold.of(sources, *side), 0) for side in pooled)


class HeadSearch(Method):
    """Its sources hold features. The network's own heads are not used."""

    def build(self) -> None:
        search = self.settings.search
        self.folds, self.shares = zip(*folds(self.sources, self.settings), strict=True)
        self.draws = {"test": Draw(len(self.sources), self.config.meta_batch_size)}
        self.coefficients, self.log_penalty, self.log_weights = (
            keras.Variable(_floats(start))
            for start in (brier_coefficients(search.order), 0, np.zeros(len(self.sources)))
        )
        rate = search.outer_learning_rate
        self.groups = {
            "loss": Group([self.coefficients], "adam", rate, weight_decay=0),
            "logs": Group([self.log_penalty, self.log_weights], "adam", _LOG_RATE * rate, 0),
            "heads": state([np.zeros((len(f.axes.costs), f.classes)) for f in self.folds]),
        }

    def step(self, batches: Batches, context: Context) -> Update:
        learned = {name: read(self.groups[name].variables) for name in ("loss", "logs")}
        starts = read(self.groups["heads"].variables)
        with tf.GradientTape() as tape:
            tape.watch(learned)
            (coefficients,), (log_penalty, log_weights) = learned["loss"], learned["logs"]
            penalty = bounded_penalty(log_penalty)
            inner = [
                (coefficients, per_logit(penalty, fold.classes), self._weights(fold, log_weights))
                for fold in self.folds
            ]
        scored = zip(self.folds, starts, inner, strict=True)
        heads, errors, slopes = zip(
            *(self._score(*one, batches["test"]) for one in scored), strict=True
        )
        shared = [
            (share * of_loss, share * of_penalty, of_weights)
            for share, (of_loss, of_penalty, of_weights) in zip(self.shares, slopes, strict=True)
        ]
        gradients = tape.gradient(inner, learned, shared, unconnected_gradients="zero")
        gradients["loss"] = [without_linear_term(*gradients["loss"])]
        error = tf.tensordot(_floats(self.shares), tf.stack(errors), 1)
        return Update(gradients, {"heads": list(heads)}, {"loss/held_out": error})

    def source_weights(self, log_weights: tf.Tensor) -> tf.Tensor:
        """They are centred, or they would be a second penalty. One set's only."""
        if len(self.settings.sets) > 1:
            return tf.ones_like(log_weights)
        return _MAX_WEIGHT ** tf.tanh(log_weights - tf.reduce_mean(log_weights))

    def _weights(self, fold: Fold, log_weights: tf.Tensor) -> tf.Tensor:
        """Each example's. They are centred within the fold, so a lone source has weight 1."""
        trained = np.unique(fold.domains)
        members = _floats(fold.domains[:, None] == trained)
        own = self.source_weights(tf.stack([log_weights[index] for index in trained]))
        return _floats(class_balanced(fold.labels)) * tf.linalg.matvec(members, own)

    def _score(
        self, fold: Fold, start: tf.Tensor, inner: tuple[tf.Tensor, ...], batch: Batch
    ) -> tuple[tf.Tensor, tf.Tensor, tuple[tf.Tensor, ...]]:
        """The fold's best head, its held-out error, and that error's gradient in `inner`."""
        head = tf.numpy_function(fold.solve, [start, *inner], tf.float32, stateful=False)
        head = tf.ensure_shape(head, start.shape)
        rows = tf.gather(tf.argsort(batch.domains), fold.held_out)
        features = tf.reshape(tf.gather(batch.inputs, rows), [-1, len(fold.centre)])
        truth = tf.one_hot(tf.reshape(tf.gather(batch.labels, rows), [-1]), fold.classes)
        # Classes count alike, but for those that the fold was not shown.
        is_known = _floats(np.bincount(fold.labels, minlength=fold.classes) > 0)
        truth *= tf.math.divide_no_nan(is_known, tf.reduce_sum(truth, axis=0))
        trained = fold.axes.inputs, np.eye(fold.classes)[fold.labels], fold.axes.costs
        error, *slopes = self._implicit(
            head, *inner, *map(_floats, trained), fold.on_axes(features), truth
        )
        return head, error, tuple(slopes)

    @functools.cached_property
    def _implicit(self) -> Any:
        """One trace serves folds of every size."""
        search = self.settings.search
        solve = functools.partial(
            conjugate_gradient, terms=search.solver_terms, damping=search.damping
        )
        vector, matrix = [None], [None, None]
        shapes = [
            matrix,  # head
            *(self.coefficients.shape, [], vector),  # coefficients, penalty, weights
            *(matrix, matrix, vector),  # inputs, targets, costs
            *(matrix, matrix),  # held_out, truth
        ]
        return tf.function(
            lambda *tensors: error_and_gradients(solve, *tensors),
            input_signature=list(map(tf.TensorSpec, shapes)),
            autograph=False,
        )


def bounded_penalty(log_penalty: tf.Tensor) -> tf.Tensor:
    """exp() near 0, and then flat, so that no step size can take the penalty away."""
    return _MAX_PENALTY ** tf.tanh(log_penalty / float(np.log(_MAX_PENALTY)))


def error_and_gradients(
    solve: Any,
    head: tf.Tensor,
    coefficients: tf.Tensor,
    penalty: tf.Tensor,
    weights: tf.Tensor,
    inputs: tf.Tensor,
    targets: tf.Tensor,
    costs: tf.Tensor,
    held_out: tf.Tensor,
    truth: tf.Tensor,
) -> tuple[tf.Tensor, ...]:
    """The held-out error of `head`, which is the best one for the coefficients, the penalty and
    the examples' weights, and then its gradient in each of those three.
    """
    count = coefficients.shape[0]

    def inner_loss(flat: tf.Tensor, omega: tf.Tensor) -> tf.Tensor:
        own = tf.reshape(flat, tf.shape(head))
        terms = tf.ensure_shape(omega[:count], [count])
        losses = taylor_polynomial(tf.nn.softmax(inputs @ own), targets, terms)
        size = tf.reduce_sum(costs[:, None] * tf.square(own))
        return tf.reduce_sum(omega[count + 1 :, None] * losses) + omega[count] * size

    def outer_loss(flat: tf.Tensor) -> tf.Tensor:
        return held_out_error(held_out @ tf.reshape(flat, tf.shape(head)), truth)

    flat, omega = tf.reshape(head, [-1]), tf.concat([coefficients, [penalty], weights], 0)
    slope = hypergradient(inner_loss, outer_loss, flat, omega, solve)
    return outer_loss(flat), slope[:count], slope[count], slope[count + 1 :]


def held_out_error(logits: tf.Tensor, truth: tf.Tensor) -> tf.Tensor:
    """1 - sqrt(p) of the true class. The logits' scale is taken out: `fit` calibrates that."""
    logits -= tf.reduce_mean(logits, axis=1, keepdims=True)
    logits *= _SHARPNESS * tf.math.rsqrt(tf.reduce_mean(tf.square(logits)) + 1e-12)
    errors = 1 - tf.exp(tf.nn.log_softmax(logits) / 2)
    return tf.math.divide_no_nan(tf.reduce_sum(truth * errors), tf.reduce_sum(truth))


def _floats(values: Any) -> tf.Tensor:
    return tf.constant(np.asarray(values, np.float32))
