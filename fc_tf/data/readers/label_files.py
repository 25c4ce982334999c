"""From the rows of label files to domains. What a file does not say, the paths may."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from fc_tf.data.classes import name_key, spellings
from fc_tf.data.config import DataConfig
from fc_tf.data.readers.columns import Columns, find_columns
from fc_tf.data.readers.domain import Domain, Row
from fc_tf.data.readers.locator import Locator
from fc_tf.data.readers.names import SPLITS, are_parts, is_wrapper, split_in, without_split
from fc_tf.data.readers.tables import NoLabels, Record, Table, read_table
from fc_tf.utils.errors import UserError, unknown
from fc_tf.utils.text import some

_SEVERAL = re.compile(r'\[.*,.*\]|\{"choices".*', re.S)
_MISSING_VALUES = frozenset(("NA", "N/A", "#N/A", "n/a", "NaN", "nan", "NULL", "null"))
_MAX_FOLDER_DOMAINS = 20
"""More folders than this under one table are shards or patients, not domains."""


class Listed(NamedTuple):
    """A row. The domain and the split are empty where nothing gives them."""

    table: Table
    number: int
    path: str
    label: str
    domain: str
    split: str


@dataclass
class LabelFile:
    table: Table
    columns: Columns
    rows: list[Listed] = field(default_factory=list)
    unlabelled: list[Listed] = field(default_factory=list)


def read_label_file(
    file: Path, locator: Locator, config: DataConfig, guess_domain: bool
) -> LabelFile:
    table = read_table(file, locator.finds, config.path_column)
    return labels_in(table, locator, config, guess_domain)


def labels_in(table: Table, locator: Locator, config: DataConfig, guess_domain: bool) -> LabelFile:
    read = LabelFile(table, find_columns(table, config, locator.finds, guess_domain))
    for record in table.records:
        row = _row(table, read.columns, record, locator)
        if not row.label and read.columns.is_manifest:
            raise table.error(record.number, "no label; fill it in or remove the row")
        (read.rows if row.label else read.unlabelled).append(row)
    if not read.rows:
        raise NoLabels(f"{table.file} gives no image a label; fill some in")
    return read


def to_domains(files: Sequence[LabelFile], root: Path, config: DataConfig) -> list[Domain]:
    """`root` is the folder that the names of domains and splits are looked for under."""
    rows = [row for file in files for row in _with_splits(file, root)]
    rows = _with_domains(rows, root, config)
    # Were "Photo" and "photo" two domains, half of a target would be trained on.
    names = spellings(row.domain for row in rows)
    spelled = {name: names[name_key(name)] for name in {row.domain for row in rows}}
    by_domain: dict[str, list[Listed]] = {name: [] for name in sorted(names.values())}
    for row in rows:
        by_domain[spelled[row.domain]].append(row)
    by_file = {file.table.file: file for file in files}
    domains = [_domain(name, own, by_file) for name, own in by_domain.items()]
    listed = some(dict.fromkeys(file.table.file.name for file in files), 3)
    columns = dict.fromkeys(file.columns.describe(file.table) for file in files)
    for domain in domains:
        domain.layout = f"{listed} ({'; '.join(columns)})"
    for file in files:
        blank = [row.path for row in file.unlabelled]
        domains[0].leave_out(blank, f"{file.table.file} gives them no label")
    return domains


def folders_of(path: str | Path, root: Path) -> list[str]:
    """Those between `root` and the file; none if it lies elsewhere."""
    prefix = os.path.join(root, "")
    return str(path)[len(prefix) :].split("/")[:-1] if str(path).startswith(prefix) else []


def domain_folder(path: str | Path, root: Path) -> str:
    """The first folder whose name says neither a split nor just `images`."""
    return next((n for n in folders_of(path, root) if not (split_in(n) or is_wrapper(n))), "")


def _row(table: Table, columns: Columns, record: Record, locator: Locator) -> Listed:
    number, cells = record
    cell = cells[columns.path]
    domain = "" if columns.domain is None else cells[columns.domain]
    split = "" if columns.split is None else cells[columns.split].lower()
    labels = columns.labels_in(table, record)
    if not cell or (labels and columns.domain is not None and not domain):
        raise table.error(
            number, f"no {'domain' if cell else 'path'}; fill it in or remove the row"
        )
    if split and split not in SPLITS:
        raise table.error(number, str(unknown("split", split, ("train", "val", "test"))))
    if len(labels) > 1 or (labels and _SEVERAL.fullmatch(labels[0])):
        raise table.error(
            number,
            f"{cell} has several labels ({some(labels)}); keep one, or give `label_column`",
        )
    split = SPLITS.get(split, "")
    path, *others = locator.matches(cell, split, domain) or [locator.literal(cell)]
    if others:
        raise table.error(number, f"{cell} may be {path} or {others[0]}; write out its path")
    return Listed(table, number, path, labels[0] if labels else "", domain, split)


def _with_splits(file: LabelFile, root: Path) -> list[Listed]:
    """The file's name counts before the image's folder: val.txt often picks from train/."""
    if file.columns.split is not None or file.columns.is_manifest:
        return file.rows
    own = split_in(file.table.file.stem)

    def split_of(row: Listed) -> str:
        folders = (name for name in reversed(folders_of(row.path, root)) if name != row.label)
        return own or next(filter(None, map(split_in, folders)), "")

    return [row._replace(split=split_of(row)) for row in file.rows]


def _with_domains(rows: list[Listed], root: Path, config: DataConfig) -> list[Listed]:
    """A row with no domain takes its image's folder, else its table's name, else `root`'s."""
    unnamed = [row for row in rows if not row.domain]
    folders = [domain_folder(row.path, root) for row in unnamed]
    tables = {row.table.file for row in unnamed}
    stems = {file: without_split(file.stem) for file in tables}
    count = len(set(folders))
    are_classes = 1 < count == len(set(zip(folders, (row.label for row in unnamed), strict=True)))
    are_many = count > max(len(tables), _MAX_FOLDER_DOMAINS)
    if config.domain_column == "none":
        names = [root.name] * len(unnamed)
    elif all(folders) and not (are_classes or are_many or are_parts(set(folders))):
        names = folders
    elif len(set(stems.values())) > 1 and all(stems.values()) and not are_parts(stems.values()):
        names = [stems[row.table.file] for row in unnamed]
    else:
        names = [root.name] * len(unnamed)
    named = [row._replace(domain=name) for row, name in zip(unnamed, names, strict=True)]
    return [row for row in rows if row.domain] + named


def _domain(name: str, rows: list[Listed], files: dict[Path, LabelFile]) -> Domain:
    first = rows[0]
    if not any(os.path.exists(row.path) for row in rows):
        raise first.table.error(
            first.number,
            f"{first.path} does not exist, nor does any image of {name!r}; "
            "paths are relative to the label file's folder",
        )
    has_splits = any(row.split for row in rows)
    by_path: dict[str, Listed] = {}
    for row in rows:
        if has_splits and not row.split and files[row.table.file].columns.split is not None:
            raise row.table.error(
                row.number,
                f"no split, though other rows of {name!r} have one; write train, val or test",
            )
        earlier = by_path.setdefault(row.path, row)
        if earlier is not row:
            _check_agree(earlier, row)
            by_path[row.path] = earlier if earlier.split else earlier._replace(split=row.split)
    kept = sorted(Row(row.path, row.label, name, row.split or "train") for row in by_path.values())
    repeats = len(rows) - len({(row.table.file, row.path) for row in rows})
    notes = [f"{first.table.file}: ignored {repeats} repeated row(s) of {name}"] if repeats else []
    if blank := sorted(_MISSING_VALUES.intersection(row.label for row in rows)):
        notes.append(f"{first.table.file}: {blank[0]} is read as a class; for none, empty the cell")
    used = sorted({row.table.file for row in rows})
    origin = f"{first.table.file}#{name}"
    return Domain(name, origin, kept, notes=notes, label_files=used)


def _check_agree(one: Listed, other: Listed) -> None:
    splits = {one.split, other.split} - {""}
    if name_key(one.label) == name_key(other.label) and len(splits) < 2:
        return
    unit = one.table.unit
    where = f"{one.table.file}, {unit}s {one.number} and {other.number}"
    if one.table is not other.table:
        where = (
            f"{one.table.file}, {unit} {one.number} and {other.table.file}, {unit} {other.number}"
        )
    raise UserError(f"{where}: {other.path} has two labels or splits; remove one row")
