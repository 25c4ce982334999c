"""The sheet of labels. It is the page's only memory, and `adapt` reads it as `labelled`."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from fc_tf.adapt.labels import Given, Source, read_labels, spelled
from fc_tf.data.classes import name_key
from fc_tf.data.readers.tables import read_table
from fc_tf.model.card import Label
from fc_tf.utils.errors import UserError
from fc_tf.utils.files import AnyPath, local_path, replacing, sync, watching_disk
from fc_tf.utils.sheets import write_sheet
from fc_tf.utils.text import printable

COLUMNS = ("path", "label", "model_said", "chosen_by", "turn")
MODEL, RANDOM, GRID, USER = "model", "random", "grid", "user"
"""What `chosen_by` can be."""
_MAX_NAME = 200


@dataclass(frozen=True)
class Row:
    path: str
    label: str = ""
    """As it is written. It is empty until the image is labelled or skipped."""
    model_said: str = ""
    """The answer that was on the screen, from a model that had not learned the label."""
    chosen_by: str = ""
    turn: str = ""
    """Counts up, so that the labels keep their order when the sheet is sorted."""
    image: Path | None = None
    meaning: Label | None = None
    """The class that `label` names. None for a skip."""
    others: dict[int, str] = field(default_factory=dict)
    """The cells of the user's own columns, by their position."""
    is_added: bool = False
    """Whether the page added the row, which then goes with its label."""

    @property
    def order(self) -> int:
        whole = self.turn.removesuffix(".0")  # As pandas saves a column with blanks.
        return int(whole) if whole.isdecimal() else 0


class Sheet:
    """Rows and columns that the user or another server wrote are kept, whenever they came."""

    rows: tuple[Row, ...]
    _header: list[str]

    def __init__(self, labels: AnyPath, source: Source, classes: Sequence[Label]) -> None:
        self.name, self.file = os.fspath(labels), local_path(labels, "labels").resolve()
        self._source, self._classes = source, classes
        folder = next(parent for parent in self.file.parents if parent.exists())
        if self.file.suffix.lower() != ".csv" or self.file.is_dir():
            raise UserError(f"`labels={labels}` must name a .csv file")
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise UserError(f"cannot write `labels={labels}`: {folder} is not a writable folder")
        self.skip = "?" if "skip" in map(name_key, map(str, classes)) else "skip"
        self._read()

    @property
    def classes(self) -> list[Label]:
        """The model's, and those that the labels add."""
        given = {row.meaning for row in self.rows if row.meaning is not None}
        return sorted(given.union(self._classes))

    def meaning(self, label: str) -> Label | None:
        """The class that a typed name means, however it is spelled; else a new one."""
        if label in ("", self.skip):
            return None
        if label in (known := {shown(name): name for name in self.classes}):
            return known[label]
        if not label.strip() or not label.isprintable() or len(label) > _MAX_NAME:
            raise UserError(f"a class's name is one line of 1 to {_MAX_NAME} characters")
        if name_key(label) in ("skip", "?"):
            raise UserError(f"{label!r} marks a skipped image; give the class another name")
        return spelled([Given("", label.strip(), "the label")], self.classes, [label])[0].label

    def refresh(self) -> bool:
        """Reads it again if someone else has written it, and says whether they had."""
        if has_changed := self._stamp != self._stamp_now():
            self._read()
        return has_changed

    @contextmanager
    def editing(self) -> Iterator[list[Row]]:
        """Yields the latest rows, to change in place. They are on the disk when the block ends."""
        with watching_disk("free some space, and label again"), replacing(self.file) as scratch:
            self.refresh()
            rows = list(self.rows)
            yield rows
            write_sheet(scratch, self._header, map(self._cells, rows))
            if self.file.exists():
                shutil.copymode(self.file, scratch)
                self._keep_original()
            stamp = _stamp_of(scratch)
        sync(self.file.parent)
        self.rows, self._stamp, self._is_ours = tuple(rows), stamp, True

    def _keep_original(self) -> None:
        """Rewriting keeps every cell of the table, but not a title above it, or its separator."""
        original = self.file.with_name(f"{self.file.name}.original")
        if not self._is_ours and not original.exists():
            with replacing(original) as scratch:
                shutil.copy2(self.file, scratch)

    def _cells(self, row: Row) -> list[str]:
        cells = row.others | {at: getattr(row, name) for name, at in self._positions.items()}
        return [cells.get(at, "") for at in range(len(self._header))]

    def _read(self) -> None:
        stamp, header = self._stamp_now(), list(COLUMNS)
        records: dict[str, list[str]] = {}
        if stamp and self.file.stat().st_size:
            table = read_table(self.file, lambda cell: os.path.isfile(self._source.root / cell))
            header = table.columns
            records = {f"{self.file}, {table.unit} {at}": cells for at, cells in table.records}
        keys = list(map(name_key, header))
        if keys.count("path") != 1 or keys.count("label") != 1:
            raise UserError(
                f"{self.name} needs one column named path and one named label; "
                "rename them, or give another `labels`"
            )
        missing = [name for name in COLUMNS if name_key(name) not in keys]
        keys += map(name_key, missing)
        positions = {name: keys.index(name_key(name)) for name in COLUMNS}

        def row_of(cells: list[str]) -> Row:
            others = dict(enumerate(cells))
            path, label, said, chosen_by, turn = (others.pop(at, "") for at in positions.values())
            return Row(path, label, said, chosen_by, turn, others=others)

        self.rows = tuple(self._resolved({at: row_of(one) for at, one in records.items()}))
        self._header, self._positions = header + missing, positions
        self._stamp, self._is_ours = stamp, not missing

    def _resolved(self, rows: dict[str, Row]) -> Iterator[Row]:
        """With the images and classes that `adapt` takes them to mean, by `Given.where`."""
        labelled = self.file if any(row.label for row in rows.values()) else None
        given = {one.where: one for one in read_labels(labelled, self._source, self._classes)}
        for where, row in rows.items():
            if one := given.get(where):
                yield replace(row, image=Path(os.path.abspath(str(one.image))), meaning=one.label)
            elif row.label:  # Its image has been deleted.
                yield row
            else:
                yield replace(row, image=Path(os.path.abspath(self._source.root / row.path)))

    def _stamp_now(self) -> tuple[int, ...]:
        return _stamp_of(self.file) if self.file.exists() else ()


def shown(label: Label | None) -> str:
    """A class's name, as the page has it."""
    return printable(str(label))


def _stamp_of(file: Path) -> tuple[int, ...]:
    status = file.stat()
    return status.st_ino, status.st_mtime_ns, status.st_size
