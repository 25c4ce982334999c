"""From a label file's cell to the image file that it means."""

import functools
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from urllib.parse import unquote

from fc_tf.data.readers.names import split_in

_ADDRESS = re.compile(r".*/data/local-files/\?d=(.+)|(?:\w+://[^/]*|/data)(/[^?]+).*")
_UPLOAD_PREFIX = re.compile(r"(?:.*/)?[0-9a-f]{8}-(?=[^/]+$)")


def name_of(path: str) -> str:
    """A file's name, whatever its case and however its accents are spelled."""
    return _folded(path.replace("\\", "/").rpartition("/")[2])


def readings(cell: str) -> list[str]:
    """The paths that a cell may mean, the plainest first. Label Studio writes addresses."""
    paths = [cell.replace("\\", "/")]
    if address := _ADDRESS.fullmatch(paths[0]):
        paths.append(unquote(address[1] or address[2]))
        if prefix := _UPLOAD_PREFIX.match(paths[1]):
            paths.append(paths[1][prefix.end() :])
    return paths


def index_by_name(paths: Iterable[str]) -> dict[str, list[str]]:
    """Each path under its name, with and without the extension."""
    index = defaultdict(list)
    for path in paths:
        stem = os.path.splitext(name := name_of(path))[0]
        # Spreadsheets drop a number's leading zeros.
        for key in {name, stem, (stem.lstrip("0") or "0") if stem.isdecimal() else stem}:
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

    def matches(self, cell: str, split: str = "", domain: str = "") -> list[str]:
        """More than one if the cell is ambiguous."""
        if os.path.isfile(literal := self.literal(cell)):
            return [literal]
        found = next(filter(None, map(self._ending_alike, readings(cell))), [])
        return self._likeliest(found, cell, split, domain) if len(found) > 1 else found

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

    def _likeliest(self, found: list[str], cell: str, split: str, domain: str) -> list[str]:
        """`train.csv` means the file in `train/`, and `photo.txt` the one in `photo/`."""
        stem = _folded(self._table.stem)
        split = split or split_in(stem)
        name = readings(cell)[0].rpartition("/")[2]
        hints: list[Callable[[str], bool]] = [
            lambda path: _folded(domain) in self._folders(path),
            lambda path: any(stem.startswith(folder) for folder in self._folders(path)),
            lambda path: bool(split) and split in map(split_in, self._folders(path)),
            lambda path: os.path.basename(path).startswith(name),
        ]
        for hint in hints:
            found = list(filter(hint, found)) or found
        return found

    def _folders(self, path: str) -> list[str]:
        return _folded(path[len(str(self._nearby()[0])) :]).lstrip("/").split("/")[:-1]


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()
