"""The labels that a user gives `adapt`: in class folders, in to_label.csv or in memory."""

import difflib
import logging
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fc_tf.data.classes import name_key
from fc_tf.data.images.decoder import ImageInput
from fc_tf.data.labelled import read_classes
from fc_tf.data.readers.arrays import list_images, list_names
from fc_tf.data.readers.locator import Locator
from fc_tf.data.readers.tables import read_table
from fc_tf.model.card import Label
from fc_tf.utils.errors import UserError
from fc_tf.utils.paths import local_path

log = logging.getLogger(__name__)

_WHOLE_NUMBER = re.compile(r"(-?\d{1,18})([.,]0+)?")


class Given(NamedTuple):
    image: ImageInput
    label: Label
    where: str
    """For a message about it."""


def read_labels(
    labelled: Any,
    images: Sequence[ImageInput],
    classes: Sequence[Label],
    new_classes: Collection[Label] = (),
) -> list[Given]:
    """Each label is spelled as its class is. One that names none is new, unless it nearly does."""
    if labelled is None:
        return []
    if isinstance(labelled, str | os.PathLike):
        given = _from_path(local_path(labelled, "labelled"), images)
    elif isinstance(labelled, tuple | list) and len(labelled) == 2:
        listed = list_images(labelled[0], "labelled[0]")
        names = list_names(labelled[1], len(listed), "labelled[1]")
        given = [Given(*pair, "labelled") for pair in zip(listed, names, strict=True)]
    else:
        raise UserError("labelled must be (images, labels), class folders or a to_label.csv")

    known, where = list(classes), {one.label: one.where for one in reversed(given)}
    confirmed, spelled = set(map(_key, new_classes)), {}
    # The commoner of two new spellings is the class, and the other one is questioned.
    for label, _ in Counter(one.label for one in given).most_common():
        if (found := _class_of(label, known)) is None:
            found = _new_class(label, known, _key(label) in confirmed, where[label])
            known.append(found)
        spelled[label] = found
    return [one._replace(label=spelled[one.label]) for one in given]


def _from_path(path: Path, images: Sequence[ImageInput]) -> list[Given]:
    if path.is_dir():
        return [Given(row.image, row.label, str(path)) for row in read_classes(str(path)).rows]
    if not path.is_file():
        raise UserError(f"`labelled={path}` does not exist")
    given = list(_from_sheet(path, [os.path.abspath(i) for i in images if isinstance(i, Path)]))
    if not given:
        log.warning("%s has no labels; fill in its column `label`, and save it", path)
    return given


def _from_sheet(file: Path, images: list[str]) -> Iterable[Given]:
    """An image that has moved since the sheet was written is looked for among `images`."""
    root = Path(os.path.commonpath(list(map(os.path.dirname, images))) if images else "")
    locator = Locator(file, lambda: (root, images))
    table = read_table(file, locator.finds)
    columns = list(map(name_key, table.columns))
    if columns.count("path") != 1 or columns.count("label") != 1:
        raise UserError(f"{file} needs one column named path and one named label; restore them")
    for number, cells in table.records:
        path, label = cells[columns.index("path")], cells[columns.index("label")]
        if not label:
            continue
        found = [path] if os.path.isfile(path) else locator.matches(path)
        if len(found) != 1:
            problem = "matches several images" if found else "is not there, nor in `images`"
            raise table.error(number, f"{path!r} {problem}; give its whole path")
        yield Given(Path(found[0]), label, f"{file}, {table.unit} {number}")


def _key(label: Label) -> str:
    """Equal for what a spreadsheet may make of one name: `007`, `'007`, `7` and `7.0`."""
    text = str(label).strip().removeprefix("'")
    number = _WHOLE_NUMBER.fullmatch(text)
    return str(int(number[1])) if number else name_key(text)


def _class_of(label: Label, classes: Sequence[Label]) -> Label | None:
    alike = [name for name in classes if _key(name) == _key(label)]
    return min(alike, key=lambda name: str(name) != str(label), default=None)


def _new_class(label: Label, classes: Sequence[Label], is_confirmed: bool, where: str) -> Label:
    key, refusal = _key(label), f"{where}: {label!r} is not a class"
    way_out = f"if it is a new one, add `new_classes={str(label)!r}`"
    if not is_confirmed and not any(map(str.isalnum, key)):
        raise UserError(f"{refusal}; leave an image that you cannot name blank; {way_out}")
    near = [name for name in classes if _is_near_miss(key, _key(name))]
    if near and not is_confirmed:
        nearest = max(near, key=lambda name: difflib.SequenceMatcher(None, key, _key(name)).ratio())
        raise UserError(f"{refusal}; did you mean {nearest!r}? Correct it, or {way_out}")
    if isinstance(classes[0], str):
        return str(label)
    if not _WHOLE_NUMBER.fullmatch(key):
        raise UserError(f"{refusal}, and the model's classes are whole numbers; give one")
    return int(key)


def _is_near_miss(first: str, second: str) -> bool:
    """A letter off, or a fifth of a long name. Names that differ in their numbers are apart."""
    if re.sub(r"\d", "", first) == re.sub(r"\d", "", second):
        return False
    matcher, longest = difflib.SequenceMatcher(None, first, second), max(len(first), len(second))
    shared = sum(block.size for block in matcher.get_matching_blocks())
    return longest > 2 and (longest - shared <= 1 or matcher.ratio() >= 0.8)
