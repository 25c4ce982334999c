"""What a labelled random sample can vouch for, by exact binomial tests.

The threshold comes from fixed-sequence testing, as in Learn then Test (Angelopoulos et al., 2021).
No label decides which thresholds are tried, or in what order, so the tests need no correction.
"""

import math

import numpy as np
from scipy.special import betainc, betaincinv

from fc_tf.model.head import Array

RISK = 0.1
"""The greatest chance that a sample vouches for answers that are less accurate than was asked."""
NOTHING = 1.0
"""The threshold that no probability exceeds."""

_TAIL = 0.025
"""On each side of the interval. Accepting every answer, if its lower end allows, takes this much of
`RISK`, and the sequence has the rest."""
_MIN_SHARE, _STEP = 0.2, 0.05
"""Of the images, the surest first: the least share that is tested, and how it grows."""
_START = 1.5
"""The first test should cover this many times the fewest labels that could pass it."""
_MAX_LABELS = 100_000


def measured_accuracy(right: int, wrong: int, skipped: int = 0) -> dict[str, float]:
    """With Clopper and Pearson's 95% interval, which holds whatever the skipped images' labels."""
    low = betaincinv(right, wrong + skipped + 1, _TAIL) if right else 0
    high = betaincinv(right + skipped + 1, wrong, 1 - _TAIL) if wrong else 1
    return {"estimate": right / (right + wrong), "low": float(low), "high": float(high)}


def threshold(
    confidence: Array, sampled: Array, is_right: Array, min_accuracy: float, times: float = 1
) -> float:
    """The least probability above which answers are `min_accuracy` right, or `NOTHING`.

    Args:
        confidence: The top probability of every image that the sample was drawn from.
        sampled: That of each image of the sample.
        is_right: For each of those, whether the answer is known to be right.
        min_accuracy: What is asked of the accepted answers.
        times: Counts each label this often, to foresee a larger sample.
    """

    def passes(candidate: float, level: float) -> bool:
        accepted = is_right[sampled > candidate]
        right, wrong = times * np.sum(accepted), times * np.sum(~accepted)
        return bool(right and betainc(right, wrong + 1, min_accuracy) <= level)

    if passes(everything := _accepting(confidence, 1), _TAIL):
        return everything
    fewest = math.log(RISK - _TAIL) / math.log(min_accuracy)
    first = max(_START * fewest / (times * len(sampled)), _MIN_SHARE)
    found = NOTHING
    for share in (*np.arange(first, 1, _STEP), 1):
        if not passes(candidate := _accepting(confidence, share), RISK - _TAIL):
            break
        found = candidate
    return found


def labels_needed(
    confidence: Array, sampled: Array, is_right: Array, min_accuracy: float
) -> int | None:
    """The size of a sample that would vouch for something, if it turned out as this one did.

    None where even the surest answers are wrong too often.
    """
    size = len(sampled)
    while (size := math.ceil(1.1 * size)) <= _MAX_LABELS:
        if threshold(confidence, sampled, is_right, min_accuracy, size / len(sampled)) < NOTHING:
            return size
    return None


def _accepting(confidence: Array, share: float) -> float:
    """The threshold for the surest `share`. It lies between two images, where rounding is safe."""
    least = np.float32(np.quantile(confidence, 1 - share, method="higher"))
    below = confidence[confidence < least].max(initial=0.99 * least)
    return float(min(np.float32((least + below) / 2), np.nextafter(least, np.float32(0))))
