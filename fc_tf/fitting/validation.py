"""How a way to fit a head does on images that it was not fitted to. No target is within reach."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from fc_tf.fitting.sample import Sample
from fc_tf.metrics.answers import Answers
from fc_tf.metrics.probes import held_out_folds
from fc_tf.model.head import Array, LinearHead
from fc_tf.model.head_fitting import temperature

FOLDS = 5
_MAX_SOURCE_FOLDS = 8
_MAX_LOGITS = 2 * 10**7
"""With thousands of classes, only a sample of the held-out images is scored."""

GAIN, REACH = 0.06, 0.24
"""As angles: what one more source adds, and half the range. `benchmarks.ingredients` fits both."""

FitHead = Callable[[Array], LinearHead]
"""Fits a head to the sample's rows in a mask."""
Bounds = tuple[float, float]


@dataclass(frozen=True)
class HeldOut:
    answers: Answers
    """Their positions are in the sample, and their probabilities calibrated."""
    temperature: float
    folds: int


def across_images(sample: Sample, fit_head: FitHead, temperatures: Bounds) -> HeldOut | None:
    """Stratified folds, which say nothing of a new source. A class's only image stays in."""
    return _predict(sample, fit_head, held_out_folds(sample.labels, FOLDS, seed=0), temperatures)


def across_sources(sample: Sample, fit_head: FitHead, temperatures: Bounds) -> HeldOut | None:
    """Each source, as the others would label it."""
    groups = sample.domains % _MAX_SOURCE_FOLDS
    folds = [groups == group for group in np.unique(groups)]
    return _predict(sample, fit_head, folds, temperatures)


def expected_accuracy(
    held_out_accuracies: list[float], gain: float = GAIN, reach: float = REACH
) -> dict[str, float]:
    """Plain accuracy on a new source, from the accuracy on each source while it was held out."""
    centre = angle(np.mean(held_out_accuracies)) + gain
    ends = {"estimate": centre, "low": centre - reach, "high": centre + reach}
    return {
        name: round(math.sin(min(max(at, 0), math.pi / 2)) ** 2, 3) for name, at in ends.items()
    }


def angle(accuracy: Any) -> Any:
    """The scale on which shares vary alike, whether they are near a half or near 1."""
    return np.arcsin(np.sqrt(accuracy))


def _predict(
    sample: Sample, fit_head: FitHead, folds: list[Array], temperatures: Bounds
) -> HeldOut | None:
    """Images of a class that their fold alone holds cannot be got right, and are left out."""
    labels, classes = sample.labels, len(sample.classes)
    share = _MAX_LOGITS / (len(labels) * classes)
    is_scored = np.random.default_rng(0).random(len(labels)) < share
    parts = []
    for fold in folds:
        known = np.bincount(labels[~fold], minlength=classes) > 0
        scored = np.flatnonzero(fold & known[labels] & is_scored)
        if known.sum() > 1 and len(scored):
            logits = fit_head(~fold).logits(sample.features[scored]).astype(np.float32)
            logits[:, ~known] = logits.min(axis=1, keepdims=True)
            parts.append((scored, logits))
    if not parts:
        return None
    positions, logits = map(np.concatenate, zip(*parts, strict=True))
    factor = temperature(logits, labels[positions], temperatures)
    answers = Answers.of(positions, labels[positions], softmax(factor * logits, axis=1))
    return HeldOut(answers, factor, len(parts))
