"""What an export judges unfamiliarity by, in place of the training images' own features."""

from dataclasses import replace

import numpy as np

from fc_tf.model.exemplars import reference_set
from fc_tf.model.familiarity import meaningful
from fc_tf.model.head import Array, unit
from fc_tf.model.model import Model

MIN_IMAGES = 4
"""In each mean, so that none is one image's."""
_USUAL_IMAGES = 8
_MAX_PROTOTYPES = 128


def anonymous(model: Model) -> Model:
    """The model without any image's own features."""
    known = reference_set(model.exemplars)
    if known is None:
        return replace(model, exemplars=None)
    compared = [unit(known.features[:, columns]) for columns, _ in meaningful(model.blocks)]
    return replace(
        model, exemplars=None, prototypes=group_means(known.features, np.hstack(compared))
    )


def group_means(features: Array, compared: Array) -> Array | None:
    """The mean `features` of groups of images that are alike in `compared`. None for too few."""
    compared, distinct = np.unique(compared, axis=0, return_index=True)  # Copies are one image.
    if len(distinct) < 2 * MIN_IMAGES:
        return None
    count = np.clip(len(distinct) // _USUAL_IMAGES, 2, _MAX_PROTOTYPES)
    from sklearn.cluster import KMeans  # Slow to import, and `--help` imports this module.

    groups = KMeans(count, n_init=1, random_state=0).fit_predict(compared)
    large = np.flatnonzero(np.bincount(groups) >= MIN_IMAGES)
    means = [features[distinct[groups == group]].mean(0, np.float32) for group in large]
    return np.array(means) if len(means) > 1 else None
