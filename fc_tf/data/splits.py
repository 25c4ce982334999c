"""Seeded parts and folds that keep classes in proportion, and each group on one side.

scikit-learn's stratified splitters, `StratifiedGroupKFold` among them, refuse classes as small as
users' folders often have.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fc_tf.data.images.copies import Copies

Integers = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Split:
    """Some labelled rows of an array that other splits of the domain may share."""

    store: NDArray[np.generic]
    """uint8 [M, size, size, channels], usually mapped from disk; or cached activations."""
    rows: NDArray[np.int64]
    labels: NDArray[np.int32]
    """For each of `rows`, a position in its domain's `classes`."""
    key: str = ""
    """Identifies the store's content, for caches built on it."""
    groups: Integers | None = None
    """For each of `rows`, its number from `merge_groups`. Without them, each stands alone."""

    def __len__(self) -> int:
        return len(self.rows)

    def read(self, positions: slice | Integers = slice(None)) -> NDArray[np.generic]:
        return np.asarray(self.store[self.rows[positions]])

    def take(self, positions: Integers | Mask) -> "Split":
        groups = None if self.groups is None else self.groups[positions]
        return replace(
            self, rows=self.rows[positions], labels=self.labels[positions], groups=groups
        )


def merge_groups(named: Sequence[str], copies: Copies) -> Integers:
    """A number for each image, equal for those that share a named group or are near copies."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    first: dict[str, int] = {}
    by_name = [first.setdefault(name, row) if name else row for row, name in enumerate(named)]
    ends = copies.groups, copies.groups[by_name]
    links = coo_array((np.ones(len(named), bool), ends), shape=(copies.groups.max() + 1,) * 2)
    return np.asarray(connected_components(links, directed=False)[1][copies.groups])


def grouped_folds(
    labels: Integers, groups: Integers | None, count: int, seed: int = 0
) -> list[Mask]:
    """Up to `count` stratified folds. A group that alone holds its classes is in none of them."""
    rng = np.random.default_rng(seed)
    group = _numbered(groups, len(labels))
    is_alone = np.bincount(group)[group] == 1
    fold = ranks_within_class(2 * labels.astype(int) + is_alone, rng) % count
    sizes = np.zeros((count, labels.max() + 1), int)
    np.add.at(sizes, (fold[is_alone], labels[is_alone]), 1)
    several = [members for members in _members(group) if len(members) > 1]
    shuffled = (several[position] for position in rng.permutation(len(several)))
    # The largest go first, each to the fold that has least of its classes.
    for members in sorted(shuffled, key=len, reverse=True):
        emptiest = np.lexsort((sizes.sum(axis=1), sizes[:, labels[members]].sum(axis=1)))[0]
        fold[members] = emptiest
        np.add.at(sizes[emptiest], labels[members], 1)
    holders = np.bincount(np.unique([labels, group], axis=1)[0])
    can_be_spared = np.isin(group, group[holders[labels] > 1])
    masks = (can_be_spared & (fold == index) for index in range(count))
    return [mask for mask in masks if mask.any()]


def hold_out(
    split: Split, fraction: float, seed: int, settled: dict[int, bool] | None = None
) -> tuple[Split, Split]:
    """The kept and the held part. Every class keeps an image, so less may be held than asked.

    `settled` says of each group that an earlier domain has whether it is held, and gains this
    domain's groups.
    """
    settled = {} if settled is None or split.groups is None else settled
    groups = np.arange(len(split)) if split.groups is None else split.groups
    wanted = max(round(fraction * len(split)), int(fraction > 0))
    if not wanted:
        return split, split.take(np.zeros(len(split), bool))
    shuffled, rank, size = _shuffle(split, seed)
    queue = groups[shuffled[np.argsort((rank + 0.5) / size, kind="stable")]].tolist()
    members = {int(groups[own[0]]): own for own in _members(groups)}
    held, count, left = np.zeros(len(split), bool), 0, np.bincount(split.labels)
    for group in sorted(dict.fromkeys(queue), key=lambda group: group not in settled):
        own = members[group]
        comes_closer = not count or count + len(own) / 2 < wanted
        if settled.get(group, comes_closer):
            taken = np.bincount(split.labels[own], minlength=len(left))
            if np.all((taken < left) | (taken == 0)):
                held[own], count, left = True, count + len(own), left - taken
        settled.setdefault(group, bool(held[own[0]]))
    return split.take(~held), split.take(held)


def subsample(split: Split, most: int, seed: int) -> Split:
    """At most `most` images, or all for 0. No class gets a second until each has one."""
    if not 0 < most < len(split):
        return split
    shuffled, rank, size = _shuffle(split, seed)
    return split.take(np.sort(shuffled[np.argsort(rank / size, kind="stable")[:most]]))


def ranks_within_class(labels: Integers, rng: np.random.Generator) -> Integers:
    """Numbers each class's examples from 0, in random order."""
    return _ranks(labels, np.lexsort((rng.random(len(labels)), labels)))


def _shuffle(split: Split, seed: int) -> tuple[Integers, Integers, Integers]:
    """Positions in random order and, for each, its rank in its class and that class's size."""
    shuffled = np.random.default_rng(seed).permutation(len(split))
    labels = split.labels[shuffled]
    return shuffled, _ranks(labels, np.argsort(labels, kind="stable")), np.bincount(labels)[labels]


def _ranks(labels: Integers, by_class: Integers) -> Integers:
    """Each example's place in its class, under an order that sorts the labels."""
    ranks = np.empty_like(by_class)
    ranks[by_class] = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
    return ranks


def _numbered(groups: Integers | None, count: int) -> Integers:
    return np.arange(count) if groups is None else np.unique(groups, return_inverse=True)[1]


def _members(groups: Integers) -> list[Integers]:
    """The positions of each group."""
    order = np.argsort(groups, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
