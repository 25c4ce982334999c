"""The run folder and its formats. Imports no TensorFlow."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from fc_tf.core.atomic import PARTIAL, remove, watching_disk
from fc_tf.core.errors import UserError
from fc_tf.core.files import read_json, write_json, write_text
from fc_tf.core.paths import local_path
from fc_tf.core.settings import Settings, as_flag, changed

FORMAT = 1
LATER_SETTINGS: Settings = {"lr_schedule": "constant", "pretrain_share": 0.0}
"""Those that a stored run or study may lack, each with the value under which it then ran."""

Record = dict[str, float]
"""One line of metrics.jsonl: the step, and values by their TensorBoard tags."""

_OWN = (
    *("config.json", "flags.cfg", "data.json", "metrics.jsonl", "tensorboard", "checkpoints"),
    *("export", "extractor.keras", "target_pca.json", "loss.json", "result.json"),
)


class FolderBusy(UserError):
    """Another process is writing to the folder."""


def folder_name(text: str) -> str:
    """A name that any file system takes, and that differs for different texts."""
    safe = re.sub(r"[^A-Za-z0-9_+=-]", "_", text)[:80]
    return safe if safe == text else f"{safe}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def choose(cls, run_dir: str, name: str, decisive: Settings) -> "RunFolder":
        """`run_dir`, or a folder under runs/ that only the same settings would lead to."""
        named = dict(item for item in decisive.items() if item not in LATER_SETTINGS.items())
        digest = hashlib.sha256(json.dumps(named, sort_keys=True).encode()).hexdigest()
        return cls(local_path(run_dir or f"runs/{folder_name(name)}-{digest[:6]}", "--run_dir"))

    @property
    def config(self) -> Path:
        return self.path / "config.json"

    @property
    def flags(self) -> Path:
        return self.path / "flags.cfg"

    @property
    def result(self) -> Path:
        return self.path / "result.json"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def projection(self) -> Path:
        return self.path / "target_pca.json"

    @property
    def tensorboard(self) -> Path:
        return self.path / "tensorboard"

    @property
    def export(self) -> Path:
        return self.path / "export"

    @property
    def extractor(self) -> Path:
        return self.path / "extractor.keras"

    def checkpoint(self, name: str) -> Path:
        """`latest` is the state to resume from, `best` the weights that were selected."""
        return self.path / "checkpoints" / f"{name}.npz"

    def owns(self, inside: Path) -> bool:
        """Whether this is a run's folder, and the run writes `inside`, a path relative to it."""
        is_run = self.config.is_file() and (self.flags.is_file() or self.result.is_file())
        return inside.parts[0] in _OWN and is_run

    def read_settings(self) -> dict[str, Any]:
        settings = read_json(self.config, FORMAT)
        del settings["format"]
        return settings

    def read_result(self) -> dict[str, Any]:
        return read_json(self.result, FORMAT)

    def read_metrics(self) -> list[Record]:
        """The whole lines; a killed run may leave part of one more."""
        text = self.metrics.read_text(encoding="utf-8") if self.metrics.exists() else ""
        return [json.loads(line) for line in text.split("\n")[:-1]]

    def check_settings(self, decisive: Settings) -> None:
        """Refuses a folder that holds anything but a run with these settings."""
        if not self.config.exists():
            if self.path.is_file() or any(p.name[0] != "." for p in self.path.glob("*")):
                raise UserError(f"{self.path} exists and is no run folder; give another --run_dir")
            return
        if differences := changed({**LATER_SETTINGS, **self.read_settings()}, decisive):
            raise UserError(
                f"{self.path} holds a run with other settings: {differences}; "
                "give another --run_dir"
            )

    @contextmanager
    def claim(self, settings: Settings, decisive: Settings) -> Iterator[None]:
        """Makes this process the only writer, and records the settings if the folder is new."""
        self.check_settings(decisive)
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(timeout=0)
        except filelock.Timeout:
            raise FolderBusy(
                f"{self.path} is in use by another process; wait, or give another --run_dir"
            ) from None
        with lock:
            self.check_settings(decisive)
            for name in (*_OWN, "latest.npz", "best.npz"):
                for leftover in list(self.path.rglob(f"{PARTIAL}*{name}")):
                    remove(leftover)
            if not self.result.exists():
                write_json(self.config, {"format": FORMAT, **settings})
                flags = "".join(f"{as_flag(*item)}\n" for item in settings.items())
                write_text(self.flags, flags)
            try:
                yield
            except UserError:
                # The run never began, so the corrected command may use the folder.
                if not self.metrics.exists() and not self.result.exists():
                    self.config.unlink()
                    self.flags.unlink()
                raise

    def watching_disk(self) -> AbstractContextManager[None]:
        return watching_disk(
            f"{self.path} keeps its last checkpoint, so free some space and run the same command"
        )

    def write_result(self, result: Mapping[str, Any]) -> None:
        write_json(self.result, {"format": FORMAT, **result})
