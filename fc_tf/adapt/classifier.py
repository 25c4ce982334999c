"""The part of a model that adapting changes: how it learns from labels, and which it asks for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fc_tf.model.exemplars import Exemplars
from fc_tf.model.head import Array, LinearHead, in_blocks, unit
from fc_tf.model.head_fitting import ridge

_LABEL_WEIGHT = 4.0
_STAND_IN_WEIGHT = 0.1
"""Of a label, and of an unlabelled image that stands in for exemplars, against an exemplar's 1."""
_MIN_VARIANCE = 1e-8
_MIN_MARGIN = 0.05
"""By which a label must win, as a share of the usual lead, so that it wins on every engine."""
_MAX_REFITS = 8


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
        return replace(head, kernel=head.kernel + kernel, bias=head.bias + bias)


@dataclass(frozen=True, eq=False)
class Classifier:
    head: LinearHead
    widths: tuple[int, ...]
    """Of the blocks of features."""
    exemplars: Exemplars | None

    @property
    def classes(self) -> int:
        return len(self.head.bias)

    def relative_logits(self, features: Array) -> Array:
        logits = self.head.logits(features)
        return logits - logits.mean(axis=1, keepdims=True)

    def updated(self, features: Array, labels: Array, unlabelled: Array) -> "Classifier":
        """Corrects the logits of labelled images, and keeps them as exemplars.

        The earlier exemplars hold their logits in place; failing those, `unlabelled` images do.
        """
        anchors = self.exemplars.features if self.exemplars else unlabelled
        weights = np.repeat(
            [_LABEL_WEIGHT, 1 if self.exemplars else _STAND_IN_WEIGHT], [len(labels), len(anchors)]
        )
        rows = np.concatenate([features, anchors])
        logits = self.relative_logits(rows)
        lead = logits.max(axis=1).mean() / (1 - 1 / self.classes)
        errors = lead * (np.eye(self.classes)[labels] - 1 / self.classes) - logits[: len(labels)]
        exemplars = self.exemplars and self.exemplars.with_source(features, labels)
        return Classifier(self._moved(rows, errors, weights), self.widths, exemplars)

    def agreeing_with(self, features: Array, labels: Array, unlabelled: Array) -> LinearHead:
        """Its head, moved until each label wins, with `unlabelled` images held in place.

        Where no linear head can agree with all of them, it is the attempt that agrees with most.
        """
        rows, true = np.concatenate([features, unlabelled]), (np.arange(len(labels)), labels)
        lead = self.relative_logits(rows).max(axis=1).mean()
        weights = np.repeat([1, _STAND_IN_WEIGHT], [len(labels), len(unlabelled)])
        shortfalls = np.zeros((len(labels), self.classes))
        shortfalls[true] = (
            4 * _MIN_MARGIN * lead - margins(self.head.logits(features))[true]
        ).clip(0)

        def losing(head: LinearHead) -> Array:
            return np.flatnonzero(margins(head.logits(features))[true] < _MIN_MARGIN * lead)

        attempts = [self.head]
        while len(losers := losing(attempts[-1])) and len(attempts) <= _MAX_REFITS:
            weights[losers] *= _LABEL_WEIGHT
            attempts.append(self._moved(rows, shortfalls, weights))
        return min(attempts, key=lambda head: len(losing(head)))

    def select_queries(self, features: Array, is_annotated: Array, count: int) -> Array:
        """The positions of the images most worth a label, the most useful first.

        Each most resembles the images that no annotated one yet does (greedy facility location).
        Images count for more, the more the head doubts them.
        """
        inputs = self.head.inputs(features)
        points = unit(Space.of(inputs, self.widths)(inputs))
        likeness = points @ points.T
        leads = margins(self.relative_logits(features)).max(axis=1)
        doubt = np.float32(0.3 + np.exp(-leads / max(leads.mean(), 1e-9)))

        covered = likeness[is_annotated].max(axis=0, initial=0)
        is_open, chosen = ~is_annotated, []
        for _ in range(min(count, is_open.sum())):
            worth = np.maximum(likeness - covered, 0) @ doubt
            chosen.append(best := int(np.argmax(np.where(is_open, worth, -np.inf))))
            is_open[best], covered = False, np.maximum(covered, likeness[best])
        return np.array(chosen, int)

    def _moved(self, rows: Array, changes: Array, weights: Array) -> LinearHead:
        """Ridge regression of `changes` to the first rows' logits, and of none to the others'."""
        inputs = self.head.inputs(rows)
        space = Space.of(inputs, self.widths)
        wanted = np.pad(changes, [(0, len(rows) - len(changes)), (0, 0)])
        return space.added_to(self.head, *ridge(space(inputs), wanted, weights, penalty=1))


def widened(head: LinearHead, positions: Array, classes: int) -> LinearHead:
    """Its own classes go to `positions`; each of the others gets their mean logit."""

    def wide(columns: Array) -> Array:
        filled = np.repeat(columns.mean(axis=-1, keepdims=True), classes, axis=-1)
        filled[..., positions] = columns
        return filled

    return replace(head, kernel=wide(head.kernel), bias=wide(head.bias))


def margins(scores: Array) -> Array:
    """Of each class, over the best other one."""
    second, first = np.partition(scores, -2, axis=1)[:, -2:].T[:, :, None]
    return scores - np.where(scores == first, second, first)
