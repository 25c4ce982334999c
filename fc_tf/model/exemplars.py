"""The features of some of a model's training images, which adapting it compares new ones with."""

from dataclasses import dataclass, replace

import numpy as np

from fc_tf.model.head import Array

MOST = 2000


@dataclass(frozen=True, eq=False)
class Exemplars:
    features: Array
    labels: Array
    """Positions in the model's classes."""
    domains: Array
    """The same number for those of one source."""

    def with_source(self, features: Array, labels: Array) -> "Exemplars":
        return replace(
            self,
            features=np.concatenate([self.features, features]),
            labels=np.append(self.labels, labels),
            domains=np.append(self.domains, np.full(len(labels), self.domains.max() + 1)),
        )


def evenly(labels: Array, domains: Array, most: int) -> Array:
    """The positions of `most` examples, or of one a class, from each class's sources in turn."""
    from fc_tf.metrics.probes import ranks_within_class  # scikit-learn is slow to import.

    rng = np.random.default_rng(0)
    in_cell = ranks_within_class(labels * (domains.max() + 1) + domains, rng)
    order = np.lexsort((rng.random(len(labels)), in_cell, labels))
    in_class = np.empty_like(order)
    in_class[order] = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    count = max(most, len(np.unique(labels)))
    return np.sort(np.argsort(in_class, kind="stable")[:count])
