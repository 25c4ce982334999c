"""From any number of a new source's features to the head that the critic proposes for it."""

from dataclasses import dataclass, replace

import numpy as np

from fc_tf.adapt import critic
from fc_tf.adapt.classifier import Classifier
from fc_tf.adapt.learned import Learned
from fc_tf.adapt.outlook import signs
from fc_tf.adapt.scene import UNLABELLED, Batch
from fc_tf.model.head import Array, LinearHead
from fc_tf.utils.progress import progress_bar

BATCH = 512
_MAX_LABELLED = 128


@dataclass(frozen=True, eq=False)
class Proposal:
    head: LinearHead
    expected_accuracy: dict[str, float]
    expected_gain: float


def propose(
    learned: Learned, classifier: Classifier, features: Array, labels: Array, kept: Array
) -> Proposal:
    """The mean of the heads of batches of the `kept` rows, so its cost is linear in their number.

    The rows must be shuffled, and `classifier` already taught those that have `labels`.
    """
    labelled = np.flatnonzero(labels != UNLABELLED)
    unlabelled = np.flatnonzero(kept & (labels == UNLABELLED))
    parts = np.array_split(unlabelled, -(-len(unlabelled) // BATCH))
    rng, seen = np.random.default_rng(0), []
    kernel, bias = np.zeros(classifier.head.kernel.shape), np.zeros(classifier.classes)
    for part in progress_bar(parts, "adapting"):
        rows = np.append(part, rng.permutation(labelled)[:_MAX_LABELLED])
        own = features[rows].astype(np.float32)
        batch = Batch.of(classifier, own, labels[rows])
        change = critic.descend(learned.weights, batch.scene)
        head = batch.head(*(tensor.numpy() for tensor in change)).scaled(learned.temperature)
        kernel, bias = kernel + head.kernel / len(parts), bias + head.bias / len(parts)
        seen.append(signs(batch.scene, head.logits(own)))
    return Proposal(
        replace(classifier.head, kernel=kernel, bias=bias),
        learned.outlook.expected_accuracy(seen, len(unlabelled)),
        learned.outlook.expected_gain(seen),
    )
