"""Hand-made rules that adapt without labels, and the search that tunes them.

A rule answers for the images of its batch, and need not make a head that gives those answers.
"""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from fc_tf.adapt.classifier import Classifier, Space, lead_of
from fc_tf.adapt.graphs import cosines_of, neighbours
from fc_tf.model.head import Array, unit

Settings = tuple[tuple[str, float], ...]

_MIN_GAIN = 1e-4
"""Of accuracy. A rule that is best when it does nothing would else be followed for ever."""
_MAX_JOINT = 3
"""With more settings, they are moved only one at a time: diagonal moves would be too many."""


@dataclass(frozen=True, eq=False)
class Unlabelled:
    """A batch, with what the rules share."""

    scores: Array
    products: Array
    near: Array
    features: Array
    """Of length 1, like `anchors`, the sources' class means."""
    anchors: Array

    @classmethod
    def of(cls, classifier: Classifier, features: Array) -> "Unlabelled":
        logits = classifier.relative_logits(features)
        points = Space.of(features, classifier.widths)(features)
        products, (known, labels) = points @ points.T, classifier.anchors
        anchors = unit(np.eye(classifier.classes, dtype=np.float32)[labels].T @ known)
        near = neighbours(cosines_of(products), 3)
        return cls(np.float32(logits / lead_of(logits)), products, near, unit(features), anchors)


def centring(images: Unlabelled, strength: float) -> Array:
    return images.scores - strength * images.scores.mean(axis=0)


def information(images: Unlabelled, sharpness: float, diversity: float, rate: float) -> Array:
    """Descends on the head's weights, towards confident answers and an even use of the classes."""
    logits = sharpness * images.scores
    for _ in range(20):
        p = softmax(logits, axis=1)
        slopes = diversity * np.log(p.mean(axis=0) + 1e-9) - np.log(p + 1e-9)
        gradient = p * (slopes - np.sum(p * slopes, axis=1, keepdims=True))
        logits = logits - rate * (images.products + 0.25) @ gradient / len(p)
    return logits


def stat_a(
    images: Unlabelled, sharpness: float, weight: float, anchor: float, laplacian: float
) -> Array:
    """StatA (Zanella et al.): diagonal Gaussians, each held to an anchor while it has few images.

    A trained head has no text embeddings, so the anchors are the sources' class means.
    """
    x, anchors, prior = images.features, images.anchors, sharpness * images.scores
    z, squares = softmax(prior, axis=1), x**2

    def scatter(means: Array, sums: Array) -> Array:
        return z.T @ squares + means * (z.sum(axis=0)[:, None] * means - 2 * sums)

    means, usual = anchors, scatter(anchors, z.T @ x).sum(axis=0) / len(x) + 1e-9
    variances = np.broadcast_to(usual, anchors.shape)
    for rounds_left in reversed(range(5)):
        distances = squares @ (1 / variances).T - 2 * x @ (means / variances).T
        distances += np.sum(means**2 / variances + np.log(variances), axis=1)
        for _ in range(5):
            z = softmax(prior - weight * distances / x.shape[1] + laplacian * images.near @ z, 1)
        if rounds_left:
            counts = np.bincount(z.argmax(axis=1), minlength=z.shape[1])[:, None]
            trust, sums = np.float32(counts / (counts + anchor)), z.T @ x
            means = unit(trust * unit(sums) + (1 - trust) * anchors)
            own = np.maximum(scatter(means, sums), 0) / (z.sum(axis=0)[:, None] + 1e-9)
            variances = trust * own + (1 - trust) * (usual + (means - anchors) ** 2)
    return z


RIVALS: dict[str, tuple[Callable[..., Array], Mapping[str, tuple[float, float]]]] = {
    "centring": (centring, {"strength": (0.4, 1.3)}),
    "information maximisation": (
        information,
        {"sharpness": (3, 1.5), "diversity": (0.7, 1.2), "rate": (8, 2)},
    ),
    "StatA": (
        stat_a,
        {"sharpness": (3, 2), "weight": (15, 2), "anchor": (4, 3), "laplacian": (1, 2)},
    ),
}
"""For each setting, where the search starts, and the ratio between neighbours on its grid."""


def tuned(name: str, accuracy: Callable[[Settings], float]) -> Settings:
    """Climbs a geometric grid that has no edge, until no neighbouring point is better."""
    grid = RIVALS[name][1]

    def at(powers: Array) -> Settings:
        steps = zip(grid.items(), powers.tolist(), strict=True)
        return tuple((key, round(start * ratio**n, 4)) for (key, (start, ratio)), n in steps)

    moves = np.array(list(itertools.product((0, 1, -1), repeat=len(grid))))[1:]
    if len(grid) > _MAX_JOINT:
        moves = moves[np.abs(moves).sum(axis=1) == 1]
    best, has_moved = np.zeros(len(grid)), True
    while has_moved:
        has_moved = False
        for move in moves:
            while accuracy(at(best + move)) > accuracy(at(best)) + _MIN_GAIN:
                best, has_moved = best + move, True
    return at(best)
