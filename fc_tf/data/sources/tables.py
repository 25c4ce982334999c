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

from fc_tf.core.errors import UserError
from fc_tf.data.classes import name_key
from fc_tf.data.decoding.formats import SUFFIXES

MAX_BYTES = 500_000_000
MAX_ROWS = 2_000_000
PATH_NAMES = (
    *("path", "filepath", "imagepath", "imgpath", "filename", "imagename", "imgname", "imagefile"),
    *("file", "image", "img", "fname", "imageid", "imgid", "isicid", "idcode", "id", "name"),
)
"""As `name_key` spells them, and the likeliest first."""

_DELIMITERS = ",;\t|"
_MOST_TITLE_ROWS = 100
_LIST_LINE = re.compile(rf"(.+?(?:{'|'.join(map(re.escape, SUFFIXES))}))\s+(.+)|(.+)\s+(\S+)", re.I)

IsImage = Callable[[str], bool]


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
    if re.match(r'\s*(\{|\[\s*[\[{"\]])', text):
        return _from_json(file, text)
    _check_rows(file, text.count("\n") - 1)
    names = (name_key(path_column),) if path_column else PATH_NAMES
    if table := _with_header(file, text, names) or _by_content(file, text, is_image):
        return table
    first = text.strip().partition("\n")[0][:60]
    raise UserError(
        f"{file} needs a header row such as path,label,domain, or an image and its label on each "
        f"line; it begins {first!r}"
    )


def _check_rows(file: Path, count: int) -> None:
    if count > MAX_ROWS:
        raise UserError(f"{file} is over the limit of {MAX_ROWS:,} rows; list fewer images")


def _with_header(file: Path, text: str, path_names: Iterable[str]) -> Table | None:
    """The header is the widest of the first rows that names a column of images."""
    headers = [
        (sum(map(bool, record.cells)), record, delimiter)
        for delimiter in _DELIMITERS
        for record in _first_records(text, delimiter)
        if not set(map(name_key, record.cells)).isdisjoint(path_names)
        and not any(cell.lower().endswith(SUFFIXES) for cell in record.cells)
    ]
    width, header, delimiter = max(headers, key=lambda found: found[0], default=(0, None, ""))
    return _delimited(file, text, delimiter, header) if header and width > 1 else None


def _by_content(file: Path, text: str, is_image: IsImage) -> Table | None:
    """Looks for the first image. A row of several cells above it is a header."""
    for delimiter in _DELIMITERS:
        rows = [row for row in _first_records(text, delimiter) if sum(map(bool, row.cells)) > 1]
        for index, row in enumerate(rows):
            if any(map(is_image, row.cells)):
                if index == 1 and not any(c.lower().endswith(SUFFIXES) for c in rows[0].cells):
                    return _delimited(file, text, delimiter, rows[0])
                header = Record(0, [str(number + 1) for number in range(len(row.cells))])
                return _delimited(file, text, delimiter, header)
    return _listed(file, text, is_image)


def _listed(file: Path, text: str, is_image: IsImage) -> Table | None:
    """Lines of `path label`, either of which may hold spaces."""
    table = Table(file, ["1", "2"], [], has_header=False)
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        match = _LIST_LINE.fullmatch(line[:4096])
        cells = (
            [cell.strip().strip('"') for cell in match.groups() if cell] if match else [line, ""]
        )
        if table.records or cells[0].lower().endswith(SUFFIXES) or (match and is_image(cells[0])):
            if line and not line.startswith("#"):
                table.records.append(Record(number, cells))
        elif number > _MOST_TITLE_ROWS:
            break
    return table if any(record.cells[1] for record in table.records) else None


def _first_records(text: str, delimiter: str) -> Iterator[Record]:
    """Line by line, so that a stray quote in a title hides nothing."""
    lines = text[:1_000_000].split("\n", _MOST_TITLE_ROWS)[:_MOST_TITLE_ROWS]
    for number, line in enumerate(lines, 1):
        row = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])
        yield Record(number, [cell.strip() for cell in row])


def _delimited(file: Path, text: str, delimiter: str, header: Record) -> Table:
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
            if spans_lines and any(_hides_rows(cell, delimiter, table) for cell in cells):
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


def _hides_rows(cell: str, delimiter: str, table: Table) -> bool:
    """Whether a cell of several lines goes on with what looks like one of the table's rows."""
    return any(
        line.count(delimiter) >= len(table.columns) - 1
        or (
            delimiter in line
            and any(p.strip().lower().endswith(SUFFIXES) for p in line.split(delimiter))
        )
        for line in cell.split("\n")[1:]
    )


def _from_json(file: Path, text: str) -> Table:
    try:
        items, unit = _json_items(text)
        _check_rows(file, len(items))
        records = [(number, _flat(item)) for number, item in items]
    except json.JSONDecodeError as error:
        raise UserError(f"{file}, line {error.lineno}: not valid JSON ({error.msg})") from None
    except (RecursionError, ValueError):
        raise UserError(f"{file} is nested too deeply, or has too long a number") from None
    columns = list(dict.fromkeys(key for _, record in records for key in record))
    if len(columns) * len(records) > 50 * MAX_ROWS:
        raise UserError(f"{file} has {len(columns):,} different keys; give each record the same")
    rows = [Record(n, [record.get(key, "") for key in columns]) for n, record in records]
    return Table(file, columns, rows, not all(map(str.isdigit, columns)), unit)


def _json_items(text: str) -> tuple[list[tuple[int, Any]], str]:
    """The numbered records, and what their numbers count."""
    try:
        return list(enumerate(_records_in(json.loads(text)), 1)), "record"
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise
    items = []
    for number, line in enumerate(text.split("\n")[: MAX_ROWS + 1], 1):
        try:
            if line.strip():
                items.append((number, json.loads(line)))
        except json.JSONDecodeError as error:
            error.lineno = number
            raise
    return items, "line"


def _records_in(content: Any) -> list[Any]:
    """A list of records, perhaps under a key; or a map from each image to its label or record."""
    if isinstance(content, list):
        return content
    lists = [
        v for v in content.values() if isinstance(v, list) and v and isinstance(v[0], dict | list)
    ]
    if _is_task(content):
        return [content]
    if lists:
        return max(lists, key=len)
    if set(map(name_key, content)).isdisjoint(PATH_NAMES):
        return [
            {"image": image, **(value if isinstance(value, dict) else {"label": value})}
            for image, value in content.items()
        ]
    if all(isinstance(column, dict | list) for column in content.values()):  # As pandas writes it.
        columns = (list(c.values()) if isinstance(c, dict) else c for c in content.values())
        return [dict(zip(content, row, strict=True)) for row in zip(*columns, strict=False)]
    return [content]


def _is_task(record: dict[str, Any]) -> bool:
    return isinstance(record.get("data"), dict) and "annotations" in record


def _flat(item: Any) -> dict[str, str]:
    if not isinstance(item, dict):
        item = {
            str(n): cell for n, cell in enumerate(item if isinstance(item, list) else [item], 1)
        }
    if _is_task(item):
        item = {**item["data"], "choice": _choices(item["annotations"])}
    return {key: _text(value) for key, value in item.items()}


def _choices(annotations: Any) -> list[Any]:
    """Those of a Label Studio task, each once."""
    try:
        results = (r for one in annotations if not one.get("was_cancelled") for r in one["result"])
        return list(
            dict.fromkeys(c for result in results for c in result["value"].get("choices", ()))
        )
    except (TypeError, KeyError, AttributeError):
        return []


def _text(value: Any) -> str:
    if isinstance(value, dict) and "path" in value:  # Hugging Face's image feature.
        value = value["path"]
    if isinstance(value, list) and len(value) < 2:
        value = value[0] if value else None
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if value is None or value != value:
        return ""
    return value.strip() if isinstance(value, str) else json.dumps(value)
