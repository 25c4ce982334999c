"""What the critic is shown of a batch: nothing in it depends on the backbone's width, the order of
the images or the order of the classes.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fc_tf.adapt.classifier import Classifier
from fc_tf.adapt.space import Space, in_blocks
from fc_tf.model.head import Array, LinearHead, unit

UNLABELLED = -1
CLUES, GRAPHS = 24, 7
_MAX_IMAGES, _MAX_CLASSES = 256, 32
"""It was trained on few larger counts, so it is told of none."""


class Scene(NamedTuple):
    """Arrays or tensors, for N images and C classes."""

    scores: Any
    """[N, C]: the head's logits, with a mean of 0 in each row and of 1 over the rows' greatest."""
    clues: Any
    """[N, C, CLUES]: what is known of an image and a class before any step."""
    graphs: Any
    """[GRAPHS, N, N]: ways to predict each image's class from the other images' classes."""
    labels: Any
    """[N, C]: one-hot, or all 0 where the image has no label."""
    axes: Any
    """[N, N]: the eigenvectors of the images' inner products."""
    variances: Any
    """[N]: their eigenvalues."""


@dataclass(frozen=True, eq=False)
class Batch:
    """Some images of the new source, and the way back from their scene to a head."""

    classifier: Classifier
    space: Space
    points: Array
    lead: float
    """The logits are this many times the scores."""
    scene: Scene

    @classmethod
    def of(cls, classifier: Classifier, features: Array, labels: Array) -> "Batch":
        inputs, logits = classifier.head.inputs(features), classifier.relative_logits(features)
        space = Space.of(inputs, classifier.widths)
        points, lead = space(inputs), max(float(logits.max(axis=1).mean()), 1e-9)
        scores = logits / lead
        one_hot = labels[:, None] == np.arange(classifier.classes)

        products = [block @ block.T for block in in_blocks(points, classifier.widths)]
        variances, axes = np.linalg.eigh(np.sum(products, axis=0, dtype=float))
        variances = np.maximum(variances, 0)
        graphs = _graphs(products, axes, variances)
        clues = [
            *_of_scores(scores, graphs),
            *_of_labels(one_hot, graphs),
            *_of_exemplars(classifier, space, points, scores * lead),
            np.log(min(len(scores), _MAX_IMAGES) / 64),
            np.log(min(classifier.classes, _MAX_CLASSES) / 6),
            np.log(len(products)) / 2,
        ]
        stacked = np.stack(np.broadcast_arrays(*clues), axis=-1)
        parts = scores, stacked, graphs, one_hot, axes, variances
        return cls(classifier, space, points, lead, Scene(*map(np.float32, parts)))

    def head(self, kept: float, coefficients: Array, bias: Array) -> LinearHead:
        """`kept` times the scores, plus `coefficients` on the inner products with the images."""
        old = self.classifier.head
        kernel = old.kernel - old.kernel.mean(axis=1, keepdims=True)
        relative = replace(old, kernel=kernel, bias=old.bias - old.bias.mean())
        scaled = relative.scaled(kept / self.lead)
        return self.space.added_to(scaled, self.points.T @ coefficients, bias)


def _graphs(products: list[Array], axes: Array, variances: Array) -> Array:
    cosines = _cosines(np.sum(products, axis=0))
    return np.stack(
        [
            *(_neighbours(cosines, count) for count in (1, 3, 10)),
            np.mean([_neighbours(_cosines(block), 3) for block in products], axis=0),
            *(_left_out_ridge(axes, variances, penalty) for penalty in (0.3, 3)),
            cosines * (1 - np.eye(len(cosines))) * 8 / len(cosines),
        ]
    )


def _cosines(products: Array) -> Array:
    lengths = np.sqrt(np.maximum(products.diagonal(), 1e-12))
    return products / lengths / lengths[:, None]


def _neighbours(cosines: Array, count: int) -> Array:
    """Each row averages over an image's nearest others, and over those that it is nearest to."""
    others = np.where(np.eye(len(cosines), dtype=bool), -np.inf, cosines)
    count = min(count, len(cosines) - 1)
    near = np.float32(others >= np.partition(others, -count, axis=1)[:, -count, None])
    return (near + near.T) / (near + near.T).sum(axis=1, keepdims=True)


def _left_out_ridge(axes: Array, variances: Array, penalty: float) -> Array:
    """Each row is the prediction of a ridge regression that is fitted to all the other images."""
    hat = (axes * (variances / (variances + penalty))) @ axes.T + 1 / len(axes)
    own = hat.diagonal()
    return (hat - np.diag(own)) / (1 - own[:, None])


def _margins(scores: Array) -> Array:
    """Over the best other class."""
    second, first = np.partition(scores, -2, axis=1)[:, -2:].T[:, :, None]
    return scores - np.where(scores == first, second, first)


def _of_scores(scores: Array, graphs: Array) -> list[Array]:
    mean, spread = scores.mean(axis=0), scores.std(axis=0) + 1e-3
    centred = scores - mean
    standard = centred / spread / 2
    return [
        *(scores, centred, standard, spread, spread.mean()),
        *map(_margins, (scores, centred, standard)),
        *(graphs[[2, 4]] @ scores),
    ]


def _of_labels(one_hot: Array, graphs: Array) -> list[Array]:
    counts = one_hot.sum(axis=0)
    near = graphs[[2, 4]] @ one_hot
    return [one_hot, *near, np.log1p(counts), np.log1p(counts.mean())]


def _of_exemplars(classifier: Classifier, space: Space, points: Array, logits: Array) -> list[Any]:
    exemplars = classifier.exemplars
    if exemplars is None:
        return [0] * 6
    sources = space(classifier.head.inputs(exemplars.features))
    shift = sources.mean(axis=0)
    sources = sources - shift
    cosines = unit(points) @ unit(sources).T
    nearest = np.zeros_like(logits)
    for label in np.unique(exemplars.labels):
        nearest[:, label] = np.sort(cosines[:, exemplars.labels == label])[:, -3:].mean(axis=1)
    theirs = classifier.relative_logits(exemplars.features)
    return [
        1,
        3 * nearest,
        3 * _margins(nearest),
        np.log((logits.std(axis=0) + 1e-6) / (theirs.std(axis=0) + 1e-6)).clip(-3, 1),
        np.log(np.mean(np.sum(sources**2, axis=1)) + 1e-6).clip(-2, 3),
        np.log1p(shift @ shift).clip(0, 3),
    ]
