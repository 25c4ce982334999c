"""The features of images whose classes a model knows: from its training, and from `adapt`."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from fc_tf import migrations
from fc_tf.data.splits import ranks_within_class
from fc_tf.model.head import Array, LinearHead
from fc_tf.utils.files import check_format, naming_damage

FORMAT = 2
MAX_EXEMPLARS = 2000
"""Of the training images. It bounds a model's size, and the time to judge unfamiliarity."""
UNLABELLED = -1


@dataclass(frozen=True, eq=False)
class Annotations:
    """All that `adapt` has been told, with a row for each image."""

    digests: Array
    """Of the images' content, so that they are known again under any name."""
    features: Array
    labels: Array
    """Positions in the model's classes, or `UNLABELLED` for an image that was skipped."""
    base: LinearHead
    """The head before any of them. Each update starts there, so a correction leaves no trace."""
    base_classes: Array
    """The position of each of its classes among the model's."""


@dataclass(frozen=True, eq=False)
class Exemplars:
    """Some training images' features. A run's model has none, and may still have annotations."""

    features: Array
    labels: Array
    """Positions in the model's classes."""
    domains: Array
    """The same number for those of one source."""
    annotations: Annotations | None = None
    learned: Array | None = None
    """The digests of all the training images, and not only of these."""
    counts: Array | None = None
    """How many of all the training images each class had."""
    adapted_to: Array | None = None
    """The features of a random sample of the images that `adapt` was last given."""
    chosen: Array | None = None
    """The digests of the images that any round of `adapt` has asked about."""

    @classmethod
    def empty(cls, width: int) -> "Exemplars":
        return cls(np.empty((0, width), np.float16), np.empty(0, int), np.empty(0, int))

    def with_source(self, features: Array, labels: Array) -> "Exemplars":
        return Exemplars(
            np.concatenate([self.features, features]),
            np.append(self.labels, labels),
            np.append(self.domains, np.full(len(labels), self.domains.max() + 1)),
        )

    def write(self, path: Path) -> None:
        arrays = _arrays(self)
        if self.annotations:
            arrays |= _arrays(self.annotations, "annotations.")
            arrays |= _arrays(self.annotations.base, "base.")
        np.savez(path, format=FORMAT, **arrays)

    @classmethod
    def read(cls, path: Path) -> "Exemplars | None":
        if not path.exists():
            return None
        with naming_damage(path), np.load(path) as file:
            check_format(path, file["format"].item(), FORMAT)
            arrays = migrations.exemplars(dict(file), path)
            if "annotations.digests" not in arrays:
                return _record(cls, arrays)
            base = _record(LinearHead, arrays, "base.")
            annotations = _record(Annotations, arrays, "annotations.", base=base)
            return _record(cls, arrays, annotations=annotations)


def reference_set(exemplars: Exemplars | None) -> Exemplars | None:
    """What new images are compared with. Annotations alone are too few to stand for the classes."""
    if exemplars is None or not len(exemplars.labels):
        return None
    if (told := exemplars.annotations) is None:
        return exemplars
    is_labelled = told.labels != UNLABELLED
    return exemplars.with_source(told.features[is_labelled], told.labels[is_labelled])


def evenly(labels: Array, domains: Array, most: int) -> Array:
    """The positions of `most` examples, or of one a class, from each class's sources in turn."""
    rng = np.random.default_rng(0)
    in_cell = ranks_within_class(labels * (domains.max() + 1) + domains, rng)
    order = np.lexsort((rng.random(len(labels)), in_cell, labels))
    in_class = np.empty_like(order)
    in_class[order] = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    count = max(most, len(np.unique(labels)))
    return np.sort(np.argsort(in_class, kind="stable")[:count])


def _arrays(record: Any, prefix: str = "") -> dict[str, Any]:
    values = {prefix + field.name: getattr(record, field.name) for field in fields(record)}
    return {name: value for name, value in values.items() if isinstance(value, np.ndarray | bool)}


def _record(kind: Any, arrays: dict[str, Array], prefix: str = "", **others: Any) -> Any:
    own = {f.name: arrays[prefix + f.name] for f in fields(kind) if prefix + f.name in arrays}
    return kind(**{name: one if one.ndim else one.item() for name, one in own.items()}, **others)
