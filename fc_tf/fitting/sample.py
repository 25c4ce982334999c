"""The labelled images that `fit` is given, sorted into those it learns from and those it scores."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fc_tf.data.fingerprint import Fingerprint
from fc_tf.data.images.decoder import ImageInput
from fc_tf.data.labelled import Labelled, Row, read_classes, read_domains
from fc_tf.data.readers.arrays import Images, list_images, list_names
from fc_tf.fitting.settings import FitSettings
from fc_tf.model.card import Label, TrainingDomain
from fc_tf.model.embed import Embedded
from fc_tf.model.head import Array
from fc_tf.utils.errors import UserError, unknown
from fc_tf.utils.paths import local_path

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Roles:
    training: list[Row]
    targets: dict[str, list[Row]]
    test: list[Row]
    """The sources' own test splits."""


@dataclass(frozen=True)
class Sample:
    """The readable training images, with the features that the first head is fitted to."""

    rows: list[Row]
    features: Array
    digests: Array
    thumbnails: Array
    unreadable: int
    classes: tuple[Label, ...]
    labels: Array
    sources: tuple[str, ...]
    domains: Array

    @classmethod
    def of(cls, rows: Sequence[Row], embedded: Embedded) -> "Sample":
        kept = [row for row, readable in zip(rows, embedded.readable, strict=True) if readable]
        classes, labels = numbered([row.label for row in kept])
        for lost in sorted({row.label for row in rows} - set(classes)):
            log.warning("skipped the class %r: none of its images is readable", lost)
        if len(classes) < 2:
            cause = f"only the class {classes[0]!r} has" if classes else "no class has"
            raise UserError(f"{cause} readable images; fit needs two")
        features, digests, thumbnails = embedded.readable_parts()
        if not np.isfinite(features).all():
            raise UserError("the model's features are not finite; give another `model`")
        sources, domains = numbered([row.domain for row in kept])
        unreadable = len(rows) - len(kept)
        return cls(
            kept, features, digests, thumbnails, unreadable, classes, labels, sources, domains
        )

    def images(self, positions: Array) -> list[ImageInput]:
        return [self.rows[position].image for position in positions]

    def training_domains(self) -> tuple[TrainingDomain, ...]:
        members = (np.flatnonzero(self.domains == index) for index in range(len(self.sources)))
        return tuple(
            TrainingDomain(name, fingerprint([self.rows[i] for i in own], self.digests[own]))
            for name, own in zip(self.sources, members, strict=True)
        )


def fingerprint(rows: Sequence[Row], digests: Array) -> Fingerprint:
    pairs = zip(digests.tolist(), rows, strict=True)
    return Fingerprint.of((digest, str(row.label), row.split) for digest, row in pairs)


def read_files(settings: FitSettings) -> Labelled:
    if settings.images and settings.data_dir:
        raise UserError("give `data_dir` (several sources) or `images` (one), not both")
    if settings.images:
        return read_classes(settings.images, settings.data_config)
    if not settings.data_dir and settings.dataset == "folder":
        raise UserError(
            "`images` is missing; give `data_dir=FOLDER` of <domain>/<class>/<image>, "
            "or `images=FOLDER` of <class>/<image>"
        )
    local_path(settings.data_dir, "data_dir")
    return read_domains(settings.data_config)


def read_memory(images: Images, labels: Any, domains: Any) -> Labelled:
    listed = list_images(images)
    labels = list_names(labels, len(listed), "labels")
    names = [""] * len(listed) if domains is None else list_names(domains, len(listed), "domains")
    rows = [Row(*cells) for cells in zip(listed, labels, map(str, names), strict=True)]
    return Labelled(rows, "")


def assign_roles(rows: Sequence[Row], settings: FitSettings) -> Roles:
    config, domains = settings.data_config, sorted({row.domain for row in rows})
    for flag, names in (("`target`", config.target), ("`sources`", config.sources)):
        if names and domains == [""]:
            raise UserError(f"{flag} names domains, and the images have none; give `data_dir`")
        for name in set(names) - set(domains):
            raise unknown(flag, name, domains)
    sources = set(config.sources or domains) - set(config.target)
    if not sources:
        raise UserError("`target` names every domain, which leaves no source to learn from")
    training = [row for row in rows if row.domain in sources and row.split != "test"]
    classes = {row.label for row in training}
    if len(classes) < 2:
        held = settings.images or settings.data_dir or "labels"
        found = f"only the class {classes.pop()!r}" if classes else "no training image"
        raise UserError(f"{held} has {found}; fit needs images of two classes or more")
    return Roles(
        training,
        {name: _scored([row for row in rows if row.domain == name]) for name in config.target},
        [row for row in rows if row.domain in sources and row.split == "test"],
    )


def _scored(rows: list[Row]) -> list[Row]:
    """As `train` and `evaluate` do: a target's test split, else its val, else all of it."""
    splits = ([row for row in rows if row.split == split] for split in ("test", "val"))
    return next(filter(None, splits), rows)


def numbered(names: Sequence[Any]) -> tuple[tuple[Any, ...], Array]:
    """The distinct names, sorted, and each name's position among them."""
    distinct = tuple(sorted(set(names)))
    position = {name: index for index, name in enumerate(distinct)}
    return distinct, np.array([position[name] for name in names])
