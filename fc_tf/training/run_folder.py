"""The run folder and its formats. Imports no TensorFlow."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import Field, dataclass
from pathlib import Path
from typing import Any

from fc_tf import migrations
from fc_tf.data.config import DataConfig
from fc_tf.methods.config import GROUPS, ModelConfig
from fc_tf.training.presets import flag_file
from fc_tf.utils.errors import UserError
from fc_tf.utils.files import (
    leftovers,
    local_path,
    locked,
    naming_damage,
    read_json,
    remove,
    watching_disk,
    write_json,
    write_text,
)
from fc_tf.utils.outputs import RUN_FILES
from fc_tf.utils.settings import Settings, changed, declared

FORMAT = 1
_LOCK = ".lock"

Record = dict[str, float]
"""One line of metrics.jsonl: the step, and values by their TensorBoard tags."""


class FolderBusy(UserError):
    """Another process is writing to the folder."""


def folder_name(text: str) -> str:
    """A name that any file system takes, and that differs for different texts."""
    safe = re.sub(r"[^A-Za-z0-9_+=-]", "_", text)[:80]
    return safe if safe == text else f"{safe}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def check_complete(
    settings: Settings, fields: Mapping[str, Field[Any]], but: Iterable[str] = ()
) -> None:
    """Raises `KeyError` if stored settings lack one that decides a result."""
    for name in sorted(fields.keys() - {*settings, *but}):
        if not fields[name].metadata["neutral"]:
            raise KeyError(name)


def path_settings(settings: Settings) -> set[str]:
    """Those of the settings that name a file or a folder, and not a built-in thing."""
    paths = {name for name in ("data_dir", "class_names", "init_from") if settings.get(name)}
    for name in ("backbone", "weights", "loss"):
        value = settings.get(name)
        if value and not value.isidentifier() and not value.startswith("hf:"):
            paths.add(name)
    return paths


def other_paths(old: Settings, new: Settings) -> set[str]:
    """The settings that name a path in both, and not the same one."""
    return {name for name in path_settings(old) & path_settings(new) if old[name] != new[name]}


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def choose(cls, run_dir: str, name: str, decisive: Settings) -> "RunFolder":
        """`run_dir`, or the folder under runs/ that has these settings, or else a new one."""
        if run_dir:
            return cls(local_path(run_dir, "run_dir"))
        for path in sorted(Path("runs").glob(f"{folder_name(name)}-??????")):
            with suppress(UserError, OSError):
                if not changed(cls(path).read_settings(), decisive):
                    return cls(path)
        digest = hashlib.sha256(json.dumps(decisive, sort_keys=True).encode()).hexdigest()
        return cls(Path(f"runs/{folder_name(name)}-{digest[:6]}"))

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
    def provenance(self) -> Path:
        return self.path / "provenance.json"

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

    @property
    def loss(self) -> Path:
        return self.path / "loss.json"

    def checkpoint(self, name: str) -> Path:
        """`latest` is the state to resume from, `best` the weights that were selected."""
        return self.path / "checkpoints" / f"{name}.npz"

    def read_settings(self, *needed: str) -> dict[str, Any]:
        """Unless only some are `needed`, all that decide a result must be there."""
        settings = migrations.run_settings(read_json(self.config, FORMAT, ("method", *needed)))
        if not needed:
            groups = (DataConfig, ModelConfig) if settings["method"] == "learn_loss" else GROUPS
            with naming_damage(self.config):
                check_complete(settings, declared(*groups))
        del settings["format"]
        return settings

    def write_settings(self, settings: Settings) -> None:
        write_json(self.config, {"format": FORMAT, **settings})
        write_text(self.flags, flag_file(settings))

    def read_result(self, *needed: str) -> dict[str, Any]:
        return read_json(self.result, FORMAT, needed)

    def read_metrics(self) -> list[Record]:
        """The whole lines. A kill may leave part of one more, and a power cut NULs anywhere."""
        records = []
        for line in self.metrics.read_bytes().split(b"\n")[:-1] if self.metrics.exists() else ():
            with suppress(ValueError, TypeError, AttributeError):
                record = json.loads(line.decode().rpartition("\0")[2])
                if "step" in record and all(type(x) in (int, float) for x in record.values()):
                    records.append(record)
        return records

    def check_settings(self, decisive: Settings) -> None:
        """Refuses a folder that holds anything but a run with these settings.

        Paths may differ where the run has a provenance, by which their content is then compared.
        """
        # Listed first, since a rival may begin the run at any moment, with its config.json.
        is_taken = self.path.is_file() or any(p.name[0] != "." for p in self.path.glob("*"))
        if not self.config.exists():
            if is_taken:
                raise UserError(f"{self.path} exists and is no run folder; give another `run_dir`")
            return
        stored = self.read_settings()
        moved = other_paths(stored, decisive) if self.provenance.exists() else ()
        if differences := changed(stored, {k: v for k, v in decisive.items() if k not in moved}):
            raise UserError(
                f"{self.path} holds a run with other settings: {differences}; "
                "give another `run_dir`"
            )

    def holds(self, decisive: Settings, release: str) -> bool:
        """Whether a run with these settings, resolved under `release`, has begun here."""
        self.check_settings(decisive)
        if not self.config.exists():
            return False
        today = migrations.RELEASES[0]
        return release == today or self.read_settings()["defaults"] != today

    @contextmanager
    def claim(self, settings: Settings, decisive: Settings) -> Iterator[None]:
        """Makes this process the only writer, and records the settings if the folder is new."""
        self.check_settings(decisive)
        self.path.mkdir(parents=True, exist_ok=True)
        with self._alone():
            self.check_settings(decisive)
            if not self.config.exists():
                self.write_settings(settings)
            try:
                yield
            except UserError:
                # Nothing was saved, so the corrected command may use the folder.
                if not self.checkpoint("latest").parent.exists() and not self.result.exists():
                    for written in (self.tensorboard, self.metrics, self.provenance, self.flags):
                        remove(written)
                    self.config.unlink()
                raise

    def tidy(self) -> None:
        """Clears up after a run that was killed just as it finished, and is not claimed again."""
        if (self.path / _LOCK).exists():
            with suppress(FolderBusy, OSError), self._alone():  # It may be read-only.
                pass

    @contextmanager
    def _alone(self) -> Iterator[None]:
        busy = f"{self.path} is in use by another process; wait, or give another `run_dir`"
        with locked(self.path / _LOCK, FolderBusy(busy)):
            for folder in (self.path, self.checkpoint("latest").parent):
                for leftover in leftovers(folder, *RUN_FILES, "latest.npz", "best.npz"):
                    remove(leftover)
            yield

    def watching_disk(self) -> AbstractContextManager[None]:
        return watching_disk(
            f"{self.path} keeps its last checkpoint, so free some space and run the same command"
        )

    def write_result(self, result: Mapping[str, Any]) -> None:
        write_json(self.result, {"format": FORMAT, **result})
