"""The critic's training episodes: batches of a shifted source, in many mixes of classes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fc_tf.adapt.classifier import Classifier
from fc_tf.adapt.inputs import Batch, CriticInputs
from fc_tf.adapt.queries import select
from fc_tf.adapt.shifts import OUT_OF_DISTRIBUTION, FeatureSet, Shift, draw_shift
from fc_tf.model.exemplars import UNLABELLED
from fc_tf.model.head import Array
from fc_tf.utils.progress import progress_bar

MIXES = ("whole", "skewed", "few_classes", "16_images")

_SIZES = np.array([8, 16, 32, 48, 64, 96, 128, 192, 256])
"""Of a batch. They are few, so that episodes of one shape can be stacked."""
_MAX_PAIRS = 5000
"""Of an image and a class in one episode, which a step's time is linear in."""
_LATER, _LATER_WEIGHT = 32, 0.25
"""How many later images judge an episode's head, and their share of the verdict."""


@dataclass(frozen=True, eq=False)
class Task:
    """Images to adapt to, followed by later ones that only judge the result."""

    classifier: Classifier
    features: Array
    labels: Array
    given: Array
    """For each image to adapt to, its label or `UNLABELLED`."""


class Episode(NamedTuple):
    """A task as the critic is trained on it, with a column for each of its images."""

    inputs: CriticInputs
    scores: Array
    products: Array
    """Those of the images that are adapted to."""
    truth: Array
    """Each image's weight, at its class. It is 0 if that is none of them, or was given."""

    @classmethod
    def of(cls, task: Task) -> "Episode":
        classifier, count = task.classifier, len(task.given)
        batch = Batch.of(classifier, task.features[:count], task.given)
        truth = np.equal.outer(range(classifier.classes), task.labels).astype(np.float32)
        own, later = truth[:, :count], truth[:, count:]
        own[:, task.given != UNLABELLED] = 0
        own /= max(own.sum(), 1)
        later *= _LATER_WEIGHT / (1 - _LATER_WEIGHT) / max(later.sum(), _LATER / 2)
        scores = classifier.relative_logits(task.features).T / batch.lead
        products = batch.points @ batch.space(classifier.head.inputs(task.features)).T
        padding = (0, 0), (0, count + _LATER - len(task.labels))
        parts = scores, products, truth / truth.sum()
        return cls(batch.inputs, *(np.pad(np.float32(part), padding) for part in parts))

    @classmethod
    def stacked(cls, alike: Sequence["Episode"]) -> "Episode":
        inputs, *others = zip(*alike, strict=True)
        return cls(CriticInputs(*map(np.stack, zip(*inputs, strict=True))), *map(np.stack, others))


def draw_mix(labels: Array, mix: str, rng: np.random.Generator) -> Array:
    """The positions, shuffled, of images with one of `MIXES` of classes, or with "one_class"."""
    classes, order = rng.permutation(np.unique(labels)), rng.permutation(len(labels))
    if mix == "skewed":
        members = [order[labels[order] == label] for label in classes]
        shares = np.geomspace(1, 0.05, len(classes))
        kept = [own[: max(round(s * len(own)), 1)] for own, s in zip(members, shares, strict=True)]
        return rng.permutation(np.concatenate(kept))
    if mix in ("few_classes", "one_class"):
        most = max(len(classes) // 2, 1) if mix == "few_classes" else 1
        return order[np.isin(labels[order], classes[: rng.integers(1, most + 1)])]
    return order[:16] if mix == "16_images" else order


def draw_tasks(data: FeatureSet, shifts: int, seed: int) -> Iterator[Task]:
    data, rng = data.narrowed(), np.random.default_rng([seed, len(data.labels), data.labels.sum()])
    for _ in progress_bar(range(shifts), "simulating"):
        yield from _tasks(draw_shift(data, rng), rng)


def _tasks(shift: Shift, rng: np.random.Generator) -> Iterator[Task]:
    """Five without labels, of which two are small; one whose mix is known; and two with labels."""
    known = np.flatnonzero(shift.labels != OUT_OF_DISTRIBUTION)
    outliers = np.flatnonzero(shift.labels == OUT_OF_DISTRIBUTION)
    plans = [
        *((mix, "plain") for mix in MIXES[:3]),
        ("whole", "small"),
        (rng.choice(["skewed", "few_classes", "one_class"]), "small"),
        (rng.choice(["whole", "whole", "skewed"]), "known mix"),
        ("whole", "labelled"),
        (rng.choice(MIXES[:3]), "labelled"),
    ]
    for mix, kind in plans if len(known) else ():
        drawn = known[draw_mix(shift.labels[known], mix, rng)]
        most = (
            rng.choice([8, 16, 16, 16, 32])
            if kind == "small"
            else rng.uniform(0.5, 1.3) * len(drawn)
        )
        most = min(max(most, _SIZES[0]), len(drawn), _MAX_PAIRS / shift.classifier.classes)
        if not len(sizes := _SIZES[most >= _SIZES]):
            continue
        own, later = np.split(drawn, [sizes[-1]])
        if rng.random() < 0.15:
            strays = rng.permutation(outliers)[: rng.integers(len(own) // 5 + 1)]
            own = np.append(strays, own[len(strays) :])
        classifier, given = shift.classifier, np.full(len(own), UNLABELLED)
        if kind == "labelled":
            classifier, given = _labelled(classifier, shift.features[own], shift.labels[own], rng)
        if kind == "known mix":
            counts = np.bincount(shift.labels[drawn], minlength=classifier.classes) + 0.1
            classifier = classifier.with_mix(shift.features[own], counts / counts.sum())
        rows = np.append(own, later[:_LATER])
        yield Task(classifier, shift.features[rows], shift.labels[rows], given)


def _labelled(
    classifier: Classifier, features: Array, labels: Array, rng: np.random.Generator
) -> tuple[Classifier, Array]:
    given = np.full(len(labels), UNLABELLED)
    count = min(rng.choice([2, 5, 10, 20, 20, 20, 40, 100]), len(labels) // 2)
    chosen = rng.permutation(len(labels))[:count]
    if rng.random() < 0.7:
        chosen = select(classifier, features, given != UNLABELLED, count)
    given[chosen] = labels[chosen]
    if (is_given := given != UNLABELLED).any():
        classifier = classifier.updated(features[is_given], given[is_given], features[~is_given])
    return classifier, given
