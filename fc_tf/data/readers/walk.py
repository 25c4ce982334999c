"""Finding the images and label files under a folder."""

import logging
import os
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from fc_tf.data.images.formats import SUFFIXES, starts_like_image
from fc_tf.utils.errors import RunFailed, UserError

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

Found = tuple[Path, Literal["image", "table", "folder", "skipped"], str]
"""A folder, and of one thing in it the kind, and the path or else the warning."""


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
    folders = {root: Folder(root)}
    for path, kind, found in _walk(root):
        folder = folders[path]
        if kind == "folder":
            folder.children.append(folders.setdefault(Path(found), Folder(Path(found))))
        elif kind == "table":
            folder.tables.append(Path(found))
        else:
            (folder.images if kind == "image" else folder.skipped).append(found)
    for folder in reversed(folders.values()):
        folder.children.sort(key=lambda child: child.path.name)
        for listed in (folder.images, folder.tables, folder.skipped):
            listed.sort()
        folder.count = len(folder.images) + sum(child.count for child in folder.children)
    return folders[root]


def find_images(path: Path) -> list[Path]:
    """A file itself, or the images anywhere under a folder, sorted."""
    return sorted(map(Path, _images(path)))


class Listing:
    """What `find_images` finds, kept in a temporary file: ten million names would fill memory."""

    def __init__(self, path: Path) -> None:
        # Names compare folder by folder, as paths do, once the separator sorts before all else.
        keys = ((one.replace("/", "\0").encode(errors="surrogatepass"),) for one in _images(path))
        self._table = sqlite3.connect("", check_same_thread=False)
        with _watching_temporary_disk():
            self._table.execute("CREATE TABLE images (key BLOB)")
            self._count = self._table.executemany("INSERT INTO images VALUES (?)", keys).rowcount

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[str]:
        with _watching_temporary_disk():
            for (key,) in self._table.execute("SELECT key FROM images ORDER BY key"):
                yield key.decode(errors="surrogatepass").replace("\0", "/")

    def close(self) -> None:
        self._table.close()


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
    with os.scandir(folder) as entries:
        return sorted(Path(one.path) for one in filter(_is_visible, entries) if _is_folder(one))


def _images(path: Path) -> Iterator[str]:
    if not path.exists():
        raise UserError(f"{path} does not exist")
    if not path.is_dir():
        yield str(path)
        return
    for _, kind, found in _walk(path):
        if kind == "image":
            yield found.removeprefix("./")
        elif kind == "skipped":
            logger.warning("%s", found)


def _walk(root: Path) -> Iterator[Found]:
    """In no order, but for a folder before what it holds. It keeps no name that it has passed."""
    visits: Counter[Path] = Counter()

    def enter(path: Path, real: Path, above: frozenset[Path], depth: int) -> Iterator[Found]:
        if depth > MAX_DEPTH:
            raise UserError(f"{path} is over the limit of {MAX_DEPTH} folders deep; move it up")
        if visits[real] > _MAX_VISITS:
            raise UserError(f"over {_MAX_VISITS} chains of links lead to {real}; remove some links")
        above |= {real, *real.parents}
        with os.scandir(path) as entries:
            if depth:
                yield path.parent, "folder", str(path)
            for entry in filter(_is_visible, entries):
                if not _is_folder(entry):
                    if kind := _kind_of_file(entry):
                        yield path, kind, entry.path
                    continue
                child, target = Path(entry.path), real / entry.name
                if entry.is_symlink():
                    target = child.resolve()
                    visits[target] += target not in above
                if target in above:
                    note = f"skipped the link {child}, which leads back up to {target}"
                    yield path, "skipped", note
                    continue
                try:
                    yield from enter(child, target, above, depth + 1)
                except PermissionError as error:
                    yield path, "skipped", f"skipped the folder {child}: {error.strerror}"

    return enter(root, root.resolve(), frozenset(), 0)


def _is_visible(entry: os.DirEntry[str]) -> bool:
    return entry.name[0] != "." and entry.name.lower() not in _JUNK


def _is_folder(entry: os.DirEntry[str]) -> bool:
    """`DirEntry.is_dir` raises for a link to itself."""
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


def _kind_of_file(entry: os.DirEntry[str]) -> Literal["image", "table"] | None:
    name = entry.name.lower()
    if name.endswith(SUFFIXES):
        return "image"
    if not os.path.isfile(entry):
        return None
    if name.endswith(_TEXT_SUFFIXES + _ARCHIVE_SUFFIXES + _BINARY_SUFFIXES):
        return "table"
    return "image" if starts_like_image(entry.path) else None


@contextmanager
def _watching_temporary_disk() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        fix = "point TMPDIR at a folder with free space"
        raise RunFailed(f"cannot keep the list of images ({error}); {fix}") from None
