"""A run's data, checked against what its folder began with. Imports no TensorFlow by itself."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from fc_tf import migrations
from fc_tf.data.benchmark import Benchmark
from fc_tf.data.images.preprocess import Preprocess
from fc_tf.data.plan import plan_benchmark
from fc_tf.methods.config import RunConfig
from fc_tf.training import checkpoints
from fc_tf.training.provenance import Provenance, changed_domains
from fc_tf.training.run_folder import RunFolder, other_paths, path_settings
from fc_tf.utils.errors import UserError
from fc_tf.utils.settings import Settings

if TYPE_CHECKING:
    from fc_tf.training.devices import Machine

_TRAINING_RESULT = "method", "seed", "steps", "sources", "targets"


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
    is_same = content["data"] == [source.train.key for source in benchmark.sources]
    return "" if is_same else "the source images have changed"
