"""Which of the text files under a folder are about its images."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from fc_tf.data.readers.locator import Locator, index_by_name, name_of, readings
from fc_tf.data.readers.walk import BINARY_TABLE_SUFFIXES, Folder

_MAX_TABLES = 100
"""A folder with more has one for each image: captions or boxes."""
_TABLE_DEPTH = 3
_SEPARATORS = ',;\t|"'
_PEEK_BYTES = 2**18
_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4}|\\[/\\])+")
_OWN_OUTPUTS = ("path,domain,split,label,problem", "path,label,probability")
"""The headers that `inspect` and `predict` write."""


class Candidate(NamedTuple):
    """A text file that mentions images."""

    file: Path
    folder: Folder
    """The one whose images it may list."""
    mentioned: set[str]

    def locator(self) -> Locator:
        return Locator(self.file, lambda: (self.folder.path, self.folder.all_images()))


def find_candidates(root: Folder) -> Iterator[Candidate]:
    for folder in _with_tables(root):
        home = _home(folder, root)
        index = index_by_name(home.all_images())
        for file in folder.tables:
            if not _is_submission(file) and (mentioned := mentioned_in(file, index)):
                yield Candidate(file, home, mentioned)


def unread_tables(root: Folder, candidates: Sequence[Candidate]) -> str:
    """Why a file that looks meant to hold the labels does not, if there is one."""
    files = {file for folder in _with_tables(root) for file in folder.tables}
    for file in sorted(files - {candidate.file for candidate in candidates}):
        if file.suffix.lower() in BINARY_TABLE_SUFFIXES:
            return f"{file} cannot be read; if it holds the labels, save it as CSV"
        if file.suffix.lower() != ".txt" and not _is_submission(file):
            return f"{file} names too few of the images; if it holds the labels, correct its paths"
    return ""


def _is_submission(file: Path) -> bool:
    """A competition's sample of one has made-up labels."""
    return "submission" in file.name.lower()


def _with_tables(root: Folder) -> Iterator[Folder]:
    for folder in root.walk():
        depth = len(folder.path.parts) - len(root.path.parts)
        if 0 < len(folder.tables) <= _MAX_TABLES and depth <= _TABLE_DEPTH:
            yield folder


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
    if file.suffix.lower() in BINARY_TABLE_SUFFIXES:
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
    is_json = text.lstrip().startswith(("[", "{"))
    if is_json:
        text = _ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), text)
    lines = [_names_in(line) & index.keys() for line in text.splitlines() if re.search(r"\w", line)]
    names = set().union(*lines)
    is_dense = 3 * sum(map(bool, lines)) >= len(lines) or len(names) > 10
    if len(names) > 1 and (is_dense or (is_json and not all(map(str.isdigit, names)))):
        return {path for name in names for path in index[name]}
    return set()


def _names_in(line: str) -> set[str]:
    """A name may hold any separator but its file's own, and between quotes that one too."""
    cells = {cell.strip() for mark in _SEPARATORS for cell in line.split(mark)}
    cells |= {*line.split(), line.strip().rpartition(" ")[0]}
    return {name_of(path) for cell in cells if cell for path in readings(cell)}
