"""A finished model's answers for labelled images that it did not learn from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fc_tf.data.fingerprint import Fingerprint
from fc_tf.data.labelled import Row
from fc_tf.fitting.sample import fingerprint
from fc_tf.metrics.answers import Answers
from fc_tf.model.head import Array
from fc_tf.model.model import Model

_CHUNK = 1000


@dataclass(frozen=True)
class Scored:
    rows: list[Row]
    """The readable ones, as are the next three."""
    features: Array
    digests: Array
    thumbnails: Array
    answers: Answers | None
    """For those of the model's classes."""
    left_out: int

    @property
    def fingerprint(self) -> Fingerprint:
        return fingerprint(self.rows, self.digests)

    def scores(self, classes: Sequence[Any]) -> dict[str, Any]:
        scores = self.answers.scores(classes) if self.answers else {}
        return {**scores, "left_out": self.left_out} if self.left_out else scores


def score(model: Model, rows: Sequence[Row]) -> Scored:
    embedded = model.embedded([row.image for row in rows])
    readable = [row for row, is_read in zip(rows, embedded.readable, strict=True) if is_read]
    features, digests, thumbnails = embedded.readable_parts()
    position_of = {name: position for position, name in enumerate(model.classes)}
    labels = np.array([position_of.get(row.label, -1) for row in readable], int)
    known, head = np.flatnonzero(labels >= 0), model.require_head()
    parts = [
        Answers.of(some, labels[some], head.probabilities(features[some]))
        for some in (known[start : start + _CHUNK] for start in range(0, len(known), _CHUNK))
    ]
    answers = Answers.joined(parts) if parts else None
    return Scored(readable, features, digests, thumbnails, answers, len(rows) - len(known))
