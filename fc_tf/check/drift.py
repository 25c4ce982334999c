"""Whether new images differ from those that a model knows, by more than a new mix of them.

The known images fall into cells, one for each class of each source. Any mix of those cells has its
mean features in the convex hull of theirs, so the test is of the new mean's distance from the hull.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from fc_tf.model.head import AdaptedHead, Array, in_blocks
from fc_tf.model.model import Model

LEVEL = 0.01
MIN_SHIFT = 0.1
"""Among many images any trifle is significant, so drift must also be this large."""
MIN_KNOWN = 8

_DRAWS = 999
_SUM_WEIGHT = 100
"""On the equation that makes the cells' shares add up to 1."""


@dataclass(frozen=True, eq=False)
class Drift:
    shift: float
    """The distance from the hull, less what chance explains, over the spread within a cell."""
    p_value: float
    direction: Array
    """The features' dot product with this grows along the change."""

    @property
    def is_real(self) -> bool:
        return self.p_value <= LEVEL and self.shift >= MIN_SHIFT


@dataclass(frozen=True, eq=False)
class Reference:
    """The images that a model was last fitted or adapted to."""

    features: Array
    cells: Array
    widths: Sequence[int]
    step: str = "fitted"

    @classmethod
    def of(cls, model: Model) -> "Reference | None":
        """None if it remembers too few."""
        if (known := model.exemplars) is None:
            return None
        if known.adapted_to is not None:
            features, step = known.adapted_to.astype(np.float32), "adapted"
            cells = model.require_head().logits(features).argmax(axis=1)
        elif isinstance(model.head, AdaptedHead):
            return None
        else:
            features, step = known.features.astype(np.float32), "fitted"
            cells = known.domains * len(model.classes) + known.labels
        return cls(features, cells, model.widths, step) if len(features) >= MIN_KNOWN else None

    def compare(self, features: Array) -> Drift:
        _, cells, sizes = np.unique(self.cells, return_inverse=True, return_counts=True)
        means = np.stack([self.features[cells == cell].mean(axis=0) for cell in range(len(sizes))])
        residuals = self._residuals(means[cells], sizes[cells, None])
        scale = self._scale(residuals)
        offsets, residuals = (means - features.mean(axis=0)) / scale, residuals / scale

        equations = np.vstack([offsets.T, np.full(len(means), _SUM_WEIGHT)])
        shares, _ = nnls(equations, np.append(np.zeros(len(scale)), _SUM_WEIGHT))
        gap = -shares @ offsets

        # By chance both means stray, as sums of such residuals do: a multiplier bootstrap.
        variances = (shares / len(features) + shares**2 / sizes) / sizes
        draws = np.random.default_rng(0).normal(size=(_DRAWS, len(cells)))
        multipliers = (draws * np.sqrt(variances[cells])).astype(np.float32)
        by_chance = np.sum((multipliers @ residuals) ** 2, axis=1)
        p_value = (1 + np.sum(by_chance >= gap @ gap)) / (1 + _DRAWS)
        shift = np.sqrt(max(gap @ gap - by_chance.mean(), 0))
        return Drift(float(shift), float(p_value), gap / scale)

    def _residuals(self, means: Array, sizes: Array) -> Array:
        """With unbiased variance. One image shows no spread, so that of all stands in."""
        within = (self.features - means) * np.sqrt(sizes / np.maximum(sizes - 1, 1))
        return np.where(sizes > 1, within, means - self.features.mean(axis=0)).astype(np.float32)

    def _scale(self, residuals: Array) -> Array:
        """For each feature. It makes the blocks count alike, and their whole spread 1."""
        variances = [block.sum() for block in in_blocks(np.mean(residuals**2, axis=0), self.widths)]
        spreads = np.sqrt(len(self.widths) * np.maximum(variances, 1e-12))
        return np.repeat(spreads, self.widths).astype(np.float32)
