"""CSV files that people open in spreadsheets, written so that every text can be had back.

Text that a spreadsheet would run as a formula gets a guard in front: `'`, or in the column `path`
`./`, so that it still names its file. A byte of a name that is not UTF-8 is written as `\\udce9`.
"""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

# Text that looks guarded or escaped already is so once more, and is then read back as it was.
_NEEDS_GUARD = {
    "'": re.compile(r"'* *[=+\-@\t\r]"),
    "./": re.compile(r"(?:\./)*[=+\-@\s]"),
}
_ESCAPE = re.compile(r"\\u(dc[89a-f][0-9a-f]|005c)")


def write_sheet(file: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with file.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(to_cell(name, "") for name in header)
        writer.writerows(map(to_cell, row, header) for row in rows)


def to_cell(value: object, column: str) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return f"{value:.6f}" if isinstance(value, float) else str(value)
    guard, text = _guard(column), _ESCAPE.sub(r"\\u005cu\1", value)
    return guard + text if _NEEDS_GUARD[guard].match(text) else text


def from_cell(cell: str, column: str) -> str:
    """The text that `write_sheet` was given. Every CSV file's cells are read through this."""
    guard = _guard(column)
    if cell.startswith(guard) and _NEEDS_GUARD[guard].match(cell, len(guard)):
        cell = cell.removeprefix(guard)
    return _ESCAPE.sub(lambda code: chr(int(code[1], 16)), cell) if "\\" in cell else cell


def _guard(column: str) -> str:
    return "./" if column == "path" else "'"
