"""What to expect of an adapted head, from how its batch looks."""

import numpy as np
from scipy.special import logit, softmax

from fc_tf.adapt.inputs import CriticInputs
from fc_tf.model.head import Array

ESTIMATORS = ("gain",)
SUMMARIES = ("confidence", "unchanged", "neighbours_agree", "hoped_gain", "intercept")


def summarise(inputs: CriticInputs, logits: Array) -> Array:
    """How a batch's unlabelled images look, given their calibrated logits after adapting."""
    is_free, one_hot = ~inputs.labels.any(axis=0), np.eye(logits.shape[1])
    before, after = one_hot[inputs.scores.argmax(axis=0)], one_hot[logits.argmax(axis=1)]
    probabilities = softmax(logits, axis=1)

    def share(of: Array, at: Array) -> float:
        return float(np.sum(of * at, axis=1)[is_free].mean())

    def log_odds(of: Array, at: Array) -> float:
        return float(logit(np.clip(share(of, at), 0.02, 0.98)))

    named = {
        "confidence": log_odds(probabilities, after),
        "unchanged": log_odds(before, after),
        "neighbours_agree": log_odds(inputs.graph("3_neighbours") @ before, before),
        "hoped_gain": 10 * share(probabilities, after - before),
        "intercept": 1,
    }
    return np.array([named[name] for name in SUMMARIES])
