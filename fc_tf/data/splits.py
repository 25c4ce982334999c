"""Seeded parts of a split that keep its classes in proportion.

scikit-learn's stratified splitters refuse a class of one image, which users' folders often have.
"""

import numpy as np
from numpy.typing import NDArray

from fc_tf.data.benchmark import Split


def hold_out(split: Split, fraction: float, seed: int) -> tuple[Split, Split]:
    """The kept and the held part. Every class keeps an image, so less may be held than asked."""
    shuffled, rank, size = _shuffle(split, seed)
    spare = rank < size - 1
    queue = shuffled[spare][np.argsort(((rank + 0.5) / size)[spare], kind="stable")]
    held = np.zeros(len(split), bool)
    held[queue[: max(round(fraction * len(split)), int(fraction > 0))]] = True
    return split.take(np.flatnonzero(~held)), split.take(np.flatnonzero(held))


def subsample(split: Split, most: int, seed: int) -> Split:
    """At most `most` images, or all for 0. No class gets a second until each has one."""
    if not 0 < most < len(split):
        return split
    shuffled, rank, size = _shuffle(split, seed)
    return split.take(np.sort(shuffled[np.argsort(rank / size, kind="stable")[:most]]))


def _shuffle(
    split: Split, seed: int
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """Positions in random order and, for each, its rank in its class and that class's size."""
    shuffled = np.random.default_rng(seed).permutation(len(split))
    labels = split.labels[shuffled]
    by_class = np.argsort(labels, kind="stable")
    rank = np.empty_like(shuffled)
    rank[by_class] = np.arange(len(split)) - np.searchsorted(labels[by_class], labels[by_class])
    return shuffled, rank, np.bincount(labels)[labels]
