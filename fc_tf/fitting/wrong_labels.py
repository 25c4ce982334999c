"""Training images whose label is likely wrong, told apart from the model's own mistakes.

The bounds favour precision, so most wrong labels go unlisted. `benchmarks.wrong_labels` has both.
"""

import math

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from fc_tf.fitting.sample import Sample
from fc_tf.fitting.validation import HeldOut
from fc_tf.metrics.scores import Predictions
from fc_tf.model.head import Array, unit

MIN_SKILL = 0.5
"""Of the way from guessing to being always right. A worse model's mistakes look like noise."""
MIN_PROBABILITY = 0.97
NEIGHBOURS, MIN_AGREEING = 10, 8
_MAX_CANDIDATES = 300


def likely_wrong_labels(sample: Sample, held_out: HeldOut) -> Predictions:
    """Those that the head almost surely takes for the class of their neighbours, surest first."""
    predictions, chance = held_out.predictions, 1 / len(sample.classes)
    if predictions.accuracy < chance + MIN_SKILL * (1 - chance):
        return predictions[:0]
    doubts = wrong_label_probabilities(held_out)
    doubted = np.flatnonzero((doubts >= MIN_PROBABILITY) & ~predictions.right)
    candidates = predictions[doubted[np.argsort(-doubts[doubted], kind="stable")][:_MAX_CANDIDATES]]
    return candidates[_agreeing_neighbours(sample, candidates) >= MIN_AGREEING]


def wrong_label_probabilities(held_out: HeldOut) -> Array:
    """Under uniform label noise, whose rate is fitted with a temperature by maximum likelihood.

    Where the model's own uncertainty explains its mistakes, the rate is 0 and no label is doubted.
    """
    logits, labels = held_out.logits, held_out.predictions.labels

    def if_right_and_if_wrong(log_temperature: float, rate: float) -> tuple[Array, Array]:
        scaled = np.multiply(logits, math.exp(log_temperature), dtype=float)
        of_label = softmax(scaled, axis=1)[np.arange(len(labels)), labels]
        return (1 - rate) * of_label, rate * (1 - of_label) / (logits.shape[1] - 1)

    def surprise(parameters: Array) -> float:
        return -np.log(np.add(*if_right_and_if_wrong(*parameters))).sum()

    fitted = minimize(surprise, [0.3, 0.05], bounds=[(-1, 3), (1e-6, 0.45)])
    if_right, if_wrong = if_right_and_if_wrong(*fitted.x)
    return if_wrong / (if_right + if_wrong)


def _agreeing_neighbours(sample: Sample, candidates: Predictions) -> Array:
    """How many of the nearest images outside each one's group have its predicted class."""
    directions = unit(sample.features - sample.features.mean(axis=0))
    cosines = directions[candidates.positions] @ directions.T
    cosines[sample.groups[candidates.positions, None] == sample.groups] = -np.inf
    nearest = np.argsort(-cosines, axis=1)[:, :NEIGHBOURS]
    return np.sum(sample.labels[nearest] == candidates.predicted[:, None], axis=1)
