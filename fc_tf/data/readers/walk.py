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
_TEXT_SUFFIXES = (
    *(".csv", ".tsv", ".txt", ".lst", ".json", ".jsonl", ".ndjson", ".manifest"),
    *(".xml", ".yaml", ".yml"),
)
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar")
_BINARY_SUFFIXES = (
    *(".xlsx", ".xls", ".ods", ".numbers", ".parquet", ".arrow", ".feather", ".mat", ".npy"),
    *(".npz", ".pkl", ".h5", ".hdf5", ".db", ".sqlite", ".tfrecord"),
)
_MAX_VISITS = 100
_JUNK = {"__macosx", "thumbs.db", "@eadir", "$recycle.bin", "lost+found"}


@dataclass(eq=False)
class Folder:
    path: Path
    images: list[str] = field(default_factory=list)
    """Those directly in it, known by their extension or else by their first bytes."""
    tables: list[Path] = field(default_factory=list)
    """The files directly in it that may hold labels, whether or not they can be read."""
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

    def all_tables(self) -> list[Path]:
        return [file for folder in self.walk() for file in folder.tables]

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


def is_archive(file: Path) -> bool:
    return file.name.lower().endswith(_ARCHIVE_SUFFIXES)


def why_unreadable(file: Path) -> str:
    """With the fix, for a file whose name shows that it is not text. Empty for any other."""
    name = file.name.lower()
    if name.endswith(SUFFIXES):
        return f"{file} is one image; give its folder, or a label file"
    if is_archive(file):
        return f"{file} is an archive; unpack it, and give what it held"
    if name.endswith(_BINARY_SUFFIXES):
        return f"{file} cannot be read as it is; save its labels as a CSV file of path,label"
    return ""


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
    elif name.endswith(_TEXT_SUFFIXES + _ARCHIVE_SUFFIXES + _BINARY_SUFFIXES):
        folder.tables.append(Path(entry.path))
    elif starts_like_image(entry.path):
        folder.images.append(entry.path)
