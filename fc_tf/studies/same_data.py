"""Runs can be compared only if they saw the same data, which their provenance tells.

The first release's runs have none, and are taken on trust.
"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fc_tf.data.benchmark import Benchmark, plan_benchmark
from fc_tf.data.config import DataConfig
from fc_tf.studies.design import Run
from fc_tf.studies.study import RunKey, Study, learns_loss
from fc_tf.training.provenance import Provenance, changed_domains, changed_files
from fc_tf.training.resolve import make_config
from fc_tf.training.run_folder import RunFolder, path_settings
from fc_tf.utils.errors import UserError
from fc_tf.utils.settings import declared

_NAMING_THE_DATA = declared(DataConfig).keys() - {
    *("sources", "heads", "val_fraction", "images_per_domain"),
    *("image_size", "augment", "crop_padding"),
}


class _Seen(NamedTuple):
    variant: str
    folder: Path
    provenance: Provenance


def check_same_data(study: Study | None, folders: dict[RunKey, RunFolder]) -> None:
    """Refuses finished runs that differ in their data."""
    seen = _distinct(folders)
    for position, run in enumerate(seen):
        for earlier, change in _changes(study, seen[:position], run):
            raise UserError(
                f"{change} between {earlier} and {run.folder}, so these cannot be compared; "
                "delete the runs on the older data, and sweep again"
            )


def check_data_is_unchanged(folder: Path, study: Study, pending: Sequence[Run]) -> None:
    """Refuses to add runs to the study in `folder` if its files are not what its runs saw."""
    stored = Study.read(folder)
    if stored is None:
        return
    study = stored.extended(study, folder)
    folders = {key: RunFolder(folder / key.path) for key in study.runs()}
    seen = _distinct({key: run for key, run in folders.items() if run.result.exists()})
    if not seen:
        return
    loaded: dict[DataConfig, Benchmark] = {}
    for run in {run.key._replace(seed=0, trial=0): run for run in pending}.values():
        # A loss that the study learns has no file yet.
        config = make_config(run.settings, **({"loss": "ce"} if run.loss_search else {}))
        if not path_settings(config.flat()):
            continue
        data = config.part(DataConfig)
        loaded[data] = loaded.get(data) or plan_benchmark(config).load()
        now = _Seen(run.key.variant, folder, Provenance.of(config, loaded[data]))
        for earlier, change in _changes(study, seen, now):
            raise UserError(
                f"{change} since {earlier} was trained, so new runs could not be compared with "
                "it; give another `study_dir`"
            )


def _distinct(folders: dict[RunKey, RunFolder]) -> list[_Seen]:
    """Of the runs of a variant that saw the same, the first."""
    seen: dict[object, _Seen] = {}
    for key, folder in folders.items():
        if provenance := Provenance.read(folder):
            content = key.variant, *provenance.read_domains.items(), *provenance.files.items()
            seen.setdefault(content, _Seen(key.variant, folder.path, provenance))
    return list(seen.values())


def _changes(
    study: Study | None, others: Iterable[_Seen], run: _Seen
) -> Iterator[tuple[Path, str]]:
    """How `run` differs from each of the others, in what the study means to be the same."""
    mine = run.provenance
    for variant, folder, theirs in others:
        apart = _set_apart(study, variant, run.variant)
        shared_files = {flag: file for flag, file in theirs.files.items() if flag not in apart}
        changes = list(changed_files(shared_files, mine.files))
        if not apart & _NAMING_THE_DATA:
            changes += changed_domains(theirs.read_domains, mine.read_domains, "study's")
        yield from ((folder, change) for change in changes)


def _set_apart(study: Study | None, one: str, other: str) -> set[str]:
    """The settings in which two variants' runs are meant to differ."""
    if study is None or not {one, other} <= study.variants.keys():
        return {"loss"}
    first, second = study.settings_of(one), study.settings_of(other)
    apart = {name for name in first.keys() & second.keys() if first[name] != second[name]}
    return apart | {"loss"} if learns_loss(first) or learns_loss(second) else apart
