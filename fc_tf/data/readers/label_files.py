"""From the rows of label files to domains. What a file does not say, the paths may."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from fc_tf.data.classes import name_key, spellings
from fc_tf.data.config import DataConfig
from fc_tf.data.readers.columns import (
    MISSING_VALUES,
    NO_CLASS,
    Columns,
    NoLabels,
    as_group,
    find_columns,
    find_group,
)
from fc_tf.data.readers.domain import Domain, Row
from fc_tf.data.readers.locator import Locator
from fc_tf.data.readers.names import are_parts, domain_in, is_wrapper, names_splits, split_in
from fc_tf.data.readers.tables import Record, Table
from fc_tf.utils.errors import UserError, unknown
from fc_tf.utils.text import counted, some

_SEVERAL = re.compile(r'\[.*,.*\]|\{".*', re.S)
_WHOLE = re.compile(r"(-?\d+\.0)?")
"""As pandas writes a column of integers once one of them is missing."""
_MAX_FOLDER_DOMAINS = 20
"""More folders than this under one table are shards or patients, not domains."""
_MIN_COVERED = 0.9
"""The share of a domain that lists must name for their splits to be the domain's."""


class Listed(NamedTuple):
    """A row. The label, the domain and the split are empty where nothing gives them."""

    table: Table
    record: Record
    path: str
    label: str
    domain: str
    split: str
    is_split_stated: bool
    """By a column, and not by the name of a file or folder."""


@dataclass(eq=False)
class LabelFile:
    table: Table
    columns: Columns
    listed: list[Listed] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    refusals: dict[str, UserError] = field(default_factory=dict)
    """The first fault in the rows of each domain; under no name, in the file as a whole."""

    @classmethod
    def refused(cls, file: Path, refusal: UserError) -> "LabelFile":
        return cls(Table(file, [], []), Columns(0), refusals={"": refusal})

    @property
    def labelled(self) -> list[Listed]:
        return [row for row in self.listed if row.label]


def read_rows(table: Table, locator: Locator, config: DataConfig, guess_domain: bool) -> LabelFile:
    columns = find_columns(table, config, locator, guess_domain)
    file, pathless = LabelFile(table, columns), []
    if columns.doubt:
        file.refusals[""] = columns.doubt
    for record in table.records:
        domain = "" if columns.domain is None else record.cells[columns.domain]
        try:
            if record.cells[columns.path]:
                file.listed.append(_row(table, columns, record, domain, locator))
            else:
                pathless.append(str(record.number))
        except UserError as error:
            file.refusals.setdefault(domain, error)
    if pathless:
        file.notes.append(f"{table.file}: skipped {table.unit} {some(pathless)}, with no path")
    if not file.labelled:
        no_labels = NoLabels(f"{table.file} gives no image a label; fill some in")
        file.refusals.setdefault("", next(iter(file.refusals.values()), no_labels))
    if not columns.is_manifest and all(_WHOLE.fullmatch(row.label) for row in file.listed):
        file.listed = [row._replace(label=row.label.removesuffix(".0")) for row in file.listed]
    file.notes += (
        f"{table.file}: {doubt}" for doubt in _doubts(row.label for row in file.labelled)
    )
    return file


def to_domains(files: Sequence[LabelFile], root: Path, config: DataConfig) -> list[Domain]:
    """`root` is the folder that the names of domains and splits are looked for under."""
    if refusal := next((file.refusals[""] for file in files if "" in file.refusals), None):
        raise refusal
    if any(split_in(file.table.file.stem) == "val" for file in files):
        files = [file for file in files if "trainval" not in file.table.file.stem]
    rows = _with_domains([row for file in files for row in _with_splits(file, root)], root, config)
    # Were "Photo" and "photo" two domains, half of a target would be trained on.
    faults = {name: error for file in files for name, error in file.refusals.items()}
    names = spellings([*(row.domain for row in rows), *faults])
    refusals = {names[name_key(name)]: error for name, error in faults.items()}
    spelled = {name: names[name_key(name)] for name in {row.domain for row in rows}}
    by_domain: dict[str, list[Listed]] = {name: [] for name in sorted(names.values())}
    for row in rows:
        by_domain[spelled[row.domain]].append(row)
    listed = some(dict.fromkeys(file.table.file.name for file in files), 3)
    columns = dict.fromkeys(file.columns.describe(file.table) for file in files)
    domains = [
        Domain.refused(name, refusals[name]) if name in refusals else _domain(name, own)
        for name, own in by_domain.items()
    ]
    notes, labelled = [note for file in files for note in file.notes], {row.path for row in rows}
    for file in files:
        if blank := [row.path for row in file.listed if row.path not in labelled]:
            notes.append(domains[0].leave_out(blank, f"{file.table.file} gives them no label"))
    layout = f"{listed} ({'; '.join(columns)})"
    return [replace(domain, layout=layout, notes=domain.notes + notes) for domain in domains]


def add_groups(domains: Sequence[Domain], files: Sequence[LabelFile], keyword: str) -> None:
    """From any file that lists the images, whatever gave their labels, or else from folders."""
    labels = {row.image: row.label for domain in domains for row in domain.rows}
    groups: dict[object, tuple[str, str]] = {}
    for file in files if keyword != "none" else ():
        table = replace(file.table, records=[row.record for row in file.listed])
        own = [labels.get(row.path, "") for row in file.listed]
        if (index := find_group(table, file.columns, own, keyword)) is not None:
            for row in file.listed:
                groups.setdefault(
                    row.path, (as_group(row.record.cells[index]), table.columns[index])
                )
    if keyword not in ("", "none") and not groups:
        raise unknown("`group_column`", keyword, {c for f in files for c in f.table.columns})
    for domain in domains:
        if found := [groups[row.image][1] for row in domain.rows if row.image in groups]:
            domain.group_column = found[0]
        elif keyword != "none":
            domain.group_column = "subfolder" if any(row.group for row in domain.rows) else ""
            continue
        domain.rows = [row._replace(group=groups.get(row.image, [""])[0]) for row in domain.rows]


def name_unused_columns(domain: Domain, files: Sequence[LabelFile]) -> None:
    """Says which columns went unused, and warns if one seems to hold the splits."""
    unused = {
        name: file.table.file
        for file in files
        if file.table.file in domain.label_files
        for name in file.columns.unused(file.table)
        if name != domain.group_column
    }
    if unused:
        domain.layout += f", without the columns {some(map(repr, unused))}"
    for name, file in unused.items():
        if split_in(name) or names_splits(name):
            domain.notes.append(
                f"{file}: did not use {name!r}; if it holds the splits, name it split, and write "
                "train, val or test in it"
            )


def add_splits(domain: Domain, files: Sequence[LabelFile]) -> None:
    """Gives a domain with no splits those of files that its labels do not come from."""
    if any(row.split != "train" for row in domain.rows):
        return
    paths, splits, used = set(domain.files()), defaultdict(set), []
    for file in files:
        own = split_in(file.table.file.stem) if file.columns.split is None else ""
        if rows := [row for row in file.listed if (row.split or own) and row.path in paths]:
            used.append(file.table.file.name)
        for row in rows:
            splits[row.path].add(row.split or own)
    stated = set().union(*splits.values())
    if stated <= {"train"}:
        return
    is_whole = "train" in stated and len(splits) >= _MIN_COVERED * len(paths)
    if is_whole and all(len(own) == 1 for own in splits.values()):
        domain.rows = [
            r._replace(split=min(splits.get(str(r.image), {"train"}))) for r in domain.rows
        ]
        domain.layout += f", with the splits of {some(used, 3)}"
    else:
        domain.notes.append(
            f"did not use the splits of {some(used, 3)}, which do not give each image one split; "
            "to use them, write a CSV file of path,label,split"
        )


def domain_folder(path: str | Path, root: Path) -> str:
    """The first folder whose name says neither a split nor just `images`."""
    return next((n for n in _folders_of(path, root) if not (split_in(n) or is_wrapper(n))), "")


def _folders_of(path: str | Path, root: Path) -> list[str]:
    """Those between `root` and the file; none if it lies elsewhere."""
    prefix = os.path.join(root, "")
    return str(path)[len(prefix) :].split("/")[:-1] if str(path).startswith(prefix) else []


def _row(table: Table, columns: Columns, record: Record, domain: str, locator: Locator) -> Listed:
    cell, labels = columns.path_in(record), columns.labels_in(table, record)
    if labels and columns.domain is not None and not domain:
        raise table.error(record.number, "no domain; fill it in or remove the row")
    if len(labels) > 1 or (labels and _SEVERAL.fullmatch(labels[0])):
        raise table.error(
            record.number,
            f"{cell} has several labels ({some(labels)}); keep one, or give `label_column`",
        )
    split = columns.split_of(table, record)
    path, *others = locator.matches(cell, split, domain) or [locator.literal(cell)]
    if others:
        raise table.error(record.number, f"{cell} may be {path} or {others[0]}; write out its path")
    return Listed(table, record, path, labels[0] if labels else "", domain, split, bool(split))


def _doubts(labels: Iterable[str]) -> Iterator[str]:
    """Why the cells may not be one class each."""
    counts = Counter(labels)
    unknown_number = {"-1"} if "0" in counts and len(counts) > 2 else set()
    if blank := sorted((MISSING_VALUES | unknown_number | {*NO_CLASS}).intersection(counts)):
        yield f"{blank[0]} is read as a class; for none, empty the cell"
    if len(counts) > 20 and all(re.fullmatch(r"-?\d*\.\d+|-?\d+", label) for label in counts):
        if any("." in label for label in counts):
            yield f"its {len(counts):,} labels look like measurements, but each is read as a class"
        return
    for mark in "|;,+&/ ":
        parts = {label: [part.strip() for part in label.split(mark)] for label in counts}
        shared = Counter(part for own in parts.values() for part in set(own))
        joined = [label for label, own in parts.items() if len(own) > 1]
        # Names hold the later marks too, so there the parts must combine freely.
        is_free = len(counts) > len(shared) and len(set(map(len, parts.values()))) > 1
        if joined and (is_free or (mark in "|;," and max(shared.values()) > 1)):
            cells = counted(sum(counts[label] for label in joined), "cell")
            yield (
                f"{cells} seem to hold several labels, such as {joined[0]!r}, and each combination "
                "is read as a class of its own; keep one label an image, or give `label_column`"
            )
            return


def _with_splits(file: LabelFile, root: Path) -> list[Listed]:
    """The file's name counts before the image's folder: val.txt often picks from train/."""
    if file.columns.split is not None or file.columns.is_manifest:
        return file.labelled
    own = split_in(file.table.file.stem)

    def split_of(row: Listed) -> str:
        folders = (name for name in reversed(_folders_of(row.path, root)) if name != row.label)
        return own or next(filter(None, map(split_in, folders)), "")

    return [row._replace(split=split_of(row)) for row in file.labelled]


def _with_domains(rows: list[Listed], root: Path, config: DataConfig) -> list[Listed]:
    """A row with no domain takes its image's folder, else its table's name, else `root`'s."""
    unnamed = [row for row in rows if not row.domain]
    folders = [domain_folder(row.path, root) for row in unnamed]
    stems = {file: domain_in(file.stem) for file in {row.table.file for row in unnamed}}
    by_table = [stems[row.table.file] for row in unnamed]

    def are_domains(names: list[str]) -> bool:
        """Not if each is one class, or if they share images."""
        pairs = list(zip(names, unnamed, strict=True))
        are_classes = 1 < len(set(names)) == len({(name, row.label) for name, row in pairs})
        share = len({(name, row.path) for name, row in pairs}) > len({row.path for row in unnamed})
        return all(names) and not (are_classes or share or are_parts(set(names)))

    if config.domain_column == "none":
        names = [root.name] * len(unnamed)
    elif len(set(folders)) <= max(len(stems), _MAX_FOLDER_DOMAINS) and are_domains(folders):
        names = folders
    elif len(set(by_table)) > 1 and are_domains(by_table):
        names = by_table
    else:
        names = [root.name] * len(unnamed)
    named = [row._replace(domain=name) for row, name in zip(unnamed, names, strict=True)]
    return [row for row in rows if row.domain] + named


def _domain(name: str, rows: list[Listed]) -> Domain:
    first = rows[0]
    by_path: dict[str, Listed] = {}
    try:
        if not any(os.path.exists(row.path) for row in rows):
            raise first.table.error(
                first.record.number,
                f"{first.path} does not exist, nor does any image of {name!r}; "
                "paths are relative to the label file's folder",
            )
        for row in rows:
            earlier = by_path.setdefault(row.path, row)
            if earlier is not row:
                _check_agree(earlier, row)
                by_path[row.path] = earlier if earlier.split else row._replace(label=earlier.label)
        _check_splits(name, list(by_path.values()))
    except UserError as error:
        return Domain.refused(name, error)
    kept = (Row(row.path, row.label, split=row.split or "train") for row in by_path.values())
    domain = Domain.of_files(name, f"{first.table.file}#{name}", kept)
    if repeats := len(rows) - len({(row.table.file, row.path) for row in rows}):
        domain.notes.append(f"{first.table.file}: ignored {repeats} repeated row(s) of {name}")
    return replace(domain, label_files=sorted({row.table.file for row in rows}))


def _check_splits(name: str, rows: Sequence[Listed]) -> None:
    """A row with no split is for training, unless a column or another file names those that are."""
    stated = {row.table.file for row in rows if row.is_split_stated}
    has_training_file = any(split_in(f.stem) == "train" for f in {row.table.file for row in rows})
    for row in rows:
        if not row.split and (row.table.file in stated or has_training_file):
            raise row.table.error(
                row.record.number,
                f"no split, though other rows of {name!r} have one; write train, val or test in a "
                "column named split, or in the file's name",
            )


def _check_agree(one: Listed, other: Listed) -> None:
    splits = {one.split, other.split} - {""}
    if name_key(one.label) == name_key(other.label) and len(splits) < 2:
        return
    unit, first, second = one.table.unit, one.record.number, other.record.number
    where = f"{one.table.file}, {unit}s {first} and {second}"
    if one.table is not other.table:
        where = f"{one.table.file}, {unit} {first} and {other.table.file}, {unit} {second}"
    raise UserError(
        f"{where}: {other.path} has two labels or splits; remove one row, or give one label file"
    )
