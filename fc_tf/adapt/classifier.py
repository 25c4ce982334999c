"""The part of a model that adapting reads and changes, and how it learns from a few labels."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.linear_model import Ridge

from fc_tf.adapt.space import Space
from fc_tf.model.exemplars import Exemplars
from fc_tf.model.head import Array, LinearHead

_LABEL_WEIGHT = 4.0
_STAND_IN_WEIGHT = 0.1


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

    def with_classes(self, positions: Array, classes: int) -> "Classifier":
        """Its own classes go to `positions`; each of the others gets their mean logit."""

        def widened(columns: Array) -> Array:
            wide = np.repeat(columns.mean(axis=-1, keepdims=True), classes, axis=-1)
            wide[..., positions] = columns
            return wide

        head = replace(self.head, kernel=widened(self.head.kernel), bias=widened(self.head.bias))
        exemplars = self.exemplars and replace(
            self.exemplars, labels=positions[self.exemplars.labels]
        )
        return Classifier(head, self.widths, exemplars)

    def taught(self, features: Array, labels: Array, unlabelled: Array) -> "Classifier":
        """Corrects the logits of labelled images, by ridge regression, and keeps them as exemplars.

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
        wanted = np.pad(errors, [(0, len(anchors)), (0, 0)])

        inputs = self.head.inputs(rows)
        space = Space.of(inputs, self.widths)
        ridge = Ridge().fit(space(inputs), wanted, weights)
        head = space.added_to(self.head, ridge.coef_.T, ridge.intercept_)
        exemplars = self.exemplars and self.exemplars.with_source(features, labels)
        return Classifier(head, self.widths, exemplars)
