"""Finding the images and label files under a folder."""

import logging
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from fc_tf.data.images.formats import SUFFIXES, starts_like_image
from fc_tf.utils.errors import UserError

logger = logging.getLogger(__name__)

MAX_DEPTH = 32
BINARY_TABLE_SUFFIXES = (".xlsx", ".xls", ".ods", ".parquet", ".mat")
"""Not read, but named where they may hold the labels."""
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", *BINARY_TABLE_SUFFIXES)
_MAX_VISITS = 100
_JUNK = {"__macosx", "thumbs.db", "@eadir", "$recycle.bin", "lost+found"}


@dataclass(eq=False)
class Folder:
    path: Path
    images: list[str] = field(default_factory=list)
    """Those directly in it, known by their extension or else by their first bytes."""
    tables: list[Path] = field(default_factory=list)
    """The files directly in it that may hold labels."""
    children: list["Folder"] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """A warning for each folder in it that was not entered."""
    count: int = 0
    """Of the images at any depth."""

    @property
    def name(self) -> str:
        return os.path.basename(os.path.abspath(self.path))

    @property
    def filled(self) -> list["Folder"]:
        return [child for child in self.children if child.count]

    def walk(self) -> Iterator["Folder"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def all_images(self) -> list[str]:
        return [image for folder in self.walk() for image in folder.images]

    def all_skipped(self) -> list[str]:
        return [note for folder in self.walk() for note in folder.skipped]


def scan(root: Path) -> Folder:
    """Follows links, unless they lead back up."""
    visits: Counter[Path] = Counter()

    def enter(path: Path, real: Path, above: frozenset[Path], depth: int) -> Folder:
        visits[real] += 1
        if depth > MAX_DEPTH:
            raise UserError(f"{path} is over the limit of {MAX_DEPTH} folders deep; move it up")
        if visits[real] > _MAX_VISITS:
            raise UserError(f"over {_MAX_VISITS} chains of links lead to {real}; remove some links")
        folder, above = Folder(path), above | {real, *real.parents}
        for entry in _visible(path):
            if not _is_folder(entry):
                _add_file(folder, entry)
                continue
            child = Path(entry.path)
            target = child.resolve() if entry.is_symlink() else real / entry.name
            if target in above:
                folder.skipped.append(f"skipped the link {child}, which leads back up to {target}")
                continue
            try:
                folder.children.append(enter(child, target, above, depth + 1))
            except PermissionError as error:
                folder.skipped.append(f"skipped the folder {child}: {error.strerror}")
        folder.count = len(folder.images) + sum(child.count for child in folder.children)
        return folder

    return enter(root, root.resolve(), frozenset(), 0)


def find_images(path: Path) -> list[Path]:
    """A file itself, or the images anywhere under a folder, sorted."""
    if not path.exists():
        raise UserError(f"{path} does not exist")
    if not path.is_dir():
        return [path]
    folder = scan(path)
    for note in folder.all_skipped():
        logger.warning("%s", note)
    return sorted(map(Path, folder.all_images()))


def subfolders(folder: Path) -> list[Path]:
    return [Path(entry.path) for entry in _visible(folder) if _is_folder(entry)]


def _visible(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        visible = [e for e in entries if e.name[0] != "." and e.name.lower() not in _JUNK]
    return sorted(visible, key=lambda entry: entry.name)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    """`DirEntry.is_dir` raises for a link to itself."""
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


def _add_file(folder: Folder, entry: os.DirEntry[str]) -> None:
    name = entry.name.lower()
    if name.endswith(SUFFIXES):
        folder.images.append(entry.path)
    elif not os.path.isfile(entry):
        return
    elif name.endswith(TABLE_SUFFIXES):
        folder.tables.append(Path(entry.path))
    elif starts_like_image(entry.path):
        folder.images.append(entry.path)
