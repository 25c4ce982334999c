"""The part of a model that adapting changes, and how it learns from labels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.linalg
from scipy.special import softmax

from fc_tf.model.exemplars import Exemplars, evenly
from fc_tf.model.head import Array, LinearHead, in_blocks

MAX_ANCHORS = 400
"""Of the exemplars, or of the images that hold the logits in place. It bounds the time."""
_LABEL_WEIGHT = 4.0
_STAND_IN_WEIGHT = 0.1
"""Of a label, and of an unlabelled image that stands in for exemplars, against an exemplar's 1."""
_MIN_VARIANCE = 1e-8
_MIN_MARGIN = 0.05
"""By which a label must win, as a share of the usual lead, so that it wins on every engine."""
_MAX_REFITS = 8
_SHARPNESS = 4
"""The logit by which the best class usually leads, where a head's own scale cannot be trusted."""
_BALANCING_STEPS = 30


@dataclass(frozen=True, eq=False)
class Space:
    """Features as adapting compares them: centred on some images, with every block alike."""

    centre: Array
    scale: Array

    @classmethod
    def of(cls, inputs: Array, widths: Sequence[int]) -> "Space":
        """That in which these rows have a mean of 0, and a mean squared length of 1."""
        variances = [block.sum() for block in in_blocks(inputs.var(axis=0), widths)]
        scales = (len(widths) * np.maximum(variances, _MIN_VARIANCE)) ** -0.5
        return cls(inputs.mean(axis=0), np.repeat(scales, widths).astype(np.float32))

    def __call__(self, inputs: Array) -> Array:
        return (inputs - self.centre) * self.scale

    def added_to(self, head: LinearHead, kernel: Array, bias: Array) -> LinearHead:
        """The head whose logits are greater by `self(inputs) @ kernel + bias`."""
        kernel = kernel * self.scale[:, None]
        bias = bias + (head.centre - self.centre) @ kernel
        return in_float32(replace(head, kernel=head.kernel + kernel, bias=head.bias + bias))


@dataclass(frozen=True, eq=False)
class Classifier:
    head: LinearHead
    widths: tuple[int, ...]
    """Of the blocks of features."""
    exemplars: Exemplars | None
    base: LinearHead | None = None
    """The head before it learned from any label of the new source, if it has."""
    mix: Array | None = None
    """Each class's share of the new source, if the user knows it."""

    @property
    def classes(self) -> int:
        return len(self.head.bias)

    @cached_property
    def anchors(self) -> tuple[Array, Array] | None:
        """The features and labels of some exemplars."""
        if self.exemplars is None:
            return None
        some = evenly(self.exemplars.labels, self.exemplars.domains, MAX_ANCHORS)
        return self.exemplars.features[some].astype(np.float32), self.exemplars.labels[some]

    def relative_logits(self, features: Array) -> Array:
        return relative(self.head.logits(features))

    def updated(self, features: Array, labels: Array, unlabelled: Array) -> "Classifier":
        """Corrects the logits of labelled images, and keeps them as exemplars.

        The earlier exemplars hold their logits in place; failing those, `unlabelled` images do.
        """
        anchors = self.anchors[0] if self.anchors else unlabelled[:MAX_ANCHORS]
        weights = np.repeat(
            [_LABEL_WEIGHT, 1 if self.exemplars else _STAND_IN_WEIGHT], [len(labels), len(anchors)]
        )
        rows = np.concatenate([features, anchors])
        logits = self.relative_logits(rows)
        lead = logits.max(axis=1).mean() / (1 - 1 / self.classes)
        errors = lead * (np.eye(self.classes)[labels] - 1 / self.classes) - logits[: len(labels)]
        exemplars = self.exemplars and self.exemplars.with_source(features, labels)
        head = self._mover(rows, errors)(weights)
        return replace(self, head=head, exemplars=exemplars, base=self.head)

    def with_mix(self, features: Array, mix: Array) -> "Classifier":
        """Offsets the logits until each class has its share of these images (Sinkhorn scaling)."""
        logits = self.relative_logits(features)
        offsets = -logits.mean(axis=0)
        factor = _SHARPNESS / lead_of(logits + offsets)
        for _ in range(_BALANCING_STEPS):
            shares = softmax(factor * (logits + offsets), axis=1).mean(axis=0)
            offsets = offsets + np.log(mix / (shares + 1e-9)) / factor
        head = replace(self.head, bias=self.head.bias + offsets)
        return replace(self, head=in_float32(head), mix=mix)

    def agreeing_with(self, features: Array, labels: Array, unlabelled: Array) -> LinearHead:
        """Its head, moved until each label wins, with `unlabelled` images held in place.

        Where no linear head can agree with all of them, it is the attempt that agrees with most.
        """
        rows, true = np.concatenate([features, unlabelled]), (np.arange(len(labels)), labels)
        lead = lead_of(self.relative_logits(rows))

        def losing(head: LinearHead) -> Array:
            return np.flatnonzero(margins(head.logits(features))[true] < _MIN_MARGIN * lead)

        if not len(losing(self.head)):
            return self.head
        weights = np.repeat([1, _STAND_IN_WEIGHT], [len(labels), len(unlabelled)])
        shortfalls = np.zeros((len(labels), self.classes))
        shortfalls[true] = (
            4 * _MIN_MARGIN * lead - margins(self.head.logits(features))[true]
        ).clip(0)
        moved, attempts = self._mover(rows, shortfalls), [self.head]
        while len(losers := losing(attempts[-1])) and len(attempts) <= _MAX_REFITS:
            weights[losers] *= _LABEL_WEIGHT
            attempts.append(moved(weights))
        return min(attempts, key=lambda head: len(losing(head)))

    def _mover(self, rows: Array, changes: Array) -> Callable[[Array], LinearHead]:
        """Ridge regression of `changes` to the first rows' logits, and of none to the others'.

        It is a function of the rows' weights, so that refitting reuses their inner products.
        """
        inputs = self.head.inputs(rows)
        space = Space.of(inputs, self.widths)
        points = space(inputs)
        wanted = np.pad(changes, [(0, len(rows) - len(changes)), (0, 0)])
        products = points @ points.T + 1.0  # The constant is the bias's input.

        def moved(weights: Array) -> LinearHead:
            dual = np.float32(scipy.linalg.solve(products + np.diag(1 / weights), wanted))
            return space.added_to(self.head, points.T @ dual, dual.sum(axis=0))

        return moved


def in_float32(head: LinearHead) -> LinearHead:
    """Else each product with it would first convert the features to float64."""
    centre, kernel, bias = (
        np.asarray(x, np.float32) for x in (head.centre, head.kernel, head.bias)
    )
    return replace(head, centre=centre, kernel=kernel, bias=bias)


def widened(head: LinearHead, positions: Array, classes: int) -> LinearHead:
    """Its own classes go to `positions`; each of the others gets their mean logit."""

    def wide(columns: Array) -> Array:
        filled = np.repeat(columns.mean(axis=-1, keepdims=True), classes, axis=-1)
        filled[..., positions] = columns
        return filled

    return in_float32(replace(head, kernel=wide(head.kernel), bias=wide(head.bias)))


def relative(logits: Array) -> Array:
    return logits - logits.mean(axis=-1, keepdims=True)


def lead_of(relative_logits: Array) -> float:
    """By how much the best class usually beats the mean."""
    return max(float(relative_logits.max(axis=1).mean()), 1e-9)


def guesses_of(logits: Array) -> Array:
    """Probabilities, once the offset that all these images share is taken out."""
    centred = relative(logits - logits.mean(axis=0))
    return softmax(_SHARPNESS * centred / lead_of(centred), axis=1)


def margins(scores: Array) -> Array:
    """Of each class, over the best other one."""
    second, first = np.partition(scores, -2, axis=1)[:, -2:].T[:, :, None]
    return scores - np.where(scores == first, second, first)
