"""Query selection: which images are most worth a label."""

import numpy as np

from fc_tf.adapt.annotations import annotations_of, classifier_of
from fc_tf.adapt.classifier import Classifier, Space, guesses_of
from fc_tf.adapt.graphs import diffusion, neighbours
from fc_tf.adapt.pool import Pool
from fc_tf.model.head import Array, unit
from fc_tf.model.model import Model

_MAX_CANDIDATES, _MAX_ANNOTATED = 1000, 300


def queries(model: Model, pool: Pool, count: int) -> Array:
    """Rows of the pool that have no label or skip yet, the most useful first."""
    is_annotated = np.isin(pool.digests, annotations_of(model).digests)
    candidates = np.append(
        np.flatnonzero(is_annotated)[:_MAX_ANNOTATED],
        np.flatnonzero(~is_annotated)[: max(_MAX_CANDIDATES, count)],
    )
    features = pool.features[candidates].astype(np.float32)
    return candidates[select(classifier_of(model), features, is_annotated[candidates], count)]


def select(classifier: Classifier, features: Array, is_annotated: Array, count: int) -> Array:
    """Each most resembles the images that no annotated one yet does (greedy facility location).

    Images are alike by their features, their neighbours and their scores. They count for more, the
    more the head doubts them once the offset that all of them share is taken out.
    """
    if len(features) < 2 or not count:
        return np.flatnonzero(~is_annotated)[:count]
    inputs, logits = classifier.head.inputs(features), classifier.relative_logits(features)
    points, centred = unit(Space.of(inputs, classifier.widths)(inputs)), logits - logits.mean(0)
    cosines, scores = points @ points.T, unit(centred.astype(np.float32))
    likeness = 0.4 * cosines + 0.3 * diffusion(neighbours(cosines, 3)) + 0.3 * scores @ scores.T
    doubt = np.float32(1.15 - guesses_of(logits).max(axis=1))

    covered = likeness[is_annotated].max(axis=0, initial=0)
    is_open, chosen = ~is_annotated, []
    for _ in range(min(count, is_open.sum())):
        worth = np.maximum(likeness - covered, 0) @ doubt
        chosen.append(best := int(np.argmax(np.where(is_open, worth, -np.inf))))
        is_open[best], covered = False, np.maximum(covered, likeness[best])
    return np.array(chosen, int)
