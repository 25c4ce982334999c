"""Which of a table's columns hold the image, the label, the domain, the split and the group."""

import functools
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from fc_tf.data.classes import name_key
from fc_tf.data.config import DataConfig
from fc_tf.data.images.preprocess import spread
from fc_tf.data.readers.locator import Locator
from fc_tf.data.readers.names import PATH_NAMES, SPLITS, is_group, names_splits, split_in, words_in
from fc_tf.data.readers.tables import Record, Table
from fc_tf.utils.errors import UserError, unknown
from fc_tf.utils.text import some

MISSING_VALUES = frozenset(("NA", "N/A", "#N/A", "n/a", "NaN", "nan", "NULL", "null", "?"))

_LABEL_NAMES = (
    *("labels", "labelname", "labelid", "class", "classname", "classid", "classindex", "category"),
    *("categoryname", "categoryid", "choice", "choices", "target", "diagnosis", "dx", "species"),
    *("y", "gt", "groundtruth"),
)
_DOMAIN_NAMES = (
    *("domainname", "domainid", "site", "source", "environment", "location", "hospital"),
    *("center", "centre", "camera", "scanner", "device"),
)
_SPLIT_NAMES = ("set", "subset", "dataset", "partition", "phase", "stage", "usage", "splitname")
_BOOKKEEPING = re.compile(
    "|id|index|unnamed:0|(annotator|annotation|task|license|licence)(id)?|(created|updated)at"
    "|leadtime|(image|img|file|original)?(width|height|size|url)|channels|bytes|md5|sha.*|hash"
    "|checksum|author|photographer|credit|copyright|caption|notes?|comments?|description"
)
"""Columns that are neither labels nor groups, unless a keyword says so."""
NO_CLASS = ("unlabeled", "unlabelled")
_BIT_WORDS = {"true": 1, "yes": 1, "false": 0, "no": 0, "": 0}
_MOSTLY = 0.9
_SAMPLE = 50
_FEW_ROWS = 20
_MIN_GROUPS = 5
"""Fewer ids than a cross-validation has folds are more likely kinds of something."""


class NoLabels(UserError):
    """The file lists images and no labels, as a competition's test.csv does."""


class Ambiguous(UserError):
    """A keyword must name the column."""


@dataclass(frozen=True)
class Columns:
    """Positions in a table."""

    path: int
    folder: int | None = None
    """Where the path is only a file's name, and another column has its folder."""
    domain: int | None = None
    split: int | None = None
    is_manifest: bool = False
    """Whether they are our own. Such a file says all there is to say of its images."""
    labels: tuple[int, ...] = ()
    """One column of names, or a column of 0 and 1 for each class."""
    is_guess: bool = False
    """Whether the label's column was taken only because it is the one left."""
    doubt: UserError | None = None
    """Why there are no labels. The file may still give splits or groups."""

    def path_in(self, record: Record) -> str:
        name = record.cells[self.path]
        return name and os.path.join("" if self.folder is None else record.cells[self.folder], name)

    def labels_in(self, table: Table, record: Record) -> list[str]:
        number, cells = record
        if len(self.labels) == 1:
            return [cells[self.labels[0]]] if cells[self.labels[0]] else []
        if odd := [index for index in self.labels if _bit(cells[index]) is None]:
            column, cell = table.columns[odd[0]], cells[odd[0]]
            raise table.error(number, f"{cell!r} under {column!r} is neither 0 nor 1; correct it")
        names = (table.columns[index] for index in self.labels if _bit(cells[index]))
        return [name for name in names if name.lower() not in NO_CLASS]

    def split_of(self, table: Table, record: Record) -> str:
        """Empty where the row gives none. A column such as `is_valid` marks one split."""
        cell = "" if self.split is None else record.cells[self.split]
        if self.split is not None and (marked := split_in(table.columns[self.split])):
            other = "test" if marked == "train" else "train"
            return split_in(cell) or (marked if _bit(cell) else other)
        if cell and not split_in(cell):
            raise table.error(record.number, str(unknown("split", cell, ("train", "val", "test"))))
        return split_in(cell)

    def unused(self, table: Table) -> list[str]:
        used = {self.path, self.folder, self.domain, self.split, *self.labels}
        names = (name for index, name in enumerate(table.columns) if index not in used)
        return [n for n in names if table.has_header and not _BOOKKEEPING.fullmatch(name_key(n))]

    def describe(self, table: Table) -> str:
        label = table.name_of(self.labels[0]) if len(self.labels) == 1 else "one column a class"
        others = {"folders": self.folder, "domains": self.domain, "splits": self.split}
        told = [f"{role} from {table.name_of(i)}" for role, i in others.items() if i is not None]
        return ", ".join([f"images from {table.name_of(self.path)}", f"labels from {label}", *told])


def find_columns(table: Table, config: DataConfig, locator: Locator, guess_domain: bool) -> Columns:
    """Without `guess_domain`, only a column named so, or by the keyword, is the domain."""
    keys = [name_key(column) for column in table.columns]
    if twice := [name for name in ("path", "label", "domain", "split") if keys.count(name) > 1]:
        raise UserError(f"{table.file} has two {twice[0]} columns; remove one")
    if not table.records:
        raise UserError(f"{table.file} lists no images; add a row for each under the header")
    path = _named(table, "path", config.path_column)
    if path is None:
        path = _path(table, locator)
    is_manifest = {"path", "label", "domain"} <= set(keys)
    columns = Columns(path, _folder(table, path, locator), is_manifest=is_manifest)
    label_keys = (name_key(config.label_column or "label"), *_LABEL_NAMES)
    others = [i for i, key in enumerate(keys) if i != path and key not in label_keys]
    split = _named(table, "split", "")
    if split is None:
        split = next((index for index in others if _is_split(table, index)), None)
    columns = replace(columns, split=split)
    try:
        if config.domain_column != "none":
            domain = _named(table, "domain", config.domain_column)
            if domain is None and guess_domain:
                domain = _domain(table, [index for index in others if index != split])
            columns = replace(columns, domain=domain)
        if (label := _named(table, "label", config.label_column)) is not None:
            return replace(columns, labels=(label,))
        free = [
            index
            for index, key in enumerate(keys)
            if index not in (path, split, columns.domain)
            and key not in ("domain", name_key(config.group_column))
            and not _BOOKKEEPING.fullmatch(key)
        ]
        labels, is_guess = _labels(table, free)
        return replace(columns, labels=labels, is_guess=is_guess)
    except UserError as error:
        return replace(columns, doubt=error)


def find_group(table: Table, columns: Columns, labels: Sequence[str], keyword: str) -> int | None:
    """The column that `keyword` names or else, of those that look like groups', the coarsest.

    `labels` has each record's final label, which may come from a folder or from another file.
    """
    keys = [name_key(column) for column in table.columns]
    if keyword:
        return keys.index(name_key(keyword)) if name_key(keyword) in keys else None
    counts = {}
    for index, key in enumerate(keys):
        is_taken = index in (columns.path, columns.domain, columns.split) or key in _LABEL_NAMES
        if not is_taken and not _BOOKKEEPING.fullmatch(key):
            groups = list(map(as_group, table.column(index)))
            pairs = [pair for pair in zip(groups, labels, strict=True) if all(pair)]
            if _are_groups(table.columns[index], pairs):
                counts[index] = len(set(groups)) + groups.count("")
    return min(counts, key=lambda index: (not is_group(keys[index]), counts[index]), default=None)


def as_group(cell: str) -> str:
    return "" if cell in MISSING_VALUES or cell.lower() in ("-1", "unknown") else cell


def _are_groups(name: str, pairs: Sequence[tuple[str, str]]) -> bool:
    """Judged from each image's value and label: by name, or as ids that repeat within labels."""
    values, classes = {value for value, _ in pairs}, {label for _, label in pairs}
    distinct = len(set(pairs))
    if len(values) < 2 or distinct == len(classes):  # It says no more than the label does.
        return False
    if is_group(name):
        return True
    repeats = len(pairs) - len(values)
    if len(values) < _MIN_GROUPS or repeats < (1 - _MOSTLY) * len(pairs):
        return False
    if words_in(name)[-1:] in (["id"], ["uid"], ["uuid"]):
        return True
    # With few repeats, any column may keep within the labels by chance.
    are_ids = all(re.search(r"\d", value) for value in values)
    return are_ids and distinct == len(values) >= 2 * len(classes) > 2 and repeats >= _MIN_GROUPS


def _named(table: Table, role: str, keyword: str) -> int | None:
    """The column that the role's keyword names or, with none, that bears the role's name."""
    keys = [name_key(column) for column in table.columns]
    if name_key(keyword or role) in keys:
        return keys.index(name_key(keyword or role))
    if keyword:
        raise UserError(f"{table.file}: {unknown(f'`{role}_column`', keyword, table.columns)}")
    return None


def _path(table: Table, locator: Locator) -> int:
    sample = spread(table.records, _SAMPLE)
    hits = [sum(locator.finds(r.cells[i]) for r in sample) for i in range(len(table.columns))]
    found = [index for index, count in enumerate(hits) if 2 * count >= max(hits) > 0]
    # Numbered labels are also the ids of numbered images, but they repeat.
    variety = {index: len({record.cells[index] for record in sample}) for index in found}
    found = [index for index in found if 2 * variety[index] > max(variety.values())]
    keys = {name_key(table.columns[index]): index for index in found or range(len(hits))}
    if named := [keys[name] for name in PATH_NAMES if name in keys]:
        return named[0]
    if len(found) == 1 or (found and not table.has_header):
        # Without a header, a row's own number may pass for an id too.
        return min(found, key=lambda index: _is_numeric(table, index))
    raise _ambiguous(table, "image", "`path_column`", found)


def _folder(table: Table, path: int, locator: Locator) -> int | None:
    """The column, if any, with which more of the rows lead to an image of their own."""
    sample = spread(table.records, _SAMPLE)

    def images_found(folder: int | None) -> int:
        matches = (locator.matches(Columns(path, folder).path_in(record)) for record in sample)
        return len({found[0] for found in matches if len(found) == 1})

    if images_found(None) == len(sample):
        return None
    return max([None, *(i for i in range(len(table.columns)) if i != path)], key=images_found)


def _is_split(table: Table, index: int) -> bool:
    name, values = table.columns[index], set(table.column(index))
    if len(values) > len(SPLITS):
        return False
    if split_in(name) and words_in(name)[0] in ("is", "in", "for"):
        return set(map(_bit, values)) == {False, True}
    splits = {split_in(value) for value in values - {""}}
    is_named = name_key(name) in _SPLIT_NAMES or (not table.has_header and len(table.columns) > 2)
    return "" not in splits and len(splits) >= (1 if is_named else 2)


def _domain(table: Table, free: Iterable[int]) -> int | None:
    named = [index for index in free if name_key(table.columns[index]) in _DOMAIN_NAMES]
    # A `source` that is another address in every row is no domain.
    most = max(len(table.records) / 2, 3)
    named = [index for index in named if 0 < len(set(table.column(index)) - {""}) <= most]
    if len(named) > 1:
        raise _ambiguous(table, "domain", "`domain_column` (or none)", named)
    return named[0] if named else None


def _labels(table: Table, free: Sequence[int]) -> tuple[tuple[int, ...], bool]:
    """The columns, and whether they are a guess."""
    named = [index for index in free if name_key(table.columns[index]) in _LABEL_NAMES]
    free = [index for index in free if any(table.column(index))]
    binary = [index for index in free if _is_binary(table, index)]
    if table.has_header and len(binary) > 1 and set(named) <= set(binary):
        ones = [sum(bool(_bit(r.cells[i])) for i in binary) for r in table.records]
        is_one_hot = ones.count(1) > _MOSTLY * len(ones)
        if is_one_hot or not named:
            return tuple(binary), not is_one_hot
    choices = named or [index for index in free if not is_group(table.columns[index])]
    if len(choices) > 1 and (named or not table.has_header):
        # A name beside its number, or beside a score or the four numbers of a box.
        words = [index for index in choices if not _is_numeric(table, index)]
        whole = [index for index in choices if all(map(str.isdecimal, table.column(index)))]
        if words and (len(whole) >= 4 or _pair_off(table, words + whole)):
            choices = words
    if len(choices) > 1:
        raise _ambiguous(table, "label", "`label_column`", choices)
    values = set(table.column(choices[0])) if choices else set()
    is_partition = names_splits(table.file.stem) and split_in(table.file.stem) in ("", "val")
    if not values or (is_partition and not named and values <= {"0", "1", "2"}):
        raise NoLabels(
            f"{table.file} has no labels; add a column of them, or name one of "
            f"{some(table.columns, 20)} with `label_column`"
        )
    if (
        not named
        and len(values) == len(table.records) > _FEW_ROWS
        and _is_numeric(table, choices[0])
    ):
        raise NoLabels(f"{table.file} only numbers its images; add a column of labels")
    # Captions and scores differ in every row. So do the labels of one example a class.
    if not named and len(values) > max(_MOSTLY * len(table.records), _FEW_ROWS):
        raise _ambiguous(table, "label", "`label_column`", choices)
    return (choices[0],), not named and table.has_header


@functools.lru_cache(256)
def _bit(cell: str) -> bool | None:
    """None unless the cell says 0 or 1."""
    try:
        value = float(_BIT_WORDS.get(cell.lower(), cell.replace(",", ".")))
    except ValueError:
        return None
    return bool(value) if value in (0, 1) else None


def _is_binary(table: Table, index: int) -> bool:
    """Whether it marks a class. One with a mistyped cell still does, so that the cell is named."""
    bits = Counter(map(_bit, table.column(index)))
    return not bits[None] or (bits[True] > 0 and bits[None] <= (1 - _MOSTLY) * bits.total())


def _pair_off(table: Table, indices: Sequence[int]) -> bool:
    together = {tuple(record.cells[index] for index in indices) for record in table.records}
    return all(len(set(table.column(index))) == len(together) for index in indices)


def _is_numeric(table: Table, index: int) -> bool:
    return all(re.fullmatch(r"[-+\d.e]*", value) for value in set(table.column(index)))


def _ambiguous(table: Table, role: str, keyword: str, candidates: Sequence[int]) -> UserError:
    """Columns with no names are shown by their first cells."""
    names = [
        repr(table.columns[i]) if table.has_header else f"{i + 1} ({table.records[0].cells[i]})"
        for i in (candidates if candidates and table.has_header else range(len(table.columns)))
    ]
    return Ambiguous(
        f"{table.file}: cannot tell which column is the {role}, of {some(names, 20)}; "
        f"name it with {keyword}"
    )
