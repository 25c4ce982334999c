"""A CSV file with the columns `path`, `label`, `domain` and, optionally, `split`."""

import csv
import io
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from fc_tf.core.config import DataConfig
from fc_tf.core.errors import UserError, unknown
from fc_tf.data.classes import name_key, spellings
from fc_tf.data.domain import SPLITS, Domains, Example, FileDomain

_REQUIRED = ("path", "label", "domain")
_COLUMNS = "the columns path, label, domain and optionally split"


class _Row(NamedTuple):
    line: int
    path: str
    label: str
    domain: str
    split: str


def find(config: DataConfig) -> Domains:
    file = Path(config.data_dir)
    if not file.is_file():
        raise UserError(f"--data_dir={config.data_dir} is not a file; give a CSV with {_COLUMNS}")
    rows = [_checked(file, line, cells) for line, cells in _records(file)]
    if not rows:
        raise UserError(f"{file} lists no images; add a row for each under the header")
    # Were "Photo" and "photo" two domains, half of a target would be trained on.
    names = spellings(row.domain for row in rows)
    by_domain: dict[str, list[_Row]] = {name: [] for name in sorted(names.values())}
    for row in rows:
        by_domain[names[name_key(row.domain)]].append(row)
    return {name: partial(_domain, file, name, own) for name, own in by_domain.items()}


def _records(file: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """The line number and cells of each row under the header, which also sets the delimiter."""
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise UserError(f"{file} is not UTF-8 text; save it as CSV UTF-8") from None
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows = ([cell.strip() for cell in row] for row in reader)
        try:
            candidates = ([cell.lower() for cell in row] for row in rows)
            header = next((row for row in candidates if set(_REQUIRED) <= set(row)), None)
            if header is None:
                continue
            if twice := [name for name in (*_REQUIRED, "split") if header.count(name) > 1]:
                raise UserError(f"{file} has two {twice[0]} columns; remove one")
            for row in rows:
                if any(row[len(header) :]):
                    raise csv.Error(f"more cells than the header; quote those with {delimiter!r}")
                if any(row) and [cell.lower() for cell in row] != header:
                    yield reader.line_num, dict(zip(header, row, strict=False))
        except csv.Error as error:
            raise UserError(f"{file}, line {reader.line_num}: {error}") from None
        return
    first = text.partition("\n")[0][:60]
    raise UserError(f"{file} needs a header row with {_COLUMNS}; it begins {first!r}")


def _checked(file: Path, line: int, cells: dict[str, str]) -> _Row:
    for column in _REQUIRED:
        if not cells.get(column):
            raise UserError(f"{file}, line {line}: no {column}; fill it in or remove the row")
    split = cells.get("split", "").lower()
    if split and split not in SPLITS:
        raise UserError(f"{file}, line {line}: {unknown('split', split, ('train', 'val', 'test'))}")
    path = os.path.abspath(file.parent / os.path.expanduser(cells["path"].replace("\\", "/")))
    return _Row(line, path, cells["label"], cells["domain"], SPLITS.get(split, ""))


def _domain(file: Path, name: str, rows: list[_Row]) -> FileDomain:
    if not any(os.path.exists(row.path) for row in rows):
        raise UserError(
            f"{file}, line {rows[0].line}: {rows[0].path} does not exist, nor does any image of "
            f"{name!r}; paths are relative to the CSV file's folder"
        )
    has_splits = any(row.split for row in rows)
    by_path: dict[str, _Row] = {}
    for row in rows:
        if has_splits and not row.split:
            raise UserError(
                f"{file}, line {row.line}: no split, though other rows of {name!r} have one; "
                "write train, val or test"
            )
        first = by_path.setdefault(row.path, row)
        if (name_key(first.label), first.split) != (name_key(row.label), row.split):
            raise UserError(
                f"{file}, lines {first.line} and {row.line}: {row.path} has two labels or splits; "
                "remove one row"
            )
    examples = [Example(row.path, row.label, row.split or "train") for row in by_path.values()]
    repeats = len(rows) - len(examples)
    notes = [f"{file}: ignored {repeats} repeated row(s) of {name}"] if repeats else []
    return FileDomain(name, f"{file}#{name}", examples, notes=notes)
