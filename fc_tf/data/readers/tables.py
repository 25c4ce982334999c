"""A label file's cells, whatever its format. Each function that gives a `Table` reads one."""

import csv
import io
import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from xml.etree.ElementTree import ParseError

from fc_tf.data.classes import name_key
from fc_tf.data.images.formats import SUFFIXES
from fc_tf.data.readers import records
from fc_tf.data.readers.names import PATH_NAMES
from fc_tf.data.readers.walk import why_unreadable
from fc_tf.utils.errors import UserError
from fc_tf.utils.sheets import from_cell

if TYPE_CHECKING:
    from pandas import DataFrame

MAX_BYTES = 500_000_000
MAX_ROWS = 2_000_000

_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 100
_JSON_START = re.compile(r'\s*(\{|\[\s*[\[{"\]])')
_LIST_LINE = re.compile(rf"(.+?(?:{'|'.join(map(re.escape, SUFFIXES))})\"?)[:\s]+(.+)", re.I)
_NUMBER = re.compile(r"[-+]?[\d.]+(?:e[-+]?\d+)?")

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

    def column(self, index: int) -> list[str]:
        return [record.cells[index] for record in self.records]

    def name_of(self, index: int) -> str:
        return repr(self.columns[index]) if self.has_header else f"column {index + 1}"


def read_table(file: Path, is_image: IsImage, path_column: str = "") -> Table:
    """Reads whatever `write_sheet` wrote as it was given, but for spaces around a cell."""
    exact = _text(file)
    text = io.StringIO(exact, newline=None).read()
    if file.suffix.lower() == ".xml":
        return _from_xml(file, text)
    if file.suffix.lower() in (".json", ".jsonl", ".ndjson") or _JSON_START.match(text):
        return _from_json(file, text)
    _check_rows(file, text.count("\n") - 1)
    names = (name_key(path_column),) if path_column else PATH_NAMES
    if found := _named_header(text, names) or _header_by_content(text, is_image):
        return _delimited(file, exact, *found, is_image)
    return _listed(file, text, is_image)


def read_columns(file: Path, names: Sequence[str]) -> list[list[str]]:
    """Each row's cells in the named columns, of a sheet that lists no images."""
    exact = _text(file)
    if found := _named_header(io.StringIO(exact, newline=None).read(), names):
        table = _delimited(file, exact, *found, is_image=lambda cell: False)
        keys = list(map(name_key, table.columns))
        if all(keys.count(name) == 1 for name in names):
            # Text copied from a chat or a wiki may end with Markdown's fence.
            rows = [row.cells for row in table.records if row.cells[0].strip() != "```"]
            return [[cells[keys.index(name)] for name in names] for cells in rows]
    raise UserError(f"{file} needs a header row with the columns {','.join(names)}, once each")


def from_frame(frame: "DataFrame") -> Table:
    frame = frame.reset_index() if any(frame.index.names) else frame
    values = frame.astype(object).where(frame.notna(), None).to_numpy()
    rows = [Record(n, list(map(records.as_text, row))) for n, row in enumerate(values)]
    return Table(Path("the DataFrame"), list(map(str, frame.columns)), rows, unit="row")


def from_sidecars(sidecars: Mapping[str, Path]) -> Table:
    """From each image's own file."""
    first, *_ = files = list(sidecars.values())
    rows = [
        Record(number, [image, records.as_text(records.labels_in_sidecar(file))])
        for number, (image, file) in enumerate(sidecars.items(), 1)
    ]
    pattern = Path(os.path.commonpath([file.parent for file in files]), f"*{first.suffix}")
    return Table(pattern, ["image", "object"], rows, unit="file")


def _text(file: Path) -> str:
    if why := why_unreadable(file):
        raise UserError(why)
    if file.stat().st_size > MAX_BYTES:
        raise UserError(f"{file} is over the limit of {MAX_BYTES // 10**6} MB; drop other columns")
    try:
        return file.read_bytes().decode("utf-8-sig")
    except UnicodeError:
        raise UserError(f"{file} is not UTF-8 text; save it as CSV UTF-8") from None


def _check_rows(file: Path, count: int) -> None:
    if count > MAX_ROWS:
        raise UserError(f"{file} is over the limit of {MAX_ROWS:,} rows; list fewer images")


def _named_header(text: str, path_names: Iterable[str]) -> tuple[str, Record] | None:
    """The delimiter, and the widest of the first rows that names a column of images."""
    headers = [
        (sum(map(bool, record.cells)), record, delimiter)
        for delimiter in _DELIMITERS
        for record in _first_records(text, delimiter)
        if not set(map(name_key, record.cells)).isdisjoint(path_names)
        and not any(cell.lower().endswith(SUFFIXES) for cell in record.cells)
    ]
    width, header, delimiter = max(headers, key=lambda found: found[0], default=(0, None, ""))
    return (delimiter, header) if header and width > 1 else None


def _header_by_content(text: str, is_image: IsImage) -> tuple[str, Record] | None:
    """Looks for the first image. A row of several cells above it is a header."""
    for delimiter in _DELIMITERS:
        rows = [row for row in _first_records(text, delimiter) if sum(map(bool, row.cells)) > 1]
        for index, row in enumerate(rows):
            if any(map(is_image, row.cells)):
                if index == 1 and not any(c.lower().endswith(SUFFIXES) for c in rows[0].cells):
                    return delimiter, rows[0]
                return delimiter, Record(0, _numbers(len(row.cells)))
    return None


def _listed(file: Path, text: str, is_image: IsImage) -> Table:
    """Lines of `path label`, either of which may hold spaces, or of paths alone."""
    lines: dict[int, list[str]] = {}
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line and not line.startswith("#"):
            cells = _path_and_label(line[:4096], is_image)
            if lines or cells[0].lower().endswith(SUFFIXES) or is_image(cells[0]):
                lines[number] = cells
            elif number > _MAX_TITLE_ROWS:
                break
    if not lines:
        first = text.strip().partition("\n")[0][:60]
        raise UserError(
            f"{file} needs a header row such as path,label,domain, or an image and its label on "
            f"each line; it begins {first!r}"
        )
    fields = _fields([rest for _, rest in lines.values()])
    rows = [
        Record(n, [path, *own]) for (n, (path, _)), own in zip(lines.items(), fields, strict=True)
    ]
    return Table(file, _numbers(len(rows[0].cells)), rows, has_header=False)


def _fields(rests: list[str]) -> list[list[str]]:
    """What follows the paths, in equally many columns: aligned ones, or numbers beside a name."""
    aligned = [re.split(r"\s{2,}|\t", rest) for rest in rests]
    if len(set(map(len, aligned))) == 1 and len(aligned[0]) > 1:
        return aligned
    words = [rest.split() for rest in rests]

    def count_numbers(lines: Iterable[Iterable[str]]) -> int:
        return min(len(list(itertools.takewhile(_NUMBER.fullmatch, line))) for line in lines)

    before = count_numbers(words)
    if before and all(_NUMBER.fullmatch(word) for line in words for word in line):
        return [line[:before] for line in words]
    after = count_numbers(map(reversed, words))
    if after == 1 and all(line[-1].isdecimal() for line in words):
        after = 0  # It is part of a name, such as `Boeing 737`.
    ends = [len(line) - after for line in words]
    return [
        [*line[:before], " ".join(line[before:end]), *line[end:]]
        for line, end in zip(words, ends, strict=True)
    ]


def _numbers(count: int) -> list[str]:
    return [str(number + 1) for number in range(count)]


def _path_and_label(line: str, is_image: IsImage) -> list[str]:
    words = line.split()
    if match := _LIST_LINE.fullmatch(line):
        cells = list(match.groups())
    elif len(words) == 1 or is_image(line):
        cells = [line, ""]
    elif line.lower().endswith(SUFFIXES) and is_image(line.split(maxsplit=1)[1]):
        cells = line.split(maxsplit=1)[::-1]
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
    lines = itertools.islice(io.StringIO(text, newline=""), header.number, None)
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
                texts = map(from_cell, cells + [""] * width, header.cells)
                table.records.append(Record(number, list(texts)))
            number = header.number + reader.line_num + 1
    except csv.Error:  # The cell has outgrown the reader's limit.
        raise table.error(number, unclosed) from None
    return table


def _hides_rows(cell: str, delimiter: str, is_image: IsImage) -> bool:
    """Whether a cell of several lines goes on with what looks like one of the table's rows."""
    lines = (line for line in cell.splitlines()[1:] if delimiter in line)
    parts = (part.strip(' "') for line in lines for part in line.split(delimiter))
    has_image = any(part.lower().endswith(SUFFIXES) or is_image(part) for part in parts)
    return has_image and not is_image(cell)


def _from_json(file: Path, text: str) -> Table:
    try:
        numbered, unit = records.from_json(text, lambda count: _check_rows(file, count))
    except json.JSONDecodeError as error:
        raise UserError(f"{file}, line {error.lineno}: not valid JSON ({error.msg})") from None
    except RecursionError:
        raise UserError(f"{file} is nested too deeply; give a list of records") from None
    except ValueError:
        raise UserError(f"{file} has columns of unequal length, or too long a number") from None
    return _from_records(file, numbered, unit)


def _from_xml(file: Path, text: str) -> Table:
    try:
        numbered = records.from_xml(text)
    except ParseError as error:
        raise UserError(f"{file} is not valid XML ({error}); export it again") from None
    if not numbered:
        raise UserError(
            f"{file} is XML, but not CVAT's; save its labels as a CSV file of path,label"
        )
    return _from_records(file, numbered, "image")


def _from_records(file: Path, numbered: records.Records, unit: str) -> Table:
    columns = list(dict.fromkeys(key for record in numbered.values() for key in record))
    if len(columns) * len(numbered) > 50 * MAX_ROWS:
        raise UserError(f"{file} has {len(columns):,} different keys; give each record the same")
    rows = [
        Record(number, [records.as_text(record.get(key)) for key in columns])
        for number, record in numbered.items()
    ]
    return Table(file, columns, rows, not all(map(str.isdigit, columns)), unit)
