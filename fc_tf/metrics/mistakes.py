"""Which classes a model gets wrong most, and what it takes them for."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def worst_classes(
    confusion: NDArray[np.integer], classes: Sequence[str], most: int = 3
) -> list[dict[str, Any]]:
    """From counts whose rows are true classes. A class with no mistake is not listed."""
    mistakes = confusion - np.diag(confusion.diagonal())
    listed: list[dict[str, Any]] = [
        {
            "class": classes[row],
            "accuracy": float(confusion[row, row] / confusion[row].sum()),
            "taken_for": classes[mistakes[row].argmax()],
        }
        for row in np.flatnonzero(mistakes.any(axis=1)).tolist()
    ]
    return sorted(listed, key=lambda one: one["accuracy"])[:most]
