"""How sure an adapted head may be."""

from scipy.optimize import brentq
from scipy.special import softmax

from fc_tf.model.head import Array, LinearHead

_FACTORS = 0.01, 10
"""The bounds of the factor on the logits. Cooling must never round the answers into ties."""
_HALF_TRUST = 10
"""With so many labels, the estimated accuracy counts as much as the first head's confidence."""


def calibrated(
    head: LinearHead, base: LinearHead, features: Array, labels: int, estimate: float | None
) -> LinearHead:
    """The head, scaled to a mean confidence on these images. No answer changes.

    The critic sharpens wrong answers as well as right ones. So it starts from the confidence of
    `base`, which moves towards the `estimate` of the accuracy: halfway if that is lower, and as far
    as the count of `labels` gives cause if it is higher.
    """
    logits, wanted = head.logits(features), float(base.probabilities(features).max(axis=1).mean())
    if estimate is not None:
        trust = labels / (labels + _HALF_TRUST)
        wanted += (max(trust, 0.5) if estimate < wanted else trust) * (estimate - wanted)

    def excess(factor: float) -> float:
        return float(softmax(factor * logits, axis=1).max(axis=1).mean()) - wanted

    least, most = _FACTORS
    if excess(most) <= 0:
        return head.scaled(most)
    return head.scaled(least if excess(least) >= 0 else brentq(excess, least, most))
