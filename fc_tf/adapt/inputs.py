"""The adaptation critic's inputs.

None depends on the backbone's width, the order of the images or the order of the classes.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fc_tf.adapt.classifier import Classifier, Space, margins
from fc_tf.model.head import Array, LinearHead, in_blocks, unit

GRAPHS = (
    "1_neighbour",
    "3_neighbours",
    "10_neighbours",
    "3_neighbours_by_block",
    "weak_ridge",
    "strong_ridge",
    "cosine",
)
"""Ways to predict each image's class from the other images' classes."""

EXEMPLAR_INPUTS = (
    "has_exemplars",
    "exemplar_similarity",
    "exemplar_margin",
    "log_spread_ratio",
    "log_exemplar_variance",
    "log_shift",
)
FIXED_INPUTS = (
    *("score", "centred_score", "standardised_score", "class_spread", "mean_spread"),
    *("score_margin", "centred_margin", "standardised_margin"),
    *("score_by_10_neighbours", "score_by_weak_ridge"),
    *("label", "label_by_10_neighbours", "label_by_weak_ridge"),
    *("log_class_labels", "log_mean_labels"),
    *EXEMPLAR_INPUTS,
    *("log_images", "log_classes", "log_blocks"),
)
"""What is known of an image and a class before any step. Constant factors keep each near 1."""

_MAX_IMAGES, _MAX_CLASSES = 256, 32
"""The critic was trained on few larger counts, so it is told of none."""


class CriticInputs(NamedTuple):
    """Arrays or tensors, for N images and C classes."""

    scores: Any
    """[N, C]: the head's logits, with a mean of 0 in each row and of 1 over the rows' greatest."""
    fixed: Any
    """[N, C, FIXED_INPUTS]"""
    graphs: Any
    """[GRAPHS, N, N]"""
    labels: Any
    """[N, C]: one-hot, or all 0 where the image has no label."""
    axes: Any
    """[N, N]: the eigenvectors of the images' inner products."""
    variances: Any
    """[N]: their eigenvalues."""

    def graph(self, name: str) -> Any:
        return self.graphs[GRAPHS.index(name)]


@dataclass(frozen=True, eq=False)
class Batch:
    """Some images of the new source, and the way back from the critic's output to a head."""

    classifier: Classifier
    space: Space
    points: Array
    lead: float
    """The logits are this many times the scores."""
    inputs: CriticInputs

    @classmethod
    def of(cls, classifier: Classifier, features: Array, labels: Array) -> "Batch":
        rows, logits = classifier.head.inputs(features), classifier.relative_logits(features)
        space = Space.of(rows, classifier.widths)
        points, lead = space(rows), max(float(logits.max(axis=1).mean()), 1e-9)
        scores = logits / lead
        one_hot = labels[:, None] == np.arange(classifier.classes)

        products = [block @ block.T for block in in_blocks(points, classifier.widths)]
        variances, axes = np.linalg.eigh(np.sum(products, axis=0, dtype=float))
        variances = np.maximum(variances, 0)
        graphs = _graphs(products, axes, variances)
        named = {
            **_of_scores(scores, graphs),
            **_of_labels(one_hot, graphs),
            **_of_exemplars(classifier, space, points, logits),
            "log_images": np.log(min(len(scores), _MAX_IMAGES) / 64),
            "log_classes": np.log(min(classifier.classes, _MAX_CLASSES) / 6),
            "log_blocks": np.log(len(products)) / 2,
        }
        fixed = np.stack(np.broadcast_arrays(*(named[name] for name in FIXED_INPUTS)), axis=-1)
        parts = scores, fixed, [graphs[name] for name in GRAPHS], one_hot, axes, variances
        inputs = CriticInputs(*(np.asarray(part, np.float32) for part in parts))
        return cls(classifier, space, points, lead, inputs)

    def head(self, kept: float, coefficients: Array, bias: Array) -> LinearHead:
        """`kept` times the scores, plus `coefficients` on the inner products with the images."""
        old = self.classifier.head
        kernel = old.kernel - old.kernel.mean(axis=1, keepdims=True)
        relative = replace(old, kernel=kernel, bias=old.bias - old.bias.mean())
        scaled = relative.scaled(kept / self.lead)
        return self.space.added_to(scaled, self.points.T @ coefficients, bias)


def _graphs(products: list[Array], axes: Array, variances: Array) -> dict[str, Array]:
    cosines = _cosines(np.sum(products, axis=0))
    return {
        "1_neighbour": _neighbours(cosines, 1),
        "3_neighbours": _neighbours(cosines, 3),
        "10_neighbours": _neighbours(cosines, 10),
        "3_neighbours_by_block": np.mean([_neighbours(_cosines(p), 3) for p in products], axis=0),
        "weak_ridge": _left_out_ridge(axes, variances, penalty=0.3),
        "strong_ridge": _left_out_ridge(axes, variances, penalty=3),
        "cosine": cosines * (1 - np.eye(len(cosines))) * 8 / len(cosines),
    }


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


def _of_scores(scores: Array, graphs: dict[str, Array]) -> dict[str, Any]:
    centred, spread = scores - scores.mean(axis=0), scores.std(axis=0) + 1e-3
    standardised = centred / spread / 2
    return {
        "score": scores,
        "centred_score": centred,
        "standardised_score": standardised,
        "class_spread": spread,
        "mean_spread": spread.mean(),
        "score_margin": margins(scores),
        "centred_margin": margins(centred),
        "standardised_margin": margins(standardised),
        "score_by_10_neighbours": graphs["10_neighbours"] @ scores,
        "score_by_weak_ridge": graphs["weak_ridge"] @ scores,
    }


def _of_labels(one_hot: Array, graphs: dict[str, Array]) -> dict[str, Any]:
    counts = one_hot.sum(axis=0)
    return {
        "label": one_hot,
        "label_by_10_neighbours": graphs["10_neighbours"] @ one_hot,
        "label_by_weak_ridge": graphs["weak_ridge"] @ one_hot,
        "log_class_labels": np.log1p(counts),
        "log_mean_labels": np.log1p(counts.mean()),
    }


def _of_exemplars(
    classifier: Classifier, space: Space, points: Array, logits: Array
) -> dict[str, Any]:
    exemplars = classifier.exemplars
    if exemplars is None:
        return dict.fromkeys(EXEMPLAR_INPUTS, 0)
    sources = space(classifier.head.inputs(exemplars.features))
    shift = sources.mean(axis=0)
    sources = sources - shift
    cosines = unit(points) @ unit(sources).T
    nearest = np.zeros_like(logits)
    for label in np.unique(exemplars.labels):
        nearest[:, label] = np.sort(cosines[:, exemplars.labels == label])[:, -3:].mean(axis=1)
    their_spread = classifier.relative_logits(exemplars.features).std(axis=0)
    return {
        "has_exemplars": 1,
        "exemplar_similarity": 3 * nearest,
        "exemplar_margin": 3 * margins(nearest),
        "log_spread_ratio": np.log((logits.std(axis=0) + 1e-6) / (their_spread + 1e-6)).clip(-3, 1),
        "log_exemplar_variance": np.log(np.mean(np.sum(sources**2, axis=1)) + 1e-6).clip(-2, 3),
        "log_shift": np.log1p(shift @ shift).clip(0, 3),
    }
