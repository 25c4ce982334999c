"""`out`: what a command may replace, checked before the work and again before replacing."""

import csv
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from fc_tf.utils.errors import UserError
from fc_tf.utils.files import AnyPath, local_path, replacing, watching_disk
from fc_tf.utils.sheets import to_cell

CARD = Path("assets.extra", "fc_tf.json")
"""Marks a SavedModel as ours. TensorFlow leaves assets.extra/ to the application."""
TO_LABEL, TO_CHECK = "to_label.csv", "to_check.csv"
RUN_FILES = (
    *("config.json", "flags.cfg", "provenance.json", "metrics.jsonl", "tensorboard", "checkpoints"),
    *("export", "extractor.keras", "target_pca.json", "loss.json", "result.json"),
)
"""What a run writes in its folder."""

_MODEL_FILES = (
    *("saved_model.pb", "fingerprint.pb", "variables/variables.*"),
    *("assets.extra/fc_tf*", "report.html", "report.json", TO_LABEL, TO_CHECK),
)
_OUTPUT_SUFFIXES = (".csv", ".html", ".keras", ".npz", ".onnx", ".tflite")
_LITTER = ".DS_Store"


@dataclass(frozen=True)
class Output:
    """Where a command will write. Making one checks it, so do that before any long work.

    `inputs` are the files and folders that the command reads. In such a folder, only files of the
    kinds that fc_tf writes may be replaced, so list a label file by itself.
    """

    name: str
    """As the user gave it."""
    path: Path
    is_model: bool
    overwrite: bool
    inputs: tuple[AnyPath, ...]
    keyword: str
    """The one that took `name`, for messages."""
    keeps_sheet: bool = False
    """Whether the labels in its to_check.csv have been read, and will be written again."""

    @classmethod
    def file(cls, out: AnyPath, overwrite: bool, inputs: Iterable[AnyPath] = ()) -> "Output":
        return cls(os.fspath(out), _resolved(out, "out"), False, overwrite, tuple(inputs), "out")

    @classmethod
    def model_folder(
        cls,
        out: AnyPath,
        overwrite: bool,
        inputs: Iterable[AnyPath] = (),
        keyword: str = "out",
        keeps_sheet: bool = False,
    ) -> "Output":
        """A SavedModel with its reports. It may replace the model that it was made from."""
        path = _resolved(out, keyword)
        return cls(os.fspath(out), path, True, overwrite, tuple(inputs), keyword, keeps_sheet)

    def __post_init__(self) -> None:
        self._check()

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yields where to write: a free path for a file, or an empty folder for a model."""
        advice = f"{self.name} is as it was, so free some space and run the same command"
        with watching_disk(advice), replacing(self.path) as scratch:
            if self.is_model:
                scratch.mkdir()
            yield scratch
            self._check()

    @property
    def _advice(self) -> str:
        return f"give another `{self.keyword}`"

    def _check(self) -> None:
        path, given = self.path, f"`{self.keyword}={self.name}`"
        folder = next((parent for parent in path.parents if parent.exists()), path)
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise UserError(f"cannot write {given}: {folder} is not a writable folder")
        if owner := _owner(path):
            raise UserError(f"{self.name} belongs to {owner}; {self._advice}")
        if not path.exists():
            return
        if self.is_model:
            if path.is_mount() or path == Path.cwd():  # A model takes the place of its folder.
                raise UserError(f"{given} cannot be replaced; name a new folder inside it")
            if path.is_dir() and not _files_in(path):
                return
            self._check_is_only_a_model()
        elif not path.is_file():
            raise UserError(f"{given} is a folder or a device; name a file")
        if any(map(self._would_replace, self.inputs)):
            raise UserError(f"{given} would replace an input; {self._advice}")
        if not self.overwrite:
            raise UserError(f"{self.name} exists; {self._advice}, or add `overwrite`")

    def _check_is_only_a_model(self) -> None:
        """Replacing a folder deletes all that is in it."""
        refusal = f"{self.name} exists and is not just a model from fc_tf"
        if not (self.path / CARD).is_file() and not is_check_report(self.path):
            raise UserError(f"{refusal}; {self._advice}")
        for file in _files_in(self.path):
            if not _is_model_file(file):
                raise UserError(f"{refusal}: it holds {file}; move that, or {self._advice}")
        for sheet in (TO_LABEL,) if self.keeps_sheet else (TO_LABEL, TO_CHECK):
            if _is_filled_in(self.path / sheet):
                raise UserError(
                    f"{Path(self.name, sheet)} has been filled in, and would be lost; "
                    f"move it, or {self._advice}"
                )

    def _would_replace(self, given: AnyPath) -> bool:
        read = Path(os.path.realpath(os.path.expanduser(given)))
        if not os.fspath(given) or not read.exists():
            return False
        if self.is_model:
            return self.path in read.parents
        if read.is_dir():
            return read in self.path.parents and not _is_output(self.path)
        return read.samefile(self.path)


def _resolved(out: AnyPath, keyword: str) -> Path:
    return Path(os.path.realpath(local_path(out, keyword)))


def _owner(path: Path) -> str:
    """The run, model or study among whose own files `path` is, if any."""
    if path.name == "study.json" and path.exists():
        return f"the study {path.parent}"
    for folder in path.parents:
        inside = path.relative_to(folder)
        if inside.parts[0] in RUN_FILES and is_run(folder):
            return f"the run {folder}"
        if _is_model_file(inside) and (folder / CARD).is_file():
            return f"the model {folder}"
    return ""


def is_run(folder: Path) -> bool:
    marks = [(folder / name).is_file() for name in ("config.json", "flags.cfg", "result.json")]
    return marks[0] and any(marks[1:])


def is_check_report(folder: Path) -> bool:
    """`check` without labels writes no model."""
    return (folder / TO_CHECK).is_file() and not (folder / CARD).exists()


def _is_output(file: Path) -> bool:
    """Ours has a format version, which tells it from a JSON file of labels."""
    if file.suffix == ".json":
        return re.match(rb'{\s*"format": \d', file.read_bytes()) is not None
    return file.suffix in _OUTPUT_SUFFIXES


def _is_model_file(inside: Path) -> bool:
    return any(fnmatchcase(inside.as_posix(), pattern) for pattern in _MODEL_FILES)


def _files_in(folder: Path) -> list[Path]:
    files = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.relative_to(folder) for path in files if path.name != _LITTER)


def _is_filled_in(sheet: Path) -> bool:
    """One that no longer reads as it was written counts too: a spreadsheet has saved it."""
    if not sheet.exists():
        return False
    try:
        written = []
        if sheet.name == TO_CHECK:  # It is written with the labels that `check` was given.
            rows = json.loads(sheet.with_name("report.json").read_bytes())["to_check"]
            written = [to_cell(row["label"], "label") for row in rows if row["path"]]
        with sheet.open(encoding="utf-8-sig", newline="") as file:
            found = [row.get("label") for row in csv.DictReader(file)]
    except (FileNotFoundError, ValueError, KeyError, csv.Error):
        return True
    return any(label != "" for label in found) and found != written
