"""What to expect of an adapted head, learned from the episodes: its accuracy, and its gain."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, softmax
from sklearn.linear_model import Ridge

from fc_tf.adapt.scene import Scene
from fc_tf.model.head import Array

COVERAGE = 0.8


def signs(scene: Scene, logits: Array) -> Array:
    """How the unlabelled images of a scene look, given their calibrated logits after adapting."""
    is_free = ~scene.labels.any(axis=1)
    answers = np.eye(logits.shape[1])[logits.argmax(axis=1)]
    probabilities = softmax(logits, axis=1)
    before = np.eye(logits.shape[1])[scene.scores.argmax(axis=1)]

    def share(of: Array, at: Array) -> float:
        return float(np.sum(of * at, axis=1)[is_free].mean())

    sure, unchanged = share(probabilities, answers), share(before, answers)
    shares = [sure, unchanged, share(scene.graphs[1] @ before, before)]
    hoped = sure - share(probabilities, before)
    return np.array([*logit(np.clip(shares, 0.02, 0.98)), 10 * hoped, 1])


@dataclass(frozen=True, eq=False)
class Outlook:
    accuracy: Array
    """From the signs to the accuracy's log odds."""
    reach: float
    """Half the range, in log odds, for many images."""
    gain: Array

    @classmethod
    def fit(
        cls, signs: Array, before: Array, after: Array, counts: Array, groups: Array
    ) -> "Outlook":
        """The range covers `COVERAGE` of the episodes of data sets that the estimate left out."""

        def regression(kept: Array, wanted: Array) -> Array:
            return Ridge(fit_intercept=False).fit(signs[kept], wanted[kept]).coef_

        odds, everything = logit(np.clip(after, 0.02, 0.98)), np.ones(len(groups), bool)
        errors = np.empty(len(odds))
        for group in np.unique(groups):
            own = groups == group
            errors[own] = odds[own] - signs[own] @ regression(own if own.all() else ~own, odds)
        reach = float(np.quantile(abs(errors) / _widening(counts), COVERAGE))
        return cls(regression(everything, odds), reach, regression(everything, after - before))

    def expected_accuracy(self, signs: Sequence[Array], count: int) -> dict[str, float]:
        centre, reach = np.mean(signs, axis=0) @ self.accuracy, self.reach * _widening(count)
        ends = {"estimate": centre, "low": centre - reach, "high": centre + reach}
        return {name: round(float(expit(odds)), 3) for name, odds in ends.items()}

    def expected_gain(self, signs: Sequence[Array]) -> float:
        return float(np.mean(signs, axis=0) @ self.gain)


def _widening(count: Array | int) -> Array:
    return np.sqrt(1 + 16 / count)
