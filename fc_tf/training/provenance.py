"""What a run was trained from, told by content, and whether it is still so. No TensorFlow."""

import hashlib
import json
import os
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fc_tf import migrations
from fc_tf.data.benchmark import Benchmark, Source, plan_benchmark
from fc_tf.data.fingerprint import Fingerprint
from fc_tf.data.images.preprocess import Preprocess
from fc_tf.methods.config import RunConfig
from fc_tf.methods.loss_file import find_learned
from fc_tf.training import checkpoints
from fc_tf.training.run_folder import RunFolder, other_paths, path_settings
from fc_tf.utils.errors import UserError
from fc_tf.utils.files import reading_json, write_json
from fc_tf.utils.settings import Settings

if TYPE_CHECKING:
    from fc_tf.training.devices import Machine

FORMAT = 1
_ORDER_SAMPLE = 32

Fingerprints = dict[str, Fingerprint]
"""By the domain's name."""
_TRAINING_RESULT = "method", "seed", "steps", "sources", "targets"


@dataclass(frozen=True)
class Provenance:
    sources: Fingerprints
    targets: Fingerprints
    inherited: list[Fingerprint]
    """Of the sources of the run that this one started from, and so on back."""
    order: dict[str, str]
    """Of each source's training images: a fingerprint ignores it, and the batches follow it."""
    files: dict[str, str]
    """A digest of what each flag that names weights or a loss points to."""
    preprocess: Preprocess | None
    drawn_by_seed: bool
    """Whether each seed has other images, as in Rotated MNIST."""
    machine: dict[str, str] = field(default_factory=dict)
    """The device and the precision that `auto` became."""

    @classmethod
    def of(cls, config: RunConfig, benchmark: Benchmark) -> "Provenance":
        earlier = cls.read(RunFolder(Path(config.init_from))) if config.init_from else None
        return cls(
            {source.name: source.fingerprint for source in benchmark.sources},
            {target.name: target.fingerprint for target in benchmark.targets},
            earlier.trained_on if earlier else [],
            {source.name: _order(source) for source in benchmark.sources},
            file_digests(config),
            benchmark.preprocess,
            config.dataset == "rotated_mnist",
        )

    @classmethod
    def read(cls, folder: RunFolder) -> "Provenance | None":
        """None for a run of the first release, which stored none."""
        if not folder.provenance.exists():
            return None
        with reading_json(folder.provenance, FORMAT) as content:
            preprocess = content["preprocess"]
            return cls(
                _from_json(content["sources"]),
                _from_json(content["targets"]),
                [Fingerprint.from_json(one) for one in content["inherited"]],
                dict(content["order"]),
                dict(content["files"]),
                migrations.stored_preprocess(preprocess) if preprocess else None,
                content["drawn_by_seed"],
                {key: content["machine"][key] for key in ("device", "precision")},
            )

    def write(self, folder: RunFolder) -> None:
        content = {
            "format": FORMAT,
            "sources": {name: one.to_json() for name, one in self.sources.items()},
            "targets": {name: one.to_json() for name, one in self.targets.items()},
            "inherited": [one.to_json() for one in self.inherited],
            "order": self.order,
            "files": self.files,
            "preprocess": self.preprocess.to_json() if self.preprocess else None,
            "drawn_by_seed": self.drawn_by_seed,
            "machine": self.machine,
        }
        write_json(folder.provenance, content)

    @property
    def read_domains(self) -> Fingerprints:
        """Those that any other run on the same files would fingerprint alike."""
        as_released = self.preprocess and not self.preprocess.keep_contrast
        return {} if self.drawn_by_seed or as_released else self.sources | self.targets

    @property
    def trained_on(self) -> list[Fingerprint]:
        return [*self.sources.values(), *self.inherited]

    @property
    def digest(self) -> int:
        """Of all that training reads."""
        sources = {name: one.to_json() for name, one in self.sources.items()}
        return zlib.crc32(json.dumps([sources, self.order, self.files]).encode())

    def changes_to_training(self, now: "Provenance") -> Iterator[str]:
        """Why `now` would not go on as this run began."""
        if list(self.sources) != list(now.sources):
            yield f"the sources have changed from {', '.join(self.sources)}"
        yield from changed_domains(self.sources, now.sources, "source")
        yield from changed_files(self.files, now.files)
        for name in _differing(self.order, now.order):
            yield f"the source images have changed ({name} has them in another order)"


def _from_json(content: Mapping[str, Any]) -> Fingerprints:
    return {name: Fingerprint.from_json(one) for name, one in content.items()}


def changed_domains(before: Fingerprints, now: Fingerprints, role: str) -> Iterator[str]:
    for name in _differing(before, now):
        had, has = before[name].images, now[name].images
        how = f"had {had}, and has {has}" if had != has else "has other images, labels or splits"
        yield f"the {role} images have changed ({name} {how})"


def changed_files(before: Mapping[str, str], now: Mapping[str, str]) -> Iterator[str]:
    for flag in _differing(before, now):
        yield f"the weights or values in `{flag}` have changed"


def file_digests(config: RunConfig) -> dict[str, str]:
    """Of those that are still there."""
    files = {"backbone": config.backbone, "weights": config.weights}
    if config.init_from:
        files["init_from"] = str(RunFolder(Path(config.init_from)).checkpoint("best"))
    digests = {}
    for flag, path in files.items():
        if os.path.isabs(path) and os.path.isfile(path):
            with open(path, "rb") as file:
                digests[flag] = hashlib.file_digest(file, "sha256").hexdigest()[:24]
    if os.path.isabs(config.loss) and os.path.exists(config.loss):
        learned = find_learned(config.loss)
        assert learned
        digests["loss"] = hashlib.sha256(np.array(learned.coefficients).data).hexdigest()[:24]
    return digests


def _differing(before: Mapping[str, object], now: Mapping[str, object]) -> list[str]:
    return [name for name in before if name in now and before[name] != now[name]]


def _order(source: Source) -> str:
    split = source.train
    sample = split.read(np.linspace(0, len(split) - 1, _ORDER_SAMPLE).astype(int))
    return hashlib.sha256(split.labels.tobytes() + sample.tobytes()).hexdigest()[:24]


def stored_preprocess(config: RunConfig, folder: RunFolder) -> Preprocess | None:
    """How a run that has begun reads its images, as it must to its end."""
    if not folder.checkpoint("latest").exists() and not folder.result.exists():
        return None
    stored = Provenance.read(folder)
    return stored.preprocess if stored else migrations.first_release_preprocess(config.image_size)


def with_first_precision(config: RunConfig, folder: RunFolder) -> RunConfig:
    """A run keeps what `precision=auto` first became, on whatever device it goes on."""
    stored = Provenance.read(folder) if folder.checkpoint("latest").exists() else None
    return replace(config, precision=stored.machine["precision"]) if stored else config


def begin(
    config: RunConfig,
    benchmark: Benchmark,
    machine: "Machine",
    folder: RunFolder,
    settings: Settings | None,
) -> None:
    """Refuses to resume from anything else than the run began with. Then records what it has.

    A worker that is not the chief gives no `settings`, and records nothing.
    """
    now = replace(Provenance.of(config, benchmark), machine=machine.description)
    if len(set(machine.gathered(now.digest))) > 1:
        raise UserError("the workers have different images or weights; give them all the same")
    if folder.checkpoint("latest").exists():
        stored = Provenance.read(folder)
        if stored:
            change = next(stored.changes_to_training(now), "")
        else:
            change = _change_since_release(benchmark, folder)
        if change:
            raise UserError(f"{change} since {folder.path} began; give another `run_dir`")
    if settings is not None:
        now.write(folder)
        folder.write_settings(settings)


def finished_result(config: RunConfig, folder: RunFolder, decisive: Settings) -> dict[str, Any]:
    """A finished run's result, which says so if the run's files are no longer what they were.

    Given other paths than its own, the run is taken only if they hold the same.
    """
    folder.tidy()
    is_search = decisive["method"] == "learn_loss"
    result = folder.read_result("warnings", *(() if is_search else _TRAINING_RESULT))
    stored = Provenance.read(folder)
    if stored is None or not path_settings(decisive):
        return result
    has_moved = other_paths(folder.read_settings(), decisive)
    try:
        now = Provenance.of(config, plan_benchmark(config, stored.preprocess).load())
    except UserError:
        if has_moved:
            raise
        return result  # A result outlives its data.
    changes = [
        *stored.changes_to_training(now),
        *changed_domains(stored.targets, now.targets, "target"),
    ]
    if not changes:
        return result
    message = f"{changes[0]} since {folder.path} was trained"
    if has_moved:
        raise UserError(f"{message}; give another `run_dir`")
    warning = f"{message}, so its result is out of date; to train again, give another `run_dir`"
    return {**result, "warnings": [*result["warnings"], warning]}


def _change_since_release(benchmark: Benchmark, folder: RunFolder) -> str:
    """The first release's checkpoints hold a hash of each source's paths, sizes and times."""
    content: Mapping[str, Any] = checkpoints.load(folder.checkpoint("latest"))
    if "data" not in content:
        raise UserError(f"{folder.provenance} is missing; restore it, or give another `run_dir`")
    assert benchmark.dataset and benchmark.preprocess
    sources = (benchmark.dataset.listings[source.name] for source in benchmark.sources)
    keys = [migrations.first_release_key(one, benchmark.preprocess.size) for one in sources]
    is_same = content["data"] == keys
    return "" if is_same else "the source images have changed"
