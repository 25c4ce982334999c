"""Simulated shifts: a head is fitted to some domains of a labelled data set, and meets another."""

from dataclasses import dataclass, replace

import numpy as np

from fc_tf.adapt.classifier import Classifier, in_float32
from fc_tf.data.dataset import Dataset
from fc_tf.model.embed import warn_of_doubts
from fc_tf.model.exemplars import Exemplars, evenly
from fc_tf.model.head import Array, in_blocks, side_by_side
from fc_tf.model.head_fitting import HeadSettings, fit_head
from fc_tf.model.model import Model

OUT_OF_DISTRIBUTION = -1
"""The class of an image that shows none of the classifier's."""

_RIDGE, _LOGISTIC = HeadSettings("ridge", penalty=1.0), HeadSettings("logistic")
_MAX_SET_IMAGES, _MAX_SOURCE_IMAGES = 4000, 240
_MAX_CLASSES, _MAX_PAIRED_CLASSES = 40, 200
_IMAGES_A_PAIR = 3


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

    def narrowed(self) -> "FeatureSet":
        """The same inner products, from blocks that are no wider than the set has images."""
        blocks = in_blocks(self.features, self.widths)
        blocks = [np.linalg.qr(x.T).R.T if len(x) < x.shape[1] else x for x in blocks]
        features = np.ascontiguousarray(np.hstack(blocks))
        return replace(self, features=features, widths=tuple(x.shape[1] for x in blocks))

    def paired(self, classes: int, rng: np.random.Generator) -> "FeatureSet":
        """Up to so many classes, each a pair of its own. Half the features are from each image."""
        own = np.unique(self.labels)
        pairs = rng.permutation(np.dstack(np.meshgrid(own, own)).reshape(-1, 2))[:classes]
        drawn = []
        for domain in np.unique(self.domains):
            cells = {c: np.flatnonzero((self.domains == domain) & (self.labels == c)) for c in own}
            for label, pair in enumerate(pairs):
                if all(len(cells[one]) for one in pair):
                    rows = (rng.choice(cells[one], _IMAGES_A_PAIR) for one in pair)
                    drawn += [(*two, label, domain) for two in zip(*rows, strict=True)]
        first, second, labels, domains = np.transpose(drawn)
        features = self.features[first]
        features[:, ::2] = self.features[second, ::2]
        return FeatureSet(features, self.widths, labels, domains)


@dataclass(frozen=True, eq=False)
class Shift:
    classifier: Classifier
    features: Array
    """Of the new source's images."""
    labels: Array


def draw_shift(data: FeatureSet, rng: np.random.Generator) -> Shift:
    """Varies the sources, the classes, the training images, the blocks, the head and the offset."""
    most = _MAX_CLASSES
    if len(np.unique(data.labels)) >= 7 and rng.random() < 0.05:
        data = data.paired(most := int(rng.integers(_MAX_CLASSES, _MAX_PAIRED_CLASSES + 1)), rng)
    is_source, is_new = _draw_domains(data.domains, rng)
    classes = rng.permutation(np.unique(data.labels[is_source]))[:most]
    if most == _MAX_CLASSES and rng.random() < 0.45:
        classes = classes[: rng.integers(2, max(len(classes), 2) + 1)]
    position = np.full(data.labels.max() + 1, OUT_OF_DISTRIBUTION)
    position[classes] = np.arange(len(classes))
    labels = position[data.labels]

    blocks = np.arange(len(data.widths))
    if rng.random() < 0.3:
        blocks = np.sort(rng.permutation(blocks)[: rng.choice([1, 1, 2, 3])])
    views = [in_blocks(data.features, data.widths)[block] for block in blocks]
    pool = np.flatnonzero(is_source & (labels != OUT_OF_DISTRIBUTION))
    count = _MAX_SOURCE_IMAGES if rng.random() < 0.8 else len(classes) * int(rng.integers(1, 8))
    count = max(count, 2 * len(classes) * (most > _MAX_CLASSES))
    some = rng.permutation(pool)
    some = some[evenly(labels[some], data.domains[some], count)]
    known, new = (np.hstack([view[rows] for view in views]) for rows in (some, is_new))
    if rng.random() < 0.25:
        offset = data.features[is_new].mean(axis=0) - data.features[is_source].mean(axis=0)
        new += rng.uniform(-0.7, 0.7) * np.hstack(
            [in_blocks(offset, data.widths)[b] for b in blocks]
        )
    widths = tuple(view.shape[1] for view in views)
    classifier = _draw_classifier(Exemplars(known, labels[some], data.domains[some]), widths, rng)
    return Shift(classifier, new, labels[is_new])


def _draw_domains(domains: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Now and then there is no shift at all, where the critic must do no harm."""
    target, *others = rng.permutation(np.unique(domains))
    if not others or rng.random() < 0.06:
        is_source = rng.random(len(domains)) < 0.5
        return is_source, ~is_source
    sources = others if rng.random() < 0.6 else others[: rng.integers(1, len(others) + 1)]
    is_mixed = rng.random() < 0.2
    return np.isin(domains, sources), ~np.isin(domains, sources) if is_mixed else domains == target


def _draw_classifier(
    exemplars: Exemplars, widths: tuple[int, ...], rng: np.random.Generator
) -> Classifier:
    """Some read one block and keep no exemplars, as one from names does. Some are near chance."""
    classes, kind = int(exemplars.labels.max()) + 1, rng.random()
    if kind < 0.02:
        exemplars = replace(exemplars, labels=rng.permutation(exemplars.labels))
    settings = _LOGISTIC if len(widths) == 1 and rng.random() < 0.7 else _RIDGE
    views = in_blocks(exemplars.features, widths)
    heads = [fit_head(view, exemplars.labels, classes, settings) for view in views]
    if kind > 0.94:
        heads[1:] = [head.scaled(0) for head in heads[1:]]
    return Classifier(in_float32(side_by_side(heads)), widths, exemplars if kind < 0.9 else None)
