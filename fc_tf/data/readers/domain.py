"""A domain as its source lists it, before any image is decoded."""

import functools
import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from fc_tf.data.images.decoder import ImageInput, Pixels
from fc_tf.data.images.preprocess import spread
from fc_tf.data.images.released import was_found
from fc_tf.data.readers.walk import subfolders
from fc_tf.utils.errors import UserError
from fc_tf.utils.text import counted, some

EVERY_SPLIT = ("train", "val", "test")


class Row(NamedTuple):
    image: ImageInput
    label: str
    domain: str = ""
    """Empty where the images come from one unnamed source."""
    split: str = "train"


class Example(NamedTuple):
    path: str
    label: str
    split: str = "train"


@dataclass
class Domain(ABC):
    name: str
    origin: str
    """Where it comes from. A newer cache of the same origin replaces the older."""
    notes: list[str] = field(default_factory=list, kw_only=True)
    """Warnings to give when it is read."""
    layout: str = field(default="", kw_only=True)
    """How it was read, for the user."""
    unlabelled: list[str] = field(default_factory=list, kw_only=True)
    """The images found with it that have no label."""
    label_files: list[Path] = field(default_factory=list, kw_only=True)
    scored_whole: bool = field(default=False, kw_only=True)
    """Whether, as a target, all its splits count towards the head's accuracy."""
    trains_on_val: bool = field(default=False, kw_only=True)
    unseen: "Domain | None" = field(default=None, kw_only=True)
    """Where the domains show the same objects: others, which no source shows."""

    @abstractmethod
    def classes(self) -> set[str]:
        """The classes that it would teach as a source. Quick."""

    @abstractmethod
    def examples(self) -> list[Example]:
        """In an order that depends on `files` alone."""

    @abstractmethod
    def images(self) -> Iterable[ImageInput]:
        """The image of each example."""

    @abstractmethod
    def files(self) -> Iterable[str]:
        """The files that the images come from."""

    def labels(self) -> set[str]:
        """Those of any split."""
        return self.classes()

    def rename(self, names: Mapping[str, str]) -> None:
        """Gives each label a new name."""
        raise UserError(f"the classes of {self.name} cannot be renamed; drop `class_names`")

    def training_sample(self, most: int) -> list[ImageInput]:
        pairs = zip(self.examples(), self.images(), strict=True)
        return list(itertools.islice((image for e, image in pairs if e.split == "train"), most))

    def as_released(self) -> "Domain":
        """With the images that the first release found."""
        return self

    def leave_out(self, paths: Sequence[str], why: str) -> None:
        if paths:
            self.unlabelled += paths
            self.notes.append(f"ignored {counted(len(paths))}, as {why}: {some(sorted(paths), 3)}")


@dataclass
class FileDomain(Domain):
    """One file for each image."""

    listed: list[Example]

    def __post_init__(self) -> None:
        self.listed.sort()

    def classes(self) -> set[str]:
        return {example.label for example in self.listed if example.split != "test"}

    def examples(self) -> list[Example]:
        return self.listed

    def images(self) -> Iterator[str]:
        return self.files()

    def files(self) -> Iterator[str]:
        return (example.path for example in self.listed)

    def labels(self) -> set[str]:
        return {example.label for example in self.listed}

    def rename(self, names: Mapping[str, str]) -> None:
        self.listed = [example._replace(label=names[example.label]) for example in self.listed]

    def training_sample(self, most: int) -> list[ImageInput]:
        return spread([example.path for example in self.listed if example.split == "train"], most)

    def as_released(self) -> "FileDomain":
        return replace(
            self, listed=[e for e in self.listed if not os.path.exists(e.path) or was_found(e.path)]
        )


@dataclass
class GeneratedDomain(Domain):
    """Quicker to make than to read, so never cached. Its origin identifies its content."""

    @abstractmethod
    def generate(self) -> Pixels:
        """uint8 [N, height, width, channels]"""

    def images(self) -> Pixels:
        return self.generate()

    def files(self) -> list[str]:
        return []

    def training_sample(self, most: int) -> list[ImageInput]:
        return []  # It is 8-bit, so there is nothing to learn from one.


Domains = Mapping[str, Callable[[], Domain]]
"""What a source finds: each domain's name, and how to list it if it is used."""
FileDomains = dict[str, Callable[[], FileDomain]]


def ready(domains: Iterable[FileDomain]) -> FileDomains:
    """Of domains that are listed already."""
    by_name = {domain.name: domain for domain in domains}
    return {name: functools.partial(by_name.__getitem__, name) for name in by_name}


def locate(data_dir: str, fits: Callable[[Path], bool]) -> Path | None:
    """The folder that fits, at most two levels down: archives unpack into folders of their own."""
    level = [Path(data_dir)] if data_dir and Path(data_dir).is_dir() else []
    for _ in range(2):
        if any(map(fits, level)):
            break
        level = [child for folder in level for child in subfolders(folder)]
    return next(filter(fits, level), None)


def missing(what: str, data_dir: str, obtain: str, layout: str) -> UserError:
    problem = f"{what} was not found in {data_dir}" if data_dir else f"{what} needs `data_dir`"
    return UserError(f"{problem}; get it from {obtain}, and unpack it as {layout}")
