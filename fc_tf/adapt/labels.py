"""The labels that a user gives `adapt`: in class folders, in to_label.csv or in memory."""

import difflib
import logging
import os
import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fc_tf.data.classes import name_key
from fc_tf.data.config import ReadingConfig
from fc_tf.data.dataset import read
from fc_tf.data.images.decoder import ImageInput
from fc_tf.data.readers.arrays import list_images, list_names
from fc_tf.data.readers.locator import Locator
from fc_tf.data.readers.tables import read_table
from fc_tf.model.card import Label
from fc_tf.model.model import REPORT_FORMAT
from fc_tf.model.storage import is_model
from fc_tf.utils.errors import UserError
from fc_tf.utils.files import local_path, reading_json
from fc_tf.utils.outputs import TO_LABEL
from fc_tf.utils.settings import declared
from fc_tf.utils.text import counted, some

log = logging.getLogger(__name__)

_WHOLE_NUMBER = re.compile(r"(-?\d{1,18})([.,]0+)?")
_REVIEWED = name_key("chosen_by")
"""The review page fills in this column, and has had each new class confirmed."""
_SKIPS = {
    *("na", "nan", "null", "notapplicable", "skip", "skipped", "ignore", "tbd", "todo"),
    *("notsure", "unsure", "uncertain", "unclear", "unknown", "noidea", "idk", "dontknow"),
    *("donotknow", "idontknow", "canttell", "cannottell"),
}


class Given(NamedTuple):
    image: ImageInput
    label: Label | None
    """None if the image was skipped."""
    where: str
    """For a message about it."""
    digest: str = ""
    """That of the image that was asked about, where a sheet's model records it."""
    is_blank: bool = False
    """Whether its row in a sheet was left empty."""
    is_confirmed: bool = False
    """Whether the label is a class, even if it resembles another."""


class Source(NamedTuple):
    """The images to adapt to, and the folder that to_label.csv's paths start from."""

    images: list[ImageInput]
    root: Path

    @classmethod
    def of(cls, images: Any) -> "Source":
        path = local_path(images, "images") if isinstance(images, str | os.PathLike) else None
        listed = list_images(images)
        if path and path.is_dir():
            return cls(listed, Path(os.path.abspath(path)))
        folders = [os.path.dirname(path) for path in _files(listed)]
        return cls(listed, Path(os.path.commonpath(folders) if folders else ""))

    def name(self, image: ImageInput) -> str | None:
        """An image in memory has none."""
        return os.path.relpath(image, self.root) if isinstance(image, Path) else None


def read_labels(
    labelled: Any,
    source: Source,
    classes: Sequence[Label],
    new_classes: Collection[Label] = (),
    blanks: bool = False,
) -> list[Given]:
    """With `blanks`, a sheet's rows that have no label are given too."""
    if labelled is None:
        return []
    if isinstance(labelled, str | os.PathLike):
        given = _from_path(local_path(labelled, "labelled"), source, blanks)
    elif isinstance(labelled, tuple | list) and len(labelled) == 2:
        listed = list_images(labelled[0], "labelled[0]")
        names = list_names(labelled[1], len(listed), "labelled[1]")
        pairs = enumerate(zip(listed, names, strict=True))
        given = [Given(*pair, f"labelled[0][{index}]") for index, pair in pairs]
    else:
        raise UserError(f"`labelled` must be (images, labels), class folders or a {TO_LABEL}")
    return spelled(given, classes, new_classes)


def spelled(
    given: Sequence[Given], classes: Sequence[Label], new_classes: Collection[Label] = ()
) -> list[Given]:
    """Each label is spelled as its class is. One that names none is new, unless it nearly does."""
    known, where = list(classes), {one.label: one.where for one in reversed(given)}
    confirmed = set(map(_key, new_classes))
    confirmed |= {_key(str(one.label)) for one in given if one.is_confirmed}
    spelling: dict[Label | None, Label | None] = {}
    # The commoner of two new spellings is the class, and the other one is questioned.
    for label, _ in Counter(one.label for one in given if one.label is not None).most_common():
        found, is_confirmed = _class_of(label, known), _key(label) in confirmed
        if found is None and (is_confirmed or not _means_skip(label)):
            known.append(found := _new_class(label, known, is_confirmed, where[label]))
        spelling[label] = found
    return [one._replace(label=spelling.get(one.label)) for one in given]


def _files(images: Sequence[ImageInput]) -> list[str]:
    return [os.path.abspath(image) for image in images if isinstance(image, Path)]


def _from_path(path: Path, source: Source, blanks: bool) -> list[Given]:
    if path.is_dir():
        try:
            dataset = read(images=path)
        except UserError as error:
            if error.param not in declared(ReadingConfig):
                raise
            wanted = "make it <class>/<image>, or give a CSV of path,label"
            raise UserError(f"`labelled={path}` can be read in several ways; {wanted}") from None
        for warning in dataset.warnings:
            log.warning("%s", warning)
        return [Given(Path(str(row.image)), row.label, str(row.image)) for row in dataset]
    if not path.is_file():
        raise UserError(f"`labelled={path}` does not exist")
    given = _from_sheet(path, source, blanks)
    if all(one.is_blank for one in given):
        log.warning("%s has no labels; fill in its column `label`, and save it", path)
    return given


def _from_sheet(file: Path, source: Source, blanks: bool) -> list[Given]:
    """A path starts from the images' folder. One that is not there is looked for among them."""
    locator = Locator(file, lambda: (source.root, _files(source.images)))
    table, digests = read_table(file, locator.finds), _asked_beside(file)
    columns = list(map(name_key, table.columns))
    if columns.count("path") != 1 or columns.count("label") != 1:
        raise UserError(f"{file} needs one column named path and one named label; restore them")
    given, gone = [], []
    for number, cells in table.records:
        path, label = cells[columns.index("path")], cells[columns.index("label")]
        if not (label or (blanks and path)):
            continue
        if "\0" in path:
            raise table.error(number, f"{path!r} is not a path")
        # Any sheet but a model's own may as well mean a file beside it, or in the working folder.
        digest = digests.get(os.path.normpath(path), "")
        is_reviewed = bool(dict(zip(columns, cells, strict=False)).get(_REVIEWED))
        starts = [source.root] if digest or is_reviewed else [source.root, file.parent, Path()]
        plain = {os.path.realpath(one / path): one / path for one in starts}
        found = list(filter(os.path.isfile, plain.values())) or locator.matches(path)
        if len(found) != 1 and not label:
            continue
        if is_reviewed and not found:  # People delete the junk that they come across.
            gone.append(path)
            continue
        if len(found) != 1:
            problem = "matches several images" if found else "is not there, nor in `images`"
            raise table.error(number, f"{path!r} {problem}; give its whole path")
        where = f"{file}, {table.unit} {number}"
        is_confirmed = is_reviewed and label not in ("", "skip", "?")
        given.append(Given(Path(found[0]), label or None, where, digest, not label, is_confirmed))
    if gone and not given:
        raise UserError(f"{file} names no image in `images`; give the folder that was reviewed")
    if gone:
        log.warning("%s names %s no longer there: %s", file, counted(len(gone)), some(gone))
    return given


def _asked_beside(sheet: Path) -> dict[str, str]:
    """Each path's digest, if the sheet is a model's: another folder may have the same names."""
    report = sheet.with_name("report.json")
    if sheet.name != TO_LABEL or not (is_model(sheet.parent) and report.exists()):
        return {}
    with reading_json(report, REPORT_FORMAT) as content:
        return {one["path"]: one.get("digest", "") for one in content.get("to_label", ())}


def _key(label: Label) -> str:
    """Equal for what a spreadsheet may make of one name: `007`, `'007`, `7` and `7.0`."""
    text = str(label).strip().removeprefix("'")
    number = _WHOLE_NUMBER.fullmatch(text)
    return str(int(number[1])) if number else name_key(text)


def _class_of(label: Label, classes: Sequence[Label]) -> Label | None:
    alike = [name for name in classes if _key(name) == _key(label)]
    return min(alike, key=lambda name: str(name) != str(label), default=None)


def _means_skip(label: Label) -> bool:
    """Only of marks such as `?` and `-`, or a word of `_SKIPS` however it is punctuated."""
    text = str(label).casefold()
    return not text.strip("?-\u2013\u2014._/' ") or re.sub(r"[\W_]", "", text) in _SKIPS


def _new_class(label: Label, classes: Sequence[Label], is_confirmed: bool, where: str) -> Label:
    key, refusal = _key(label), f"{where}: {label!r} is not a class"
    way_out = f"if it is a new one, add `new_classes={str(label)!r}`"
    if not is_confirmed and not any(map(str.isalnum, key)):
        raise UserError(f"{refusal}; type skip for an image that you cannot name; {way_out}")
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
