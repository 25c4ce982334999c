"""Shallow classifiers on fixed features (section 4.1).

A probe is given labelled training examples and unlabelled queries, so that no test label can
reach its tuning.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics.pairwise import linear_kernel, rbf_kernel
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC, LinearSVC

from fc_tf.data.splits import grouped_folds, ranks_within_class

Features = NDArray[np.floating]
Labels = NDArray[np.integer]
Mask = NDArray[np.bool_]

# The authors' grid. Ties go to the first entry, which is also the choice with nothing to tune on.
KERNELS = (linear_kernel, partial(rbf_kernel, gamma=1e-3), partial(rbf_kernel, gamma=1e-4))
COSTS = (1, 10, 100, 1000)
METRICS = ("cosine", "euclidean")
NEIGHBOURS = (1, 3, 5, 10, 20)
FOLDS = 3
PAIRWISE_LIMIT = 4000
"""The most examples that are compared pair by pair, which takes quadratic time and memory."""


@dataclass(frozen=True)
class Examples:
    features: Features
    labels: Labels
    groups: Labels | None = None
    """Equal for those that the folds of a search must keep together."""

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, chosen: Mask) -> "Examples":
        groups = None if self.groups is None else self.groups[chosen]
        return Examples(self.features[chosen], self.labels[chosen], groups)

    def accuracy_of(self, predicted: Labels) -> float:
        return float(np.mean(predicted == self.labels))

    def shots(self, count: int, rng: np.random.Generator) -> "Examples":
        """`count` examples of each class, or as many as it has."""
        return self[ranks_within_class(self.labels, rng) < count]

    def fraction(self, share: float, rng: np.random.Generator) -> "Examples":
        """That share of each class, and at least one example of it."""
        quota = np.maximum(1, np.round(share * np.bincount(self.labels)))
        return self[ranks_within_class(self.labels, rng) < quota[self.labels]]


def svm(train: Examples, queries: Features, seed: int, out_of: int = 0) -> Labels:
    """Predicts with the SVM that cross-validates best on `train`.

    A part taken `out_of` so many examples gets the kind of SVM that the whole gets.
    """
    if np.ptp(train.labels) == 0:
        return np.full(len(queries), train.labels[0])
    solve = _kernel_svm if max(len(train), out_of) <= PAIRWISE_LIMIT else _linear_svm
    return solve(train, queries, seed)


def knn(train: Examples, queries: Features, seed: int) -> Labels:
    """Predicts with the distance and neighbour count that do best, leaving one out of `train`."""
    if np.ptp(train.labels) == 0:
        return np.full(len(queries), train.labels[0])
    tuning = train.fraction(PAIRWISE_LIMIT / len(train), np.random.default_rng(seed))
    candidates = [
        KNeighborsClassifier(count, weights="distance", metric=metric, algorithm="brute")
        for metric in METRICS
        for count in np.unique(np.minimum(NEIGHBOURS, len(tuning) - 1))
    ]

    def left_one_out(candidate: KNeighborsClassifier) -> float:
        return tuning.accuracy_of(candidate.fit(tuning.features, tuning.labels).predict(None))

    return max(candidates, key=left_one_out).fit(train.features, train.labels).predict(queries)


def _kernel_svm(train: Examples, queries: Features, seed: int) -> Labels:
    # Centring changes neither kernel's solution, and speeds up the solver.
    centre = train.features.mean(axis=0, dtype=np.float64)
    features, labels = train.features - centre, train.labels
    hits = np.zeros((len(KERNELS), len(COSTS)))
    for kernel_hits, kernel in zip(hits, KERNELS, strict=True):
        gram = kernel(features)
        for held in grouped_folds(labels, train.groups, FOLDS, seed):
            within, across = gram[np.ix_(~held, ~held)], gram[np.ix_(held, ~held)]
            kernel_hits += [
                np.sum(predicted == labels[held])
                for predicted in _predictions_by_cost(within, labels[~held], across)
            ]
    best_kernel, best_cost = divmod(int(hits.argmax()), len(COSTS))
    kernel = KERNELS[best_kernel]
    machine = _machine(COSTS[best_cost]).fit(kernel(features), labels)
    chunks = np.array_split(queries, 1 + len(queries) // PAIRWISE_LIMIT)
    return np.concatenate([machine.predict(kernel(chunk - centre, features)) for chunk in chunks])


def _predictions_by_cost(within: Features, labels: Labels, across: Features) -> Iterator[Labels]:
    settled = False
    for cost in COSTS:
        # Once no coefficient reaches the cost, a higher cost has the same solution.
        if not settled:
            machine = _machine(cost).fit(within, labels)
            predicted = machine.predict(across)
            settled = np.abs(machine.dual_coef_).max() < cost
        yield predicted


def _machine(cost: float) -> SVC:
    return SVC(C=cost, kernel="precomputed", max_iter=50_000)


def _linear_svm(train: Examples, queries: Features, seed: int) -> Labels:
    centre = train.features.mean(axis=0)
    length = np.sqrt(train.features.var(axis=0).sum()) or 1
    train = replace(train, features=(train.features - centre) / length)

    def predict(cost: float, examples: Examples, features: Features) -> Labels:
        machine = LinearSVC(C=cost, dual=True, tol=0.1, max_iter=200, random_state=seed)
        return machine.fit(examples.features, examples.labels).predict(features)

    # With this many examples, one fold is enough.
    hits = np.zeros(len(COSTS))
    for held in grouped_folds(train.labels, train.groups, FOLDS, seed)[:1]:
        fitting, check = train[~held], train[held]
        hits += [np.sum(predict(cost, fitting, check.features) == check.labels) for cost in COSTS]
    return predict(COSTS[hits.argmax()], train, (queries - centre) / length)
