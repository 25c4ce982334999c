"""Which of a table's columns hold the image, the label, the domain and the split."""

import functools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from fc_tf.data.classes import name_key
from fc_tf.data.config import DataConfig
from fc_tf.data.images.preprocess import spread
from fc_tf.data.readers.names import PATH_NAMES, SPLITS
from fc_tf.data.readers.tables import IsImage, NoLabels, Record, Table
from fc_tf.utils.errors import UserError, unknown
from fc_tf.utils.text import some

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
_BOOKKEEPING = ("", "id", "annotator", "annotationid", "createdat", "updatedat", "leadtime")
_NO_CLASS = ("unlabeled", "unlabelled")
_BIT_WORDS = {"true": 1, "yes": 1, "false": 0, "no": 0, "": 0}
_MOSTLY = 0.9
_SAMPLE = 50
_FEW_ROWS = 20
_WHOLE = re.compile(r"\d+\.0")
"""As pandas writes a column of integers once one of them is missing."""


class Ambiguous(UserError):
    """A flag must name the column."""


@dataclass(frozen=True)
class Columns:
    """Positions in a table."""

    path: int
    labels: tuple[int, ...]
    """One column of names, or a column of 0 and 1 for each class."""
    domain: int | None
    split: int | None
    is_guess: bool
    """Whether the label's column was taken only because it is the one left."""
    is_manifest: bool
    """Whether they are our own. Such a file says all there is to say of its images."""

    def labels_in(self, table: Table, record: Record) -> list[str]:
        number, cells = record
        if len(self.labels) == 1:
            cell = cells[self.labels[0]]
            if not self.is_manifest and _WHOLE.fullmatch(cell):
                return [cell.removesuffix(".0")]
            return [cell] if cell else []
        if odd := [index for index in self.labels if _bit(cells[index]) is None]:
            column, cell = table.columns[odd[0]], cells[odd[0]]
            raise table.error(number, f"{cell!r} under {column!r} is neither 0 nor 1; correct it")
        names = (table.columns[index] for index in self.labels if _bit(cells[index]))
        return [name for name in names if name.lower() not in _NO_CLASS]

    def describe(self, table: Table) -> str:
        def named(index: int) -> str:
            return repr(table.columns[index]) if table.has_header else f"column {index + 1}"

        label = named(self.labels[0]) if len(self.labels) == 1 else "one column a class"
        others = {"domains": self.domain, "splits": self.split}
        told = [
            f"{role} from {named(index)}" for role, index in others.items() if index is not None
        ]
        return ", ".join([f"images from {named(self.path)}", f"labels from {label}", *told])


def find_columns(
    table: Table, config: DataConfig, is_image: IsImage, guess_domain: bool
) -> Columns:
    """Without `guess_domain`, only a column named so, or by the flag, is the domain."""
    keys = [name_key(column) for column in table.columns]
    if twice := [name for name in ("path", "label", "domain", "split") if keys.count(name) > 1]:
        raise UserError(f"{table.file} has two {twice[0]} columns; remove one")
    if not table.records:
        raise UserError(f"{table.file} lists no images; add a row for each under the header")
    path = _named(table, "path", config.path_column)
    if path is None:
        path = _path(table, is_image)
    label = _named(table, "label", config.label_column)
    free = [index for index in range(len(keys)) if index not in (path, label)]

    is_manifest = {"path", "label", "domain"} <= set(keys)
    split = _named(table, "split", "")
    if split is None and not is_manifest:
        split = next((index for index in free if _is_split(table, index)), None)
    domain = None
    if config.domain_column != "none":
        domain = _named(table, "domain", config.domain_column)
        if domain is None and guess_domain:
            domain = _domain(table, free)
    if label is not None:
        return Columns(path, (label,), domain, split, False, is_manifest)
    free = [
        i for i in free if i not in (split, domain) and keys[i] not in (*_BOOKKEEPING, "domain")
    ]
    labels, is_guess = _labels(table, free)
    return Columns(path, labels, domain, split, is_guess, is_manifest)


def _named(table: Table, role: str, flag: str) -> int | None:
    """The column that the role's flag names or, with no flag, that bears the role's name."""
    keys = [name_key(column) for column in table.columns]
    if name_key(flag or role) in keys:
        return keys.index(name_key(flag or role))
    if flag:
        raise UserError(f"{table.file}: {unknown(f'`{role}_column`', flag, table.columns)}")
    return None


def _path(table: Table, is_image: IsImage) -> int:
    sample = spread(table.records, _SAMPLE)
    hits = [sum(is_image(r.cells[index]) for r in sample) for index in range(len(table.columns))]
    found = [index for index, count in enumerate(hits) if 2 * count >= max(hits) > 0]
    # Numbered labels are also the ids of numbered images, but they repeat.
    variety = {index: len({record.cells[index] for record in sample}) for index in found}
    found = [index for index in found if 2 * variety[index] > max(variety.values())]
    keys = {name_key(table.columns[index]): index for index in found or range(len(hits))}
    if named := [keys[name] for name in PATH_NAMES if name in keys]:
        return named[0]
    if len(found) == 1 or (found and not table.has_header):
        return found[0]
    raise _ambiguous(table, "image", "`path_column`", found)


def _is_split(table: Table, index: int) -> bool:
    key = name_key(table.columns[index])
    may_be = key in _SPLIT_NAMES or (not table.has_header and len(table.columns) > 2)
    return may_be and all(value.lower() in SPLITS for value in _values(table, index))


def _domain(table: Table, free: Sequence[int]) -> int | None:
    named = [index for index in free if name_key(table.columns[index]) in _DOMAIN_NAMES]
    # A `source` that is another address in every row is no domain.
    named = [
        i for i in named if 0 < len(_values(table, i) - {""}) <= max(len(table.records) / 2, 3)
    ]
    if len(named) > 1:
        raise _ambiguous(table, "domain", "`domain_column` (or none)", named)
    return named[0] if named else None


def _labels(table: Table, free: Sequence[int]) -> tuple[tuple[int, ...], bool]:
    """The columns, and whether they are a guess."""
    named = [index for index in free if name_key(table.columns[index]) in _LABEL_NAMES]
    binary = [index for index in free if _is_binary(table, index)]
    if table.has_header and len(binary) > 1 and set(named) <= set(binary):
        ones = [sum(bool(_bit(r.cells[i])) for i in binary) for r in table.records]
        is_one_hot = ones.count(1) > _MOSTLY * len(ones)
        if is_one_hot or not named:
            return tuple(binary), not is_one_hot
    choices = named or free
    if len(choices) > 1 and (not table.has_header or (named and _pair_off(table, named))):
        # A name beside its number, or beside the numbers of a box.
        choices = [index for index in choices if not _is_numeric(table, index)] or choices
    if len(choices) > 1:
        raise _ambiguous(table, "label", "`label_column`", choices)
    if not choices:
        raise NoLabels(f"{table.file} has no column of labels; add one")
    # Captions and scores differ in every row. So do the labels of one example a class.
    if not named and len(_values(table, choices[0])) > max(_MOSTLY * len(table.records), _FEW_ROWS):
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
    bits = Counter(_bit(record.cells[index]) for record in table.records)
    return not bits[None] or (bits[True] > 0 and bits[None] <= (1 - _MOSTLY) * bits.total())


def _pair_off(table: Table, indices: Sequence[int]) -> bool:
    together = {tuple(record.cells[index] for index in indices) for record in table.records}
    return all(len(_values(table, index)) == len(together) for index in indices)


def _is_numeric(table: Table, index: int) -> bool:
    return all(re.fullmatch(r"[-+\d.e]*", value) for value in _values(table, index))


def _values(table: Table, index: int) -> set[str]:
    return {record.cells[index] for record in table.records}


def _ambiguous(table: Table, role: str, flag: str, candidates: Sequence[int]) -> UserError:
    names = [table.columns[index] for index in candidates] or table.columns
    return Ambiguous(
        f"{table.file}: cannot tell which column is the {role}, of {some(map(repr, names), 20)}; "
        f"name it with {flag}"
    )
