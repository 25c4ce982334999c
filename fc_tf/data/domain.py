"""A domain as its source lists it, before any image is decoded."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from fc_tf.core.errors import UserError
from fc_tf.data.images import ImageInput, Pixels, subfolders

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "crossval"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
"""What people call the splits, in lower case."""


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


Domains = Mapping[str, Callable[[], Domain]]
"""What a source finds: each domain's name, and how to list it if it is used."""


def locate(data_dir: str, fits: Callable[[Path], bool]) -> Path | None:
    """The folder that fits, at most two levels down: archives unpack into folders of their own."""
    level = [Path(data_dir)] if data_dir and Path(data_dir).is_dir() else []
    for _ in range(2):
        if any(map(fits, level)):
            break
        level = [child for folder in level for child in subfolders(folder)]
    return next(filter(fits, level), None)


def missing(what: str, data_dir: str, obtain: str, layout: str) -> UserError:
    problem = f"{what} was not found in {data_dir}" if data_dir else f"{what} needs --data_dir"
    return UserError(f"{problem}; get it from {obtain}, and unpack it as {layout}")


def some(names: Iterable[str], most: int = 5) -> str:
    """A list short enough for a message."""
    listed = list(names)
    more = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more
