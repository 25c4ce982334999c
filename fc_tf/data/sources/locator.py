"""From a label file's cell to the image file that it means."""

import functools
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from urllib.parse import unquote

from fc_tf.data.sources.names import split_in

_UPLOAD = re.compile(r"/data/upload/.*/[0-9a-f]{8}-(.+)")
_LOCAL_FILES = re.compile(r".*/data/local-files/\?d=")


def name_of(path: str) -> str:
    """A file's name, whatever its case and however its accents are spelled."""
    return _folded(path.replace("\\", "/").rpartition("/")[2])


def index_by_name(paths: Iterable[str]) -> dict[str, list[str]]:
    """Each path under its name, with and without the extension."""
    index = defaultdict(list)
    for path in paths:
        for key in {name_of(path), os.path.splitext(name_of(path))[0]}:
            index[key].append(path)
    return dict(index)


class Locator:
    """A cell is a path from the table's folder; failing that, the end of one, or an id."""

    def __init__(self, table: Path, nearby: Callable[[], tuple[Path, list[str]]]) -> None:
        """`nearby` gives a folder and the images under it. It is called only if need be."""
        self._table, self._nearby = table, functools.cache(nearby)
        self._index = functools.cache(lambda: index_by_name(self._nearby()[1]))

    def literal(self, cell: str) -> str:
        path = os.path.expanduser(cell.replace("\\", "/").replace("\0", ""))
        return os.path.abspath(os.path.join(self._table.parent, path))

    def finds(self, cell: str) -> bool:
        return bool(cell and self.matches(cell))

    def matches(self, cell: str, split: str = "") -> list[str]:
        """More than one if the cell is ambiguous."""
        if os.path.isfile(literal := self.literal(cell)):
            return [literal]
        cell = cell.replace("\\", "/")
        found = self._ending_alike(cell)
        if not found and "/data/" in cell:  # Label Studio's addresses.
            cell = unquote(_LOCAL_FILES.sub("", cell))
            upload = _UPLOAD.fullmatch(cell)
            found = self._ending_alike(cell) or (self._ending_alike(upload[1]) if upload else [])
        if len(found) > 1:
            found = self._likeliest(found, cell, split)
        return found

    def _ending_alike(self, cell: str) -> list[str]:
        """One path must be the whole end of the other: `cat/1.jpg` is never `dog/1.jpg`."""
        folders = [part for part in _folded(cell).split("/")[:-1] if part not in ("", ".", "..")]
        by_overlap = defaultdict(list)
        for path in self._index().get(name_of(cell), ()):
            own = self._folders(path)
            shared = min(len(own), len(folders))
            if own[len(own) - shared :] == folders[len(folders) - shared :]:
                by_overlap[shared].append(path)
        return by_overlap[max(by_overlap)] if by_overlap else []

    def _likeliest(self, found: list[str], cell: str, split: str) -> list[str]:
        """`train.csv` means the file in `train/`, and `photo.txt` the one in `photo/`."""
        stem = _folded(self._table.stem)
        split = split or split_in(stem)
        hints: list[Callable[[str], bool]] = [
            lambda path: cell.rpartition("/")[2] in os.path.basename(path),
            lambda path: any(stem.startswith(folder) for folder in self._folders(path)),
            lambda path: bool(split) and split in map(split_in, self._folders(path)),
        ]
        for hint in hints:
            found = list(filter(hint, found)) or found
        return found

    def _folders(self, path: str) -> list[str]:
        return _folded(path[len(str(self._nearby()[0])) :]).lstrip("/").split("/")[:-1]


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()
