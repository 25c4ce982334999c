"""What every reader yields: domains of rows, before any image is decoded."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from fc_tf.data.images.decoder import ImageInput
from fc_tf.utils.errors import UserError
from fc_tf.utils.text import counted, some

EVERY_SPLIT = ("train", "val", "test")


class Row(NamedTuple):
    image: ImageInput
    label: str
    domain: str = ""
    """Empty where the images come from one unnamed source."""
    split: str = "train"
    group: str = ""
    """Shared by images that must stay on one side of every split; empty for one that is alone."""


@dataclass
class Domain:
    name: str
    origin: str
    """Where it comes from. A newer cache of the same origin replaces the older."""
    rows: list[Row]
    """In an order that depends on `files` alone."""
    notes: list[str] = field(default_factory=list)
    """Warnings to give when it is used."""
    layout: str = ""
    """How it was read, for the user."""
    unlabelled: list[str] = field(default_factory=list)
    """The images found with it that have no label."""
    label_files: list[Path] = field(default_factory=list)
    group_column: str = ""
    scored_whole: bool = False
    """Whether, as a target, all its splits count towards the head's accuracy."""
    trains_on_val: bool = False
    unseen: "Domain | None" = None
    """Where the domains show the same objects: others, which no source shows."""
    stream: Callable[[], Iterable[ImageInput]] | None = None
    """Gives the images where they are not files, and a row's `image` is only a name."""
    stream_files: list[str] = field(default_factory=list)
    refusal: UserError | None = None
    """Why it cannot be read. That is raised only if it is asked for."""

    @classmethod
    def of_files(cls, name: str, origin: str, rows: Iterable[Row]) -> "Domain":
        return cls(name, origin, sorted(row._replace(domain=name) for row in rows))

    @classmethod
    def refused(cls, name: str, refusal: UserError) -> "Domain":
        return cls(name, "", [], refusal=refusal)

    @property
    def is_generated(self) -> bool:
        """If so, `images` is one array, too quick to make to cache, and `origin` identifies it."""
        return self.stream is not None and not self.stream_files

    def classes(self) -> set[str]:
        """Those that it would teach as a source."""
        return {row.label for row in self.rows if row.split != "test"}

    def images(self) -> Iterable[ImageInput]:
        return self.stream() if self.stream else [row.image for row in self.rows]

    def files(self) -> list[str]:
        """Those that the images come from."""
        return self.stream_files if self.stream else [str(row.image) for row in self.rows]

    def leave_out(self, paths: Sequence[str], why: str) -> str:
        """Lists images that have no label, and gives the warning of them."""
        self.unlabelled += paths
        return f"ignored {counted(len(paths))}, as {why}: {some(sorted(paths), 3)}"


Domains = Mapping[str, Callable[[], Domain]]
"""What a reader finds: each domain's name, and how to list it if it is used."""


def ready(domains: Iterable[Domain]) -> Domains:
    """Of domains that are listed already."""
    by_name = {domain.name: domain for domain in domains}
    return {name: functools.partial(by_name.__getitem__, name) for name in by_name}
