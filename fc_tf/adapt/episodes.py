"""The critic's training episodes: a head is fitted to some domains, and meets another."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fc_tf.adapt.classifier import Classifier
from fc_tf.adapt.inputs import Batch, CriticInputs
from fc_tf.data.dataset import Dataset
from fc_tf.model.embed import warn_of_doubts
from fc_tf.model.exemplars import UNLABELLED, Exemplars, evenly
from fc_tf.model.head import Array, in_blocks, side_by_side
from fc_tf.model.head_fitting import HeadSettings, fit_head
from fc_tf.model.model import Model
from fc_tf.utils.progress import progress_bar

MIXES = ("whole", "skewed", "few_classes", "16_images")
OUT_OF_DISTRIBUTION = -1
"""The class of an image that shows none of the classifier's."""

_HEADS = HeadSettings("ridge", penalty=1.0), HeadSettings("logistic", iterations=30)
_MAX_SET_IMAGES = 4000
_MAX_CLASSES, _MAX_SOURCE_IMAGES, _MAX_IMAGES, _MAX_LATER = 32, 320, 256, 64
"""In one episode, so that a step of meta-training takes a fraction of a second."""


@dataclass(frozen=True, eq=False)
class FeatureSet:
    """A labelled data set, as features."""

    features: Array
    widths: tuple[int, ...]
    labels: Array
    domains: Array

    @classmethod
    def of(cls, dataset: Dataset, model: Model) -> "FeatureSet":
        """Of an even sample of its readable images."""
        labels, domains = (
            np.unique(column, return_inverse=True)[1]
            for column in (dataset.labels, dataset.domains)
        )
        some = evenly(labels, domains, _MAX_SET_IMAGES)
        sample = dataset.take(some)
        if model.head is None:  # One that was fitted keeps the pixels that it learned from.
            model = replace(
                model, preprocess=model.preprocess.fitted_to(sample.images, sample.domains)
            )
        embedded = model.embedded(sample.images)
        warn_of_doubts(sample.images, embedded.doubts)
        kept = some[embedded.readable]
        return cls(embedded.features[embedded.readable], model.widths, labels[kept], domains[kept])


@dataclass(frozen=True, eq=False)
class Shift:
    classifier: Classifier
    features: Array
    """Of the new source's images."""
    labels: Array


@dataclass(frozen=True, eq=False)
class Task:
    """Images to adapt to, followed by later ones that only judge the result."""

    classifier: Classifier
    features: Array
    labels: Array
    given: Array
    """For each image to adapt to, its label or `UNLABELLED`."""


class Episode(NamedTuple):
    """A task as the critic is trained on it, with a row for each of its images."""

    inputs: CriticInputs
    scores: Any
    products: Any
    """With the images that are adapted to."""
    truth: Any
    """One-hot; all 0 for an image that is out of distribution, or whose label was given."""

    @classmethod
    def of(cls, task: Task) -> "Episode":
        classifier, own = task.classifier, slice(len(task.given))
        batch = Batch.of(classifier, task.features[own], task.given)
        truth = task.labels[:, None] == np.arange(classifier.classes)
        truth[own][task.given != UNLABELLED] = False
        scores = classifier.relative_logits(task.features) / batch.lead
        products = batch.space(classifier.head.inputs(task.features)) @ batch.points.T
        return cls(batch.inputs, *map(np.float32, (scores, products, truth)))


def draw_shift(data: FeatureSet, rng: np.random.Generator) -> Shift:
    """Varies the sources, the classes, the number of training images, the blocks and the head."""
    is_source, is_new = _draw_domains(data.domains, rng)
    classes = rng.permutation(np.unique(data.labels[is_source]))[:_MAX_CLASSES]
    if rng.random() < 0.5:
        classes = classes[: rng.integers(2, len(classes) + 1)]
    position = np.full(data.labels.max() + 1, OUT_OF_DISTRIBUTION)
    position[classes] = np.arange(len(classes))
    labels = position[data.labels]

    blocks = np.arange(len(data.widths))
    if rng.random() < 0.5:
        blocks = np.sort(rng.permutation(blocks)[: rng.choice([1, 1, 2, 4])])
    views = [in_blocks(data.features, data.widths)[block] for block in blocks]

    pool = np.flatnonzero(is_source & (labels != OUT_OF_DISTRIBUTION))
    most = _MAX_SOURCE_IMAGES if rng.random() < 0.8 else len(classes) * int(rng.integers(2, 10))
    some = pool[evenly(labels[pool], data.domains[pool], most)]
    settings = _HEADS[len(blocks) == 1 and rng.random() < 0.7]
    head = side_by_side([fit_head(v[some], labels[some], len(classes), settings) for v in views])
    features, widths = np.hstack(views), tuple(view.shape[1] for view in views)
    exemplars = Exemplars(features[some], labels[some], data.domains[some])
    classifier = Classifier(head, widths, exemplars if rng.random() < 0.9 else None)
    return Shift(classifier, features[is_new], labels[is_new])


def draw_mix(labels: Array, mix: str, rng: np.random.Generator) -> Array:
    """The positions, shuffled, of images with one of `MIXES` of classes."""
    classes, order = rng.permutation(np.unique(labels)), rng.permutation(len(labels))
    if mix == "skewed":
        members = [order[labels[order] == label] for label in classes]
        shares = np.geomspace(1, 0.05, len(classes))
        kept = [own[: max(round(s * len(own)), 1)] for own, s in zip(members, shares, strict=True)]
        return rng.permutation(np.concatenate(kept))
    if mix == "few_classes":
        present = classes[: rng.integers(1, max(len(classes) // 2, 1) + 1)]
        return order[np.isin(labels[order], present)]
    return order[:16] if mix == "16_images" else order


def draw_tasks(data: FeatureSet, shifts: int, seed: int) -> Iterator[Task]:
    rng = np.random.default_rng(seed)
    for _ in progress_bar(range(shifts), "simulating"):
        yield from _tasks(draw_shift(data, rng), rng)


def _tasks(shift: Shift, rng: np.random.Generator) -> Iterator[Task]:
    """One of each mix, without labels, and two with some."""
    known = np.flatnonzero(shift.labels != OUT_OF_DISTRIBUTION)
    outliers = np.flatnonzero(shift.labels == OUT_OF_DISTRIBUTION)
    for index, mix in enumerate([*MIXES, "whole", rng.choice(MIXES[:3])]):
        is_small = mix == "16_images"
        drawn = known[draw_mix(shift.labels[known], "whole" if is_small else mix, rng)]
        count = rng.integers(8, 32) if is_small else len(drawn) * rng.uniform(0.45, 1.1)
        own, later = np.split(drawn, [int(np.clip(count, 8, _MAX_IMAGES))])
        if len(own) < 8:
            continue
        if rng.random() < 0.3:
            own = np.append(own, rng.permutation(outliers)[: rng.integers(len(own) // 4 + 1)])
        asked = 0 if index < len(MIXES) else min(rng.choice([3, 10, 20, 20, 40]), len(own) // 2)
        yield _task(shift, own, later[:_MAX_LATER], asked, rng)


def _draw_domains(domains: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Now and then there is no shift at all, where the critic must do no harm."""
    target, *others = rng.permutation(np.unique(domains))
    if not others or rng.random() < 0.08:
        is_source = rng.random(len(domains)) < 0.5
        return is_source, ~is_source
    sources = others if rng.random() < 0.5 else others[: rng.integers(1, len(others) + 1)]
    is_mixed = rng.random() < 0.25
    return np.isin(domains, sources), ~np.isin(domains, sources) if is_mixed else domains == target


def _task(shift: Shift, own: Array, later: Array, asked: int, rng: np.random.Generator) -> Task:
    classifier, features = shift.classifier, shift.features[own]
    given = np.full(len(own), UNLABELLED)
    if asked:
        chosen = rng.permutation(len(own))[:asked]
        if rng.random() < 0.7:
            chosen = classifier.select_queries(features, given != UNLABELLED, asked)
        given[chosen] = shift.labels[own[chosen]]
    if (is_given := given != UNLABELLED).any():
        classifier = classifier.updated(features[is_given], given[is_given], features[~is_given])
    rows = np.append(own, later)
    return Task(classifier, shift.features[rows], shift.labels[rows], given)
