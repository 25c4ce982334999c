"""A label file's cells, whether it is CSV, JSON, JSON Lines or a plain list."""

import csv
import io
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from fc_tf.data.classes import name_key
from fc_tf.data.images.formats import SUFFIXES
from fc_tf.data.readers import json_records
from fc_tf.data.readers.names import PATH_NAMES
from fc_tf.utils.errors import UserError

MAX_BYTES = 500_000_000
MAX_ROWS = 2_000_000

_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 100
_LIST_LINE = re.compile(rf"(.+?(?:{'|'.join(map(re.escape, SUFFIXES))})\"?)\s+(.+)", re.I)
_NUMBERS = re.compile(r"[-\d.]+(?:\s+[-\d.]+)+")

IsImage = Callable[[str], bool]


class NoLabels(UserError):
    """The file lists images and nothing else, as a competition's test.csv does."""


class Record(NamedTuple):
    number: int
    cells: list[str]


@dataclass(frozen=True)
class Table:
    file: Path
    columns: list[str]
    """Numbered from 1 if the file has no header."""
    records: list[Record]
    has_header: bool = True
    unit: str = "line"
    """What a record's number counts."""

    def error(self, number: int, problem: str) -> UserError:
        return UserError(f"{self.file}, {self.unit} {number}: {problem}")


def read_table(file: Path, is_image: IsImage, path_column: str = "") -> Table:
    if file.stat().st_size > MAX_BYTES:
        raise UserError(f"{file} is over the limit of {MAX_BYTES // 10**6} MB; drop other columns")
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise UserError(f"{file} is not UTF-8 text; save it as CSV UTF-8") from None
    if file.suffix.lower() in (".json", ".jsonl", ".ndjson") or re.match(
        r'\s*(\{|\[\s*[\[{"\]])', text
    ):
        return _from_json(file, text)
    _check_rows(file, text.count("\n") - 1)
    names = (name_key(path_column),) if path_column else PATH_NAMES
    if table := _with_header(file, text, names, is_image) or _by_content(file, text, is_image):
        return table
    first, last = text.strip().partition("\n")[0][:60], text.strip().rpartition("\n")[2]
    raise (NoLabels if is_image(last.strip()) else UserError)(
        f"{file} needs a header row such as path,label,domain, or an image and its label on each "
        f"line; it begins {first!r}"
    )


def from_frame(frame: Any, file: Path) -> Table:
    cells = frame.astype(object).where(frame.notna(), "").to_numpy()
    records = [Record(number, list(map(str, row))) for number, row in enumerate(cells)]
    return Table(file, list(map(str, frame.columns)), records, unit="row")


def _check_rows(file: Path, count: int) -> None:
    if count > MAX_ROWS:
        raise UserError(f"{file} is over the limit of {MAX_ROWS:,} rows; list fewer images")


def _with_header(
    file: Path, text: str, path_names: Iterable[str], is_image: IsImage
) -> Table | None:
    """The header is the widest of the first rows that names a column of images."""
    headers = [
        (sum(map(bool, record.cells)), record, delimiter)
        for delimiter in _DELIMITERS
        for record in _first_records(text, delimiter)
        if not set(map(name_key, record.cells)).isdisjoint(path_names)
        and not any(cell.lower().endswith(SUFFIXES) for cell in record.cells)
    ]
    width, header, delimiter = max(headers, key=lambda found: found[0], default=(0, None, ""))
    return _delimited(file, text, delimiter, header, is_image) if header and width > 1 else None


def _by_content(file: Path, text: str, is_image: IsImage) -> Table | None:
    """Looks for the first image. A row of several cells above it is a header."""
    for delimiter in _DELIMITERS:
        rows = [row for row in _first_records(text, delimiter) if sum(map(bool, row.cells)) > 1]
        for index, row in enumerate(rows):
            if any(map(is_image, row.cells)):
                if index == 1 and not any(c.lower().endswith(SUFFIXES) for c in rows[0].cells):
                    return _delimited(file, text, delimiter, rows[0], is_image)
                header = Record(0, [str(number + 1) for number in range(len(row.cells))])
                return _delimited(file, text, delimiter, header, is_image)
    return _listed(file, text, is_image)


def _listed(file: Path, text: str, is_image: IsImage) -> Table | None:
    """Lines of `path label`, either of which may hold spaces."""
    records: list[Record] = []
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line and not line.startswith("#"):
            cells = _path_and_label(line[:4096], is_image)
            if records or cells[0].lower().endswith(SUFFIXES) or is_image(cells[0]):
                records.append(Record(number, cells))
            elif number > _MAX_TITLE_ROWS:
                break
    if not any(record.cells[1] for record in records):
        return None
    # Several numbers are several columns, such as a class and a box.
    if all(_NUMBERS.fullmatch(record.cells[1]) for record in records):
        records = [Record(number, [path, *rest.split()]) for number, (path, rest) in records]
    width = min(len(record.cells) for record in records)
    return Table(file, [str(number + 1) for number in range(width)], records, has_header=False)


def _path_and_label(line: str, is_image: IsImage) -> list[str]:
    words = line.split()
    if match := _LIST_LINE.fullmatch(line):
        cells = list(match.groups())
    elif len(words) == 1 or is_image(line):
        cells = [line, ""]
    elif is_image(words[0]) or not is_image(line.rsplit(maxsplit=1)[0]):
        cells = line.split(maxsplit=1)
    else:
        cells = line.rsplit(maxsplit=1)
    return [cell.strip('"') for cell in cells]


def _first_records(text: str, delimiter: str) -> Iterator[Record]:
    """Line by line, so that a stray quote in a title hides nothing."""
    lines = text[:1_000_000].split("\n", _MAX_TITLE_ROWS)[:_MAX_TITLE_ROWS]
    for number, line in enumerate(lines, 1):
        row = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])
        yield Record(number, [cell.strip() for cell in row])


def _delimited(file: Path, text: str, delimiter: str, header: Record, is_image: IsImage) -> Table:
    table = Table(file, header.cells, [], has_header=header.number > 0)
    width, repeated = len(header.cells), [cell.lower() for cell in header.cells]
    lines = itertools.islice(io.StringIO(text), header.number, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    unclosed = (
        "a quote opens a cell and does not close, which hides the next rows; close or remove it"
    )
    number = header.number + 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            spans_lines = header.number + reader.line_num > number
            if spans_lines and any(_hides_rows(cell, delimiter, is_image) for cell in cells):
                raise table.error(number, unclosed)
            if any(cells[width:]):
                raise table.error(
                    number, f"more cells than the header; quote those with {delimiter!r}"
                )
            is_title = not table.has_header and not table.records and sum(map(bool, cells)) < 2
            if any(cells) and not is_title and [cell.lower() for cell in cells] != repeated:
                table.records.append(Record(number, (cells + [""] * width)[:width]))
            number = header.number + reader.line_num + 1
    except csv.Error:  # The cell has outgrown the reader's limit.
        raise table.error(number, unclosed) from None
    return table


def _hides_rows(cell: str, delimiter: str, is_image: IsImage) -> bool:
    """Whether a cell of several lines goes on with what looks like one of the table's rows."""
    lines = (line for line in cell.split("\n")[1:] if delimiter in line)
    parts = (part.strip(' "') for line in lines for part in line.split(delimiter))
    return any(part.lower().endswith(SUFFIXES) or is_image(part) for part in parts)


def _from_json(file: Path, text: str) -> Table:
    try:
        numbered, unit = json_records.read(text, lambda count: _check_rows(file, count))
    except json.JSONDecodeError as error:
        raise UserError(f"{file}, line {error.lineno}: not valid JSON ({error.msg})") from None
    except RecursionError:
        raise UserError(f"{file} is nested too deeply; give a list of records") from None
    except ValueError:
        raise UserError(f"{file} has columns of unequal length, or too long a number") from None
    columns = list(dict.fromkeys(key for _, record in numbered for key in record))
    if len(columns) * len(numbered) > 50 * MAX_ROWS:
        raise UserError(f"{file} has {len(columns):,} different keys; give each record the same")
    records = [Record(n, [record.get(key, "") for key in columns]) for n, record in numbered]
    return Table(file, columns, records, not all(map(str.isdigit, columns)), unit)
