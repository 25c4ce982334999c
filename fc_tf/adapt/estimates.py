"""What to expect of an adapted head, from how its batch looks.

Each estimator is a linear function of the batch's summaries. `gain` counts by its sign alone:
whether adapting is worth its risk. The others give an accuracy as an angle, whose squared sine it
is, since errors are then about as large near 100% as near 50%.
"""

from collections.abc import Mapping

import numpy as np
from scipy.special import entr, logit, softmax

from fc_tf.adapt.inputs import CriticInputs
from fc_tf.model.head import Array

RANGE = ("estimate", "low", "high")
ESTIMATORS = ("gain", *RANGE)
MIN_REACH = 0.15
"""Of the range on either side, as an angle: a linear estimate of its width could fall to 0."""

_OF_INPUTS = (
    *("blocks_agree", "log_unexplained_shift", "log_lead_ratio", "has_exemplars", "knows_mix"),
    *("has_labels", "log_mean_labels", "base_trust", "log_images", "log_classes"),
)
SUMMARIES = (
    *("confidence", "mean_confidence", "unchanged", "neighbours_agree", "neighbours_agree_after"),
    *("hoped_gain", "changed", "chance_of_changes", "evenness_gained", "evenness", "intercept"),
    *_OF_INPUTS,
)


def summarise(inputs: CriticInputs, logits: Array) -> Array:
    """How a batch's unlabelled images look, given their calibrated logits after adapting."""
    is_free, one_hot = ~inputs.labels.any(axis=0), np.eye(logits.shape[1])
    before, after = one_hot[inputs.scores.argmax(axis=0)], one_hot[logits.argmax(axis=1)]
    probabilities, near = softmax(logits, axis=1), inputs.graph("3_neighbours")

    def share(of: Array, at: Array) -> float:
        return float(np.sum(of * at, axis=1)[is_free].mean())

    def log_odds(of: Array, at: Array) -> float:
        return float(logit(np.clip(share(of, at), 0.02, 0.98)))

    def evenness(answers: Array) -> float:
        return float(entr(answers.mean(axis=0)).sum() / np.log(min(answers.shape)))

    changed = max(1 - share(before, after), 0)
    named = {
        "confidence": log_odds(probabilities, after),
        "mean_confidence": 5 * share(probabilities, after),
        "unchanged": log_odds(before, after),
        "neighbours_agree": log_odds(near @ before, before),
        "neighbours_agree_after": log_odds(near @ after, after),
        "hoped_gain": 10 * share(probabilities, after - before),
        "changed": 5 * changed,
        "chance_of_changes": 10 * np.sqrt(changed / is_free.sum()),
        "evenness_gained": 5 * (evenness(after) - evenness(before)),
        "evenness": 3 * evenness(after),
        "intercept": 1,
        **{name: inputs.input(name)[0, 0] for name in _OF_INPUTS},
    }
    return np.array([named[name] for name in SUMMARIES])


def accuracies(expected: Mapping[str, float]) -> dict[str, float]:
    """`RANGE`, from the estimators' values. A critic of an earlier release has none."""
    if not set(RANGE) <= set(expected):
        return {}
    estimate, low, high = (expected[name] for name in RANGE)
    middle = np.clip(estimate, 0, np.pi / 2)
    angles = middle, min(low, middle - MIN_REACH), max(high, middle + MIN_REACH)
    shares = np.sin(np.clip(angles, 0, np.pi / 2)) ** 2
    return dict(zip(RANGE, shares.tolist(), strict=True))
