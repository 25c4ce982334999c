"""CSV files that people open in spreadsheets."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_sheet(file: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """No text can run as a formula, and one in the column `path` still names its file."""
    guards = ["./" if name == "path" else "'" for name in header]
    with file.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(header)
        writer.writerows(map(as_cell, row, guards) for row in rows)


def as_cell(value: object, guard: str = "'") -> str:
    if isinstance(value, str):
        return guard + value if value.lstrip(" ").startswith(_FORMULA_STARTS) else value
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.6f}" if isinstance(value, float) else str(value)
