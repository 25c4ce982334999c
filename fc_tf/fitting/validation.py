"""How a recipe does on images that it was not fitted to. No target is within reach."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from fc_tf.data.splits import grouped_folds
from fc_tf.fitting.recipe import Recipe
from fc_tf.fitting.sample import Sample
from fc_tf.metrics.scores import Predictions, angle
from fc_tf.model.head import Array
from fc_tf.model.head_fitting import temperature

FOLDS = 5
_MAX_SOURCE_FOLDS = 8
_MAX_LOGITS = 2 * 10**7
"""With thousands of classes, only a sample of the held-out images is scored."""

GAIN, REACH = 0.07, 0.31
"""As angles: what one more source adds, and half the range. `benchmarks.suite` fits both."""


@dataclass(frozen=True)
class HeldOut:
    predictions: Predictions
    """Their positions are in the sample."""
    logits: Array
    """Already multiplied by `temperature`."""
    temperature: float
    folds: int


@dataclass(frozen=True)
class Validation:
    across_images: HeldOut | None
    """Stratified folds, which say nothing of a new source."""
    across_sources: HeldOut | None
    """Each source, as the others would label it."""
    temperature: float
    """Calibrates the recipe's logits for the harder of the two."""


def cross_validate(recipe: Recipe, sample: Sample) -> Validation:
    by_image = hold_out(recipe, sample, grouped_folds(sample.labels, sample.groups, FOLDS))
    turns = sample.domains % _MAX_SOURCE_FOLDS
    by_source = hold_out(recipe, sample, (turns == turn for turn in np.unique(turns)))
    hardest = by_source or by_image
    factor = hardest.temperature if hardest else recipe.usual_temperature
    return Validation(by_image, by_source, factor)


def hold_out(recipe: Recipe, sample: Sample, folds: Iterable[Array]) -> HeldOut | None:
    """Predicts each fold from the images that share no group with it.

    Images of a class that those lack cannot be got right, and are left out.
    """
    labels, classes = sample.labels, len(sample.classes)
    share = _MAX_LOGITS / (len(labels) * classes)
    is_scored = np.random.default_rng(0).random(len(labels)) < share
    parts = []
    for fold in folds:
        kept = ~np.isin(sample.groups, sample.groups[fold])
        known = np.bincount(labels[kept], minlength=classes) > 0
        scored = np.flatnonzero(fold & known[labels] & is_scored)
        if known.sum() > 1 and len(scored):
            head = recipe.frozen_head(sample, kept)
            logits = head.logits(sample.features[scored]).astype(np.float32)
            logits[:, ~known] = logits.min(axis=1, keepdims=True)
            parts.append((scored, logits))
    if not parts:
        return None
    positions, logits = map(np.concatenate, zip(*parts, strict=True))
    factor = temperature(logits, labels[positions], recipe.temperatures)
    logits *= factor
    names = sample.dataset.take(positions).labels
    predictions = Predictions.of(lambda rows: softmax(rows, axis=1), sample.classes, logits, names)
    return HeldOut(replace(predictions, positions=positions), logits, factor, len(parts))


def expected_accuracy(
    held_out_accuracies: list[float],
    interval: Iterable[float] = (),
    gain: float = GAIN,
    reach: float = REACH,
) -> dict[str, float]:
    """Plain accuracy on a new source, from the accuracy on each source while it was held out.

    The range takes in the `interval` of all those images, which matters where they are few.
    """
    centre = angle(np.mean(held_out_accuracies)) + gain
    angles = np.clip([centre, centre - reach, centre + reach], 0, math.pi / 2)
    estimate, *ends = [*(math.sin(one) ** 2 for one in angles), *interval]
    figures = {"estimate": estimate, "low": min(ends), "high": max(ends)}
    return {name: round(float(figure), 3) for name, figure in figures.items()}
