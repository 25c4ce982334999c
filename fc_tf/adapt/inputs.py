"""The adaptation critic's inputs.

None depends on the backbone's width, the order of the images or the order of the classes.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fc_tf.adapt.classifier import Classifier, Space, guesses_of, lead_of, margins, relative
from fc_tf.adapt.graphs import GRAPHS, cosines_of, diffusion, graphs_of
from fc_tf.model.head import Array, LinearHead, in_blocks, unit

_SCORE_INPUTS = (
    *("score", "centred_score", "standardised_score", "class_spread", "mean_spread"),
    *("score_margin", "centred_margin", "standardised_margin", "class_skew"),
    *("score_by_10_neighbours", "score_by_weak_ridge", "score_by_diffusion"),
    *("answers_by_diffusion", "centred_answers_by_diffusion"),
    *("neighbours_agree", "class_coherence", "log_answer_share"),
)
_BLOCK_INPUTS = (
    *("block_votes", "centred_block_votes", "least_block_mean", "block_mean_spread"),
    *("mean_block_spread", "blocks_agree_on_class", "blocks_agree"),
)
_EXEMPLAR_INPUTS = (
    *("has_exemplars", "exemplar_similarity", "exemplar_margin", "uncentred_exemplar_margin"),
    *("mean_similarity", "log_spread_ratio", "log_variance_along_class", "log_lead_ratio"),
    *("log_exemplar_variance", "log_shift", "log_unexplained_shift", "share_by_means"),
    "offset_by_source",
)
_LABEL_INPUTS = (
    *("label", "label_by_10_neighbours", "label_by_weak_ridge", "log_class_labels"),
    *("log_mean_labels", "has_labels", "base_trust", "base_lift", "label_doubt"),
    *("posterior_by_cosine", "posterior_by_diffusion"),
    *("posterior_margin", "posterior_answers", "labels_alone"),
)
FIXED_INPUTS = (
    *_SCORE_INPUTS,
    *_BLOCK_INPUTS,
    *_EXEMPLAR_INPUTS,
    *_LABEL_INPUTS,
    *("log_images", "log_classes", "log_images_per_class", "log_blocks"),
    *("knows_mix", "log_known_share"),
)
"""What is known of an image and a class before any step. Constant factors keep each near 1."""

_MAX_IMAGES, _MAX_CLASSES = 256, 32
"""Larger counts are told as these."""


class CriticInputs(NamedTuple):
    """For C classes and N images. A leading axis may stack several."""

    scores: Array
    """[C, N]: the head's logits. An image's have a mean of 0, and its greatest is usually 1."""
    fixed: Array
    """[C, N, FIXED_INPUTS]"""
    graphs: Array
    """[N, N, GRAPHS]: the weight of the first image in the vote on the second."""
    labels: Array
    """[C, N]: one-hot, or all 0 where the image has no label."""
    axes: Array
    """[N, N]: the eigenvectors of the images' inner products."""
    variances: Array
    """[N]: their eigenvalues."""

    def graph(self, name: str) -> Array:
        """Each row is the vote on an image."""
        return self.graphs[..., GRAPHS.index(name)].T

    def input(self, name: str) -> Array:
        return self.fixed[..., FIXED_INPUTS.index(name)]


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
        points, lead = space(rows), lead_of(logits)
        scores = logits / lead
        count, classes = scores.shape
        one_hot = np.equal.outer(labels, range(classes)).astype(np.float32)

        products = [block @ block.T for block in in_blocks(points, classifier.widths)]
        variances, axes = np.linalg.eigh(total := np.sum(products, axis=0))
        variances = np.maximum(variances, 0)
        graphs = graphs_of(products, axes, variances)
        named = {
            **_of_scores(scores, graphs),
            **_of_blocks(classifier, rows),
            **_of_exemplars(classifier, space, points, logits),
            **_of_labels(classifier, features, one_hot, graphs, cosines_of(total)),
            "log_images": np.log(min(count, _MAX_IMAGES) / 64),
            "log_classes": np.log(min(classes, _MAX_CLASSES) / 6),
            "log_images_per_class": np.log(min(count, _MAX_IMAGES) / classes / 4) / 2,
            "log_blocks": np.log(len(products)) / 2,
            "knows_mix": classifier.mix is not None,
            "log_known_share": 0 if classifier.mix is None else np.log(classifier.mix * classes),
        }
        fixed = np.stack(np.broadcast_arrays(*(named[name] for name in FIXED_INPUTS)), axis=-1)
        stacked = np.array([graphs[name] for name in GRAPHS])
        parts = scores.T, fixed.swapaxes(0, 1), stacked.T, one_hot.T, axes, variances
        inputs = CriticInputs(*(np.ascontiguousarray(part, np.float32) for part in parts))
        return cls(classifier, space, points, lead, inputs)

    def head(self, kept: float, coefficients: Array, bias: Array) -> LinearHead:
        """`kept` times the scores, plus `coefficients` on the inner products with the images."""
        old = self.classifier.head
        scores = replace(old, kernel=relative(old.kernel), bias=relative(old.bias))
        kernel = (coefficients @ self.points).T
        return self.space.added_to(scores.scaled(kept / self.lead), kernel, bias[:, 0])


def _answers(scores: Array) -> Array:
    return (scores == scores.max(axis=-1, keepdims=True)).astype(np.float32)


def _of_scores(scores: Array, graphs: dict[str, Array]) -> dict[str, Any]:
    centred, spread = scores - scores.mean(axis=0), scores.std(axis=0) + 1e-3
    standardised, answers = centred / spread / 2, _answers(scores)
    return {
        "score": scores,
        "centred_score": centred,
        "standardised_score": standardised,
        "class_spread": spread,
        "mean_spread": spread.mean(),
        "score_margin": margins(scores),
        "centred_margin": margins(centred),
        "standardised_margin": margins(standardised),
        "class_skew": np.tanh(4 * np.mean(standardised**3, axis=0)),
        "score_by_10_neighbours": graphs["10_neighbours"] @ scores,
        "score_by_weak_ridge": graphs["weak_ridge"] @ scores,
        "score_by_diffusion": graphs["diffusion"] @ scores,
        "answers_by_diffusion": 2 * graphs["diffusion"] @ answers,
        "centred_answers_by_diffusion": 2 * graphs["diffusion"] @ _answers(centred),
        "neighbours_agree": 3 * np.mean(answers * (graphs["3_neighbours"] @ answers)) * len(spread)
        - 2,
        "class_coherence": 8 * np.mean(standardised * (graphs["3_neighbours"] @ standardised), 0)
        - 1,
        "log_answer_share": np.log((answers.sum(axis=0) + 0.5) / (answers.sum(0).mean() + 0.5)) / 2,
    }


def _of_blocks(classifier: Classifier, rows: Array) -> dict[str, Any]:
    """A changed mix of classes moves every block's scores alike, and a changed source does not."""
    head = classifier.head
    kernels = in_blocks(head.kernel.T, classifier.widths)
    blocks = in_blocks(rows - head.centre, classifier.widths)
    read = [(x, kernel) for x, kernel in zip(blocks, kernels, strict=True) if kernel.any()]
    if len(read) < 2:
        return dict.fromkeys(_BLOCK_INPUTS, 0)
    scores = np.array([relative(x @ kernel.T) for x, kernel in read])
    scores /= np.array([lead_of(one) for one in scores])[:, None, None]
    means = scores.mean(axis=1)
    centred = scores - means[:, None]
    common = centred.mean(axis=0).var(axis=0) / (centred.var(axis=1).mean(axis=0) + 1e-6)
    return {
        "block_votes": 2 * _answers(scores).mean(axis=0),
        "centred_block_votes": 2 * _answers(centred).mean(axis=0),
        "least_block_mean": 2 * means.min(axis=0),
        "block_mean_spread": 4 * means.std(axis=0),
        "mean_block_spread": 4 * means.std(axis=0).mean(),
        "blocks_agree_on_class": 4 * common - 2.5,
        "blocks_agree": 4 * common.mean() - 2.5,
    }


def _of_exemplars(
    classifier: Classifier, space: Space, points: Array, logits: Array
) -> dict[str, Any]:
    if classifier.anchors is None:
        return dict.fromkeys(_EXEMPLAR_INPUTS, 0)
    features, labels = classifier.anchors
    sources = space(classifier.head.inputs(features))
    shift = sources.mean(axis=0)
    sources -= shift
    members = np.equal.outer(range(classifier.classes), labels).astype(np.float32)
    means = members @ sources / np.maximum(members.sum(axis=1, keepdims=True), 1)
    squares = np.einsum("ij,ij->i", sources, sources) + 1e-12

    def nearest(cosines: Array) -> Array:
        best = (np.sort(cosines[:, own > 0])[:, -3:] for own in members)
        return np.stack([one.sum(axis=1) / max(one.shape[1], 1) for one in best], axis=1)

    along, lengths = points @ sources.T / np.sqrt(squares), np.linalg.norm(points, axis=1) + 1e-6
    centred = nearest(along / lengths[:, None])
    uncentred = along - sources @ shift / np.sqrt(squares)
    uncentred = nearest(uncentred / (np.linalg.norm(points - shift, axis=1)[:, None] + 1e-6))

    # The class means explain what a changed mix could do. The rest of the shift is the source's.
    overlaps = means @ means.T
    ridge = (0.03 * overlaps.diagonal().mean() + 1e-6) * np.eye(len(means), dtype=np.float32)
    mix = np.linalg.solve(overlaps + ridge, means @ -shift)
    unexplained = -shift - mix @ means
    offsets = relative(unexplained / space.scale @ classifier.head.kernel) / lead_of(logits)

    directions, theirs = unit(means).T, classifier.relative_logits(features)
    ours = points @ directions
    variance_ratio = (ours.var(axis=0) + 1e-6) / ((sources @ directions).var(axis=0) + 1e-6)
    spread_ratio = (logits.std(axis=0) + 1e-6) / (theirs.std(axis=0) + 1e-6)
    return {
        "has_exemplars": 1,
        "exemplar_similarity": 3 * centred,
        "exemplar_margin": 3 * margins(centred),
        "uncentred_exemplar_margin": 5 * margins(uncentred),
        "mean_similarity": 3 * ours / lengths[:, None],
        "log_spread_ratio": np.log(spread_ratio).clip(-3, 1),
        "log_variance_along_class": np.log(variance_ratio * squares.mean()).clip(-4, 2) / 2,
        "log_lead_ratio": np.log(lead_of(logits) / lead_of(theirs)).clip(-2, 1),
        "log_exemplar_variance": np.log(squares.mean() + 1e-6).clip(-2, 3),
        "log_shift": np.log1p(shift @ shift).clip(0, 3),
        "log_unexplained_shift": np.log(unexplained @ unexplained / squares.mean() + 0.05) / 2,
        "share_by_means": np.tanh(2 * relative(mix)),
        "offset_by_source": np.tanh(2 * offsets),
    }


def _of_labels(
    classifier: Classifier,
    features: Array,
    one_hot: Array,
    graphs: dict[str, Array],
    cosines: Array,
) -> dict[str, Any]:
    """Gaussian processes carry to the other images what labels add to the head's old answers."""
    counts, given = one_hot.sum(axis=0), np.flatnonzero(one_hot.any(axis=1))
    if not len(given):
        return dict.fromkeys(_LABEL_INPUTS, 0)
    logits = relative((classifier.base or classifier.head).logits(features))
    guesses, truth = relative(guesses_of(logits)), relative(one_hot[given])
    trust = (np.sum(guesses[given] * truth) + 0.5) / (np.sum(guesses[given] ** 2) + 1)
    prior = trust * guesses / 2

    kernels = {"cosine": cosines, "diffusion": diffusion(graphs["3_neighbours_by_block"])}
    weights = {name: _regression(kernel + 0.01, given) for name, kernel in kernels.items()}
    posteriors = {name: prior + one @ (truth - prior[given]) for name, one in weights.items()}
    return {
        "label": one_hot,
        "label_by_10_neighbours": graphs["10_neighbours"] @ one_hot,
        "label_by_weak_ridge": graphs["weak_ridge"] @ one_hot,
        "log_class_labels": np.log1p(counts),
        "log_mean_labels": np.log1p(counts.mean()),
        "has_labels": 1,
        "base_trust": trust,
        "base_lift": 2 * np.sum(_answers(logits[given]) * truth) / (len(given) + 2),
        "label_doubt": 2 - 2 * kernels["diffusion"][given].max(axis=0)[:, None],
        **{f"posterior_by_{name}": 3 * one for name, one in posteriors.items()},
        "posterior_margin": margins(2 * posteriors["cosine"] + posteriors["diffusion"]),
        "posterior_answers": 2 * graphs["3_neighbours"] @ _answers(posteriors["cosine"]),
        "labels_alone": 2 * (weights["cosine"] + weights["diffusion"]) @ truth,
    }


def _regression(kernel: Array, given: Array) -> Array:
    """The weights of the given images' values in each image's posterior mean."""
    noise = 0.15 * np.eye(len(given), dtype=np.float32)
    return np.linalg.solve(kernel[np.ix_(given, given)] + noise, kernel[given]).T
