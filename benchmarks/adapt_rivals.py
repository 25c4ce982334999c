"""Hand-made rules that adapt a head without labels, with the settings that each is tuned over.

A rule gives new scores for a batch. Ridge regression of their change then makes a head of them.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import softmax

from fc_tf.adapt.classifier import Classifier
from fc_tf.adapt.inputs import Batch
from fc_tf.model.exemplars import UNLABELLED
from fc_tf.model.head import Array, LinearHead, unit

PENALTIES = 0.03, 0.3


class Unlabelled:
    """A batch, with what the rules share."""

    def __init__(self, classifier: Classifier, features: Array) -> None:
        self.classifier, self.features = classifier, features
        self.batch = Batch.of(classifier, features, np.full(len(features), UNLABELLED))
        self.inputs = self.batch.inputs
        self.scores = self.inputs.scores
        self.neighbours = dict(zip((1, 3, 10), self.inputs.graphs, strict=False))

    @cached_property
    def products(self) -> Array:
        return self.batch.points @ self.batch.points.T

    def fitted(self, scores: Array, penalty: float) -> tuple[Array, Array]:
        change, axes = scores - self.scores, self.inputs.axes
        bias = change.mean(axis=0)
        return axes @ (axes.T @ (change - bias) / (self.inputs.variances + penalty)[:, None]), bias

    def head(self, name: str, settings: dict[str, Any]) -> LinearHead:
        own = {key: value for key, value in settings.items() if key != "penalty"}
        return self.batch.head(1, *self.fitted(RIVALS[name][0](self, **own), settings["penalty"]))


def centring(images: Unlabelled, strength: float) -> Array:
    return images.scores - strength * images.scores.mean(axis=0)


def class_means(images: Unlabelled, sharpness: float, weight: float, rounds: int) -> Array:
    return _with_means(images, images.scores, sharpness, weight, rounds)


def information(images: Unlabelled, sharpness: float, diversity: float, rate: float) -> Array:
    """Descends on the head's weights, towards confident answers and an even use of the classes."""
    logits = sharpness * images.scores
    for _ in range(20):
        p = softmax(logits, axis=1)
        slopes = diversity * np.log(p.mean(axis=0) + 1e-9) - np.log(p + 1e-9)
        gradient = p * (slopes - np.sum(p * slopes, axis=1, keepdims=True))
        logits = logits - rate * (images.products + 0.25) @ gradient / len(p)
    return logits / sharpness


def propagation(images: Unlabelled, sharpness: float, neighbours: int, reach: float) -> Array:
    return _propagated(images, softmax(sharpness * images.scores, axis=1), neighbours, reach)


def lame(images: Unlabelled, sharpness: float, neighbours: int, weight: float) -> Array:
    """Laplacian-adjusted maximum likelihood."""
    p = softmax(logits := sharpness * images.scores, axis=1)
    for _ in range(10):
        p = softmax(logits + weight * images.neighbours[neighbours] @ p, axis=1)
    return p


def stat_a(images: Unlabelled, sharpness: float, weight: float, anchor: float) -> Array:
    """StatA (Zanella et al.): diagonal Gaussians, each held to an anchor while it has few images.

    A trained head has no text embeddings, so the anchors are the sources' class means.
    """
    x, exemplars = unit(images.features), images.classifier.exemplars
    prior = sharpness * images.scores
    z, squares = softmax(prior, axis=1), x**2
    anchors = unit(z.T @ x)
    if exemplars:
        anchors = unit(np.eye(z.shape[1], dtype=x.dtype)[exemplars.labels].T @ exemplars.features)

    def scatter(means: Array) -> Array:
        return z.T @ squares - 2 * means * (z.T @ x) + z.sum(axis=0)[:, None] * means**2

    means, usual = anchors, scatter(anchors).sum(axis=0) / len(x) + 1e-9
    variances = np.broadcast_to(usual, anchors.shape)
    for _ in range(5):
        distances = squares @ (1 / variances).T - 2 * x @ (means / variances).T
        distances += np.sum(means**2 / variances + np.log(variances), axis=1)
        for _ in range(5):
            z = softmax(prior - weight * distances / x.shape[1] + images.neighbours[3] @ z, axis=1)
        counts = np.bincount(z.argmax(axis=1), minlength=z.shape[1])[:, None]
        trust = np.float32(counts / (counts + anchor))
        means = unit(trust * unit(z.T @ x) + (1 - trust) * anchors)
        own = np.maximum(scatter(means), 0) / (z.sum(axis=0)[:, None] + 1e-9)
        variances = trust * own + (1 - trust) * (usual + (means - anchors) ** 2)
    return z


def blend(
    images: Unlabelled, strength: float, weight: float, neighbours: int, reach: float
) -> Array:
    """Centring, then class means, then propagation."""
    scores = _with_means(images, centring(images, strength), 5, weight, rounds=3)
    return _propagated(images, softmax(5 * scores, axis=1), neighbours, reach)


def _with_means(
    images: Unlabelled, start: Array, sharpness: float, weight: float, rounds: int
) -> Array:
    scores, products = start, images.products
    lengths = np.sqrt(products.diagonal() + 1e-9)[:, None]
    for _ in range(rounds):
        p = softmax(sharpness * scores, axis=1)
        along = products @ p
        scores = start + weight * along / lengths / np.sqrt(np.sum(p * along, axis=0) + 1e-6)
    return scores


def _propagated(images: Unlabelled, start: Array, neighbours: int, reach: float) -> Array:
    p = start
    for _ in range(10):
        p = (1 - reach) * start + reach * images.neighbours[neighbours] @ p
    return p


RIVALS: dict[str, tuple[Callable[..., Array], dict[str, tuple[float, ...]]]] = {
    "centring": (centring, {"strength": (0.2, 0.4, 0.6, 0.8, 1)}),
    "class means": (
        class_means,
        {"sharpness": (2, 5, 12), "weight": (0.25, 0.5, 1, 2, 4), "rounds": (1, 3)},
    ),
    "information maximisation": (
        information,
        {"sharpness": (2, 5), "diversity": (0.25, 0.5, 0.75, 1), "rate": (1, 4, 16, 48)},
    ),
    "label propagation": (
        propagation,
        {"sharpness": (1, 3, 8), "neighbours": (1, 3, 10), "reach": (0.3, 0.6, 0.85)},
    ),
    "LAME": (lame, {"sharpness": (2, 5), "neighbours": (1, 3, 10), "weight": (0.5, 1.5, 4, 10)}),
    "StatA": (stat_a, {"sharpness": (1.5, 3, 10), "weight": (3, 15, 60), "anchor": (1, 8)}),
    "blend": (
        blend,
        {
            "strength": (0, 0.25, 0.5, 0.75),
            "weight": (0, 0.4, 1, 2),
            "neighbours": (1, 3),
            "reach": (0.3, 0.6, 0.85),
        },
    ),
}


def trials(images: Unlabelled) -> Iterator[tuple[str, dict[str, Any], Array, Array]]:
    """Each rule at each setting, with its head's coefficients and bias."""
    for name, (rule, grid) in RIVALS.items():
        for values in itertools.product(*grid.values()):
            settings = dict(zip(grid, values, strict=True))
            scores = rule(images, **settings)
            for penalty in PENALTIES:
                yield name, {**settings, "penalty": penalty}, *images.fitted(scores, penalty)
