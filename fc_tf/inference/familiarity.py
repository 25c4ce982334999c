"""How strange an image is to a model: whether it shows something that no class is."""

from collections.abc import Sequence

import numpy as np
from scipy.special import entr

from fc_tf.inference.exemplars import Exemplars
from fc_tf.inference.head import Array, unit

THRESHOLD = 0.5
"""An image whose unfamiliarity is greater is unfamiliar."""


def by_exemplars(features: Array, exemplars: Exemplars, widths: Sequence[int]) -> Array:
    theirs = unit(exemplars.features)
    usual = 1 - np.sum(theirs.mean(axis=0) ** 2)
    distance = 1 - (unit(features) @ theirs.T).max(axis=1)
    return distance / (distance + 1.5 * usual + 1e-6)


def by_doubt(probabilities: Array) -> Array:
    """All that a model without exemplars has. Only an almost even spread counts as unfamiliar."""
    return (entr(probabilities).sum(axis=1) / np.log(max(probabilities.shape[1], 2))) ** 8
