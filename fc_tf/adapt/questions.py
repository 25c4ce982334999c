"""Which images are worth a person's label."""

import numpy as np

from fc_tf.adapt.classifier import Classifier
from fc_tf.adapt.space import Space
from fc_tf.model.head import Array, unit


def choose(classifier: Classifier, features: Array, is_labelled: Array, count: int) -> Array:
    """Positions, the most useful first: each most resembles the images that no label yet does.

    Images count for more, the more the classifier doubts them.
    """
    inputs = classifier.head.inputs(features)
    points = unit(Space.of(inputs, classifier.widths)(inputs))
    likeness = points @ points.T
    second, first = np.partition(classifier.relative_logits(features), -2, axis=1)[:, -2:].T
    doubt = np.float32(0.3 + np.exp(-(first - second) / max(np.mean(first - second), 1e-9)))

    covered = likeness[is_labelled].max(axis=0, initial=0)
    is_open, chosen = ~is_labelled, []
    for _ in range(min(count, is_open.sum())):
        worth = np.maximum(likeness - covered, 0) @ doubt
        chosen.append(best := int(np.argmax(np.where(is_open, worth, -np.inf))))
        is_open[best], covered = False, np.maximum(covered, likeness[best])
    return np.array(chosen, int)
