"""How accurate the model is now, and whether labels still help. Both rest on the random checks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fc_tf.check.promise import measured_accuracy
from fc_tf.serve.review.sheet import GRID, RANDOM, Row, shown

CHECK_EVERY = 3
"""One question in so many is a random check."""
_MIN_WINDOW, _MAX_WINDOW = 10, 50
"""Accuracy is measured on the latest two thirds of the checks: the others met a weaker model."""
_MIN_LOOKBACK = 30
"""The fewest labels whose effect is judged."""
_SETTLED = 0.02
"""Labels that changed a smaller share of the answers cannot have gained more than that."""
_MIN_CHECKS = 30
"""Fewer cannot show that a gain is absent."""

Labelled = Mapping[int, Row]
"""By the images' digests, in the order of their labelling."""


def running_accuracy(labelled: Labelled) -> dict[str, Any] | None:
    """Each check was drawn from the images then unlabelled, and scored before it was learned."""
    drawn = [row for row in labelled.values() if row.chosen_by == RANDOM]
    drawn = drawn[-min(max(2 * len(drawn) // 3, _MIN_WINDOW), _MAX_WINDOW) :]
    if not (
        hits := [row.model_said == shown(row.meaning) for row in drawn if row.meaning is not None]
    ):
        return None
    right, skipped = sum(hits), len(drawn) - len(hits)
    counts = {"right": right, "checks": len(hits), "skipped": skipped}
    return {**measured_accuracy(right, len(hits) - right, skipped), **counts}


@dataclass(frozen=True)
class Trend:
    """What the latest labels did, against the model from before them."""

    labels: int
    changed: float
    """The share of the unlabelled images whose answer they changed."""
    checks: int
    gained: int
    """How many more of the checks among them were answered right."""
    has_stopped: bool

    @classmethod
    def of(cls, latest: Labelled, before: Mapping[int, str], changed: float) -> "Trend":
        """`before` has the earlier model's answers."""
        drawn = {digest: row for digest, row in latest.items() if row.chosen_by == RANDOM}
        checks = {digest: row for digest, row in drawn.items() if row.meaning is not None}
        gained = sum(
            (row.model_said == shown(row.meaning)) - (before[digest] == shown(row.meaning))
            for digest, row in checks.items()
        )
        has_stopped = changed < _SETTLED or (len(checks) >= _MIN_CHECKS and gained <= 0)
        return cls(len(latest), changed, len(checks), gained, has_stopped)


def start_of_latest(rows: Sequence[Row]) -> int | None:
    """Where the later half of the labels begins, if there are enough to judge.

    Sure answers do not count towards it: they change little, whether or not other labels would.
    """
    asked = [at for at, row in enumerate(rows) if row.meaning is not None and row.chosen_by != GRID]
    lookback = max(_MIN_LOOKBACK, len(asked) // 2)
    return asked[-lookback] if len(asked) >= lookback else None
