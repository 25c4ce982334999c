"""Labelled images with their features: what a recipe learns from, and what a model is scored on."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fc_tf.data.dataset import Dataset
from fc_tf.data.fingerprint import Fingerprint
from fc_tf.data.images.copies import Copies, find_copies
from fc_tf.data.splits import merge_groups
from fc_tf.metrics.scores import Predictions
from fc_tf.model.card import Label, TrainingDomain
from fc_tf.model.embed import Embedded
from fc_tf.model.head import Array
from fc_tf.model.model import Model
from fc_tf.utils.errors import UserError

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Shifts:
    """Changed copies of some of a sample's images, with a row for each."""

    rows: Array
    """The originals' positions."""
    differences: Array
    """A copy's features, less its original's."""
    changes: Array
    """A mask of the `shifts.CHANGES` that made it."""


@dataclass(frozen=True, eq=False)
class Sample:
    """The readable rows of a dataset. Each array has an entry for each."""

    dataset: Dataset
    features: Array
    digests: Array
    thumbnails: Array
    doubts: Sequence[Sequence[str]] = ()
    """What decoding dropped or doubted."""
    unreadable: int = 0
    shifts: Shifts | None = None

    @classmethod
    def of(cls, dataset: Dataset, embedded: Embedded) -> "Sample":
        features, digests, thumbnails = embedded.readable_parts()
        if not np.isfinite(features).all():
            raise UserError("the model's features are not finite; give another `model`")
        readable = dataset.take(embedded.readable)
        doubts = embedded.doubts[embedded.readable].tolist()
        return cls(readable, features, digests, thumbnails, doubts, len(dataset) - len(readable))

    @classmethod
    def to_learn(cls, dataset: Dataset, embedded: Embedded) -> "Sample":
        sample = cls.of(dataset, embedded)
        for lost in sorted(set(dataset.classes) - set(sample.classes)):
            log.warning("skipped the class %r: none of its images is readable", lost)
        if len(sample.classes) < 2:
            cause = f"only the class {sample.classes[0]!r} has" if sample else "no class has"
            raise UserError(f"{cause} readable images; fit needs two")
        return sample

    def __len__(self) -> int:
        return len(self.dataset)

    @cached_property
    def classes(self) -> tuple[Label, ...]:
        return self.dataset.classes

    @cached_property
    def labels(self) -> Array:
        """Positions in `classes`."""
        return numbered(self.dataset.labels)

    @cached_property
    def sources(self) -> tuple[str, ...]:
        return tuple(sorted(set(self.dataset.domains)))

    @cached_property
    def domains(self) -> Array:
        """Positions in `sources`."""
        return numbered(self.dataset.domains)

    @cached_property
    def copies(self) -> Copies:
        return find_copies(self.digests, self.thumbnails)

    @cached_property
    def groups(self) -> Array:
        """Equal for images that no fold may part: those of one named group, and near copies."""
        return merge_groups(self.dataset.groups, self.copies)

    @cached_property
    def fingerprint(self) -> Fingerprint:
        return self.dataset.fingerprint(self.digests)

    @cached_property
    def names(self) -> list[str]:
        """Each image's path, or else its place among those given."""
        return [
            os.fspath(image) if isinstance(image, str | os.PathLike) else f"image {index}"
            for image, index in zip(self.dataset.images, self.dataset.index, strict=True)
        ]

    def predicted_by(self, model: Model) -> Predictions:
        """The features must be that model's."""
        probabilities_of = model.require_head().probabilities
        return Predictions.of(probabilities_of, model.classes, self.features, self.dataset.labels)

    def training_domains(self) -> tuple[TrainingDomain, ...]:
        members = (self.domains == index for index in range(len(self.sources)))
        return tuple(
            TrainingDomain(name, self.dataset.take(own).fingerprint(self.digests[own]))
            for name, own in zip(self.sources, members, strict=True)
        )


def numbered(names: Sequence[Any]) -> Array:
    """Each name's position among the distinct names, sorted."""
    return np.unique(np.array(names, object), return_inverse=True)[1]
