"""From a label file's cell to the image that it means, and which files list images at all."""

import functools
import json
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from fc_tf.data.readers.names import is_masks, split_in
from fc_tf.data.readers.records import labels_in_sidecar
from fc_tf.data.readers.walk import Folder, why_unreadable

_ADDRESS = re.compile(r".*/data/local-files/\?d=(.+)|(?:\w+://[^/]*|/data)(/[^?]+).*")
_UPLOAD_PREFIX = re.compile(r"(?:.*/)?[0-9a-f]{8}-(?=[^/]+$)")
_MAX_TABLES = 100
"""A folder with more has one for each image."""
_TABLE_DEPTH = 3
_SEPARATORS = ',;:\t|"'
_PEEK_BYTES = 2**18
_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4}|\\[/\\])+")
_OWN_OUTPUTS = ("path,domain,split,label,problem", "path,label,probability")
"""The headers that `inspect` and `predict` write."""


def _name_of(path: str) -> str:
    """A file's name, whatever its case and however its accents are spelled."""
    return _folded(path.replace("\\", "/").rpartition("/")[2].strip())


def _readings(cell: str) -> list[str]:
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
        stem = os.path.splitext(name := _name_of(path))[0]
        # Spreadsheets drop a number's leading zeros.
        for key in {name, stem, (stem.lstrip("0") or "0") if stem.isdecimal() else stem}:
            index[key].append(path)
    return dict(index)


class Locator:
    """A cell is a path from the table's folder; failing that, the end of one, or an id."""

    def __init__(self, table: Path, nearby: Callable[[], tuple[Path, list[str]]]) -> None:
        """`nearby` gives a folder and the images under it. It is called only if need be."""
        self._table, self._nearby = table, functools.cache(nearby)
        self._start = str(table.parent)
        self._index = functools.cache(lambda: index_by_name(self._nearby()[1]))

    def literal(self, cell: str) -> str:
        path = os.path.join(self._start, os.path.expanduser(cell.replace("\0", "")))
        is_windows = "\\" in cell and not os.path.isfile(path)
        return self.literal(cell.replace("\\", "/")) if is_windows else os.path.abspath(path)

    def finds(self, cell: str) -> bool:
        return bool(cell and self.matches(cell))

    def matches(self, cell: str, split: str = "", domain: str = "") -> list[str]:
        """More than one if the cell is ambiguous."""
        if os.path.isfile(literal := self.literal(cell)):
            return [literal]
        found = next(filter(None, map(self._ending_alike, _readings(cell))), [])
        return self._likeliest(found, cell, split, domain) if len(found) > 1 else found

    def _ending_alike(self, cell: str) -> list[str]:
        """One path must be the whole end of the other: `cat/1.jpg` is never `dog/1.jpg`."""
        folders = [part for part in _folded(cell).split("/")[:-1] if part not in ("", ".", "..")]
        by_overlap = defaultdict(list)
        for path in self._index().get(_name_of(cell), ()):
            own = self._folders(path)
            shared = min(len(own), len(folders))
            if own[len(own) - shared :] == folders[len(folders) - shared :]:
                by_overlap[shared].append(path)
        return by_overlap[max(by_overlap)] if by_overlap else []

    def _likeliest(self, found: list[str], cell: str, split: str, domain: str) -> list[str]:
        """`train.csv` means the file in `train/`, and `photo.txt` the one in `photo/`."""
        stem = _folded(self._table.stem)
        split = split or split_in(stem)
        name = _readings(cell)[0].rpartition("/")[2]
        hints: list[Callable[[str], bool]] = [
            lambda path: _folded(domain) in self._folders(path),
            lambda path: any(stem.startswith(folder) for folder in self._folders(path)),
            lambda path: bool(split) and split in map(split_in, self._folders(path)),
            lambda path: not any(map(is_masks, self._folders(path))),
            lambda path: os.path.basename(path).startswith(name),
        ]
        for hint in hints:
            found = list(filter(hint, found)) or found
        return found

    def _folders(self, path: str) -> list[str]:
        return _folded(path[len(str(self._nearby()[0])) :]).lstrip("/").split("/")[:-1]


class Candidate(NamedTuple):
    """A text file that mentions images, or the first of the files that are about one each."""

    file: Path
    folder: Folder
    """The one whose images it may list."""
    mentioned: set[str]
    sidecars: Mapping[str, Path]
    """Each image's own file, if that is the kind."""


def find_candidates(root: Folder) -> Iterator[Candidate]:
    sidecars = _sidecars(root)
    some_of_them = islice(sidecars.values(), _MAX_TABLES)
    if first := next(filter(labels_in_sidecar, some_of_them), None):
        yield Candidate(first, root, set(sidecars), sidecars)
    for folder in root.walk():
        depth = len(folder.path.parts) - len(root.path.parts)
        if 0 < len(folder.tables) <= _MAX_TABLES and depth <= _TABLE_DEPTH:
            home = _home(folder, root)
            index = index_by_name(home.all_images())
            for file in folder.tables:
                if not is_submission(file) and (mentioned := mentioned_in(file, index)):
                    yield Candidate(file, home, mentioned, {})


def _sidecars(root: Folder) -> dict[str, Path]:
    """The text file that is named as each image is, if many images have one."""
    files = [file for file in root.all_tables() if not why_unreadable(file)]
    if 10 * len(files) < root.count or len(files) < 4:
        return {}
    index, sidecars = index_by_name(root.all_images()), {}
    for file in files:
        if images := index.get(_name_of(file.stem)):
            nearest = max(images, key=lambda path: len(set(path.split("/")) & set(file.parts)))
            sidecars[nearest] = file
    return sidecars if 2 * len(sidecars) > len(files) else {}


def is_submission(file: Path) -> bool:
    """A competition's sample of one has made-up labels."""
    return "submission" in file.name.lower()


def _home(folder: Folder, root: Folder) -> Folder:
    """The nearest folder with images: itself, or one above an `annotations` folder."""
    home = root
    for name in folder.path.relative_to(root.path).parts:
        child = next(child for child in home.children if child.name == name)
        if not child.count:
            break
        home = child
    return home


def mentioned_in(file: Path, index: Mapping[str, list[str]]) -> set[str]:
    """The images that the file begins with, if it is about several and little else."""
    if why_unreadable(file):
        return set()
    try:
        with file.open("rb") as stream:
            head = stream.read(_PEEK_BYTES)
    except OSError:
        return set()
    # A file in the wrong encoding is to be noticed here, and refused when it is read.
    text = head.replace(b"\0", b"").decode("utf-8-sig", "replace")
    if text.startswith(_OWN_OUTPUTS):
        return set()
    is_json = file.suffix == ".json" or text.lstrip().startswith(("[", "{"))
    is_markup = is_json or text.lstrip().startswith("<")
    if is_json:
        text = _ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), text)
    lines = [_names_in(line) & index.keys() for line in text.splitlines() if re.search(r"\w", line)]
    names = set().union(*lines)
    is_dense = 3 * sum(map(bool, lines)) >= len(lines) or len(names) > 10
    if len(names) > 1 and (is_dense or (is_markup and not all(map(str.isdigit, names)))):
        return {path for name in names for path in index[name]}
    return set()


def _names_in(line: str) -> set[str]:
    """A name may hold any separator but its file's own, and between quotes that one too."""
    cells = {cell.strip() for mark in _SEPARATORS for cell in line.split(mark)}
    cells |= {*line.split(), line.strip().rpartition(" ")[0], *re.findall(">([^<]+)<", line)}
    return {_name_of(path) for cell in cells if cell for path in _readings(cell)}


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()
