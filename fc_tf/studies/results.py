"""A study's finished runs, which are refused unless their settings and data can be compared."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from fc_tf.data.config import DataConfig
from fc_tf.methods.catalog import METHODS
from fc_tf.methods.config import RunConfig
from fc_tf.studies.study import (
    BUILT_IN_VARIANTS,
    RESERVED_FOLDERS,
    RunKey,
    Study,
    differences,
    have_provenance,
    learns_loss,
)
from fc_tf.training.provenance import Provenance, changed_domains, changed_files
from fc_tf.training.run_folder import RunFolder
from fc_tf.utils.errors import UserError
from fc_tf.utils.files import naming_damage
from fc_tf.utils.settings import Settings, declared

_GENERAL = declared(RunConfig)
_FREE = {"target", "sources", "seed", "export"} | {
    name for name, field in _GENERAL.items() if field.metadata["neutral"]
}
_NAMING_THE_DATA = declared(DataConfig).keys() - {
    *("sources", "heads", "val_fraction", "images_per_domain"),
    *("image_size", "augment", "crop_padding"),
}


@dataclass(frozen=True)
class Finished:
    key: RunKey
    folder: RunFolder
    settings: dict[str, Any]
    result: dict[str, Any]

    def scores(self) -> dict[str, dict[str, float]]:
        """Every accuracy, by metric and then by target domain."""
        scores: dict[str, dict[str, float]] = defaultdict(dict)
        for domain, target in self.result.get("targets", {}).items():
            flat = {
                name: target.get(name) for name in ("accuracy", "unseen_accuracy", "svm", "knn")
            }
            for fraction, probes in target.get("fractions", {}).items():
                flat |= {f"{probe}@{fraction}": value for probe, value in probes.items()}
            flat |= {f"shots@{k}": shots["mean"] for k, shots in target.get("shots", {}).items()}
            flat["validation_accuracy"] = self.result.get("validation_accuracy")
            for metric, value in flat.items():
                if value is not None:
                    scores[metric][domain] = value
        return scores

    def target_score(self) -> float | None:
        scores = self.scores()
        by_domain = scores["accuracy"] or scores["svm"]
        return fmean(by_domain.values()) if by_domain else None


@dataclass(frozen=True)
class Results:
    folder: Path
    study: Study | None
    runs: dict[RunKey, Finished]
    missing: list[RunKey]

    @property
    def variants(self) -> list[str]:
        asked = self.study.variants if self.study else ()
        return list(dict.fromkeys([*asked, *(key.variant for key in self.runs)]))

    @property
    def searched(self) -> Study | None:
        return self.study if self.study and self.study.trials > 1 else None

    def chosen(self) -> list[Finished]:
        """One run for each method, target and seed: of several trials, the best-ranked."""
        if not self.searched:
            return list(self.runs.values())
        best: dict[RunKey, tuple[float, Finished]] = {}
        for key, score in self.trial_scores().items():
            cell = key._replace(trial=0)
            if cell not in best or score > best[cell][0]:
                best[cell] = score, self.runs[key]
        return [run for _, run in best.values()]

    def trial_scores(self) -> dict[RunKey, float]:
        scores = {key: self._trial_score(key) for key in self.runs if not key.fold}
        return {key: score for key, score in scores.items() if score is not None}

    def _trial_score(self, key: RunKey) -> float | None:
        assert self.study
        if self.study.select_by == "oracle":
            return self.runs[key].target_score()
        if self.study.select_by != "leave_one_source_out":
            return self.runs[key].result.get("validation_accuracy")
        folds = [self.runs.get(key._replace(fold=fold)) for fold in self.study.folds(key.target)]
        scores = [score for run in folds if run and (score := run.target_score()) is not None]
        return fmean(scores) if len(scores) == len(folds) else None


class DataSeen(NamedTuple):
    variant: str
    folder: Path
    provenance: Provenance


def read_results(folder: Path) -> Results:
    """Also takes in run folders that `sweep` did not make, if their settings fit."""
    study = Study.read(folder)
    asked = {key.path: key for key in (study.runs() if study else ())}
    found = {path.parent.relative_to(folder) for path in folder.rglob("result.json")}
    others = sorted(
        p for p in found - asked.keys() if p.parts and p.parts[0] not in RESERVED_FOLDERS
    )
    if not study and not others:
        raise UserError(f"{folder} holds no study; give the `study_dir` that sweep was given")
    runs: dict[RunKey, Finished] = {}
    for path in [*(path for path in asked if path in found), *others]:
        run = RunFolder(folder / path)
        settings = run.read_settings("target", "seed")
        key = asked.get(path) or _identify(path, settings)
        if key in runs:
            raise UserError(
                f"{runs[key].folder.path} and {run.path} are both {key.variant} on {key.target} "
                f"with seed {key.seed}; move one out of the study"
            )
        runs[key] = Finished(key, run, settings, run.read_result("targets"))
        with naming_damage(run.result):
            runs[key].scores()
    _check_same_settings(study, list(runs.values()))
    _check_same_data(study, data_seen({key: run.folder for key, run in runs.items()}))
    return Results(folder, study, runs, [key for key in asked.values() if key not in runs])


def _identify(path: Path, settings: Settings) -> RunKey:
    if len(path.parts) == 3 and path.name.startswith("seed"):
        variant = path.parts[0]
    else:
        named = (
            name for name, flags in BUILT_IN_VARIANTS.items() if flags.items() <= settings.items()
        )
        variant = next(named, settings["method"])
    return RunKey(variant, "+".join(settings["target"]), settings["seed"])


def _check_same_settings(study: Study | None, runs: list[Finished]) -> None:
    """A run must agree with the study's record, and with its variant's other runs."""
    by_content = have_provenance([run.folder for run in runs])
    firsts: dict[tuple[str, int], Finished] = {}
    for run in runs:
        variant, free = run.key.variant, set(_FREE)
        if study and variant in study.variants:
            origin, expected = "study.json", study.settings_of(variant)
            free |= {"loss"} if learns_loss(expected) else set()
        else:
            origin = "study.json" if study else str(runs[0].folder.path)
            expected = study.settings if study else runs[0].settings
            exempt = _own_settings(run) | (set() if study else _own_settings(runs[0]))
            expected = {name: expected[name] for name in expected if name not in exempt}
            free.add("loss")
        first = firsts.setdefault((variant, run.key.trial), run)
        references = {origin: {} if run.key.trial else expected}
        references.setdefault(str(first.folder.path), first.settings)
        settings = {name: value for name, value in run.settings.items() if name not in free}
        for name, reference in references.items():
            if changes := differences(reference, settings, by_content):
                raise UserError(
                    f"{name} has other settings than {run.folder.path}: {changes}; "
                    "move one out of the study, or let sweep record it as a variant"
                )


def _own_settings(run: Finished) -> set[str]:
    """Those in which a run that no study.json describes may differ from other methods' runs."""
    entry = METHODS.get(run.settings["method"])
    flags = {
        "method",
        *BUILT_IN_VARIANTS.get(run.key.variant, ()),
        *(entry.defaults if entry else ()),
    }
    return flags | (run.settings.keys() - _GENERAL.keys())


def _check_same_data(study: Study | None, seen: list[DataSeen]) -> None:
    for position, run in enumerate(seen):
        for earlier, change in data_changes(study, seen[:position], run):
            raise UserError(
                f"{change} between {earlier} and {run.folder}, so these cannot be compared; "
                "delete the runs on the older data, and sweep again"
            )


def data_seen(folders: Mapping[RunKey, RunFolder]) -> list[DataSeen]:
    """Of the runs of a variant that saw the same, the first. One with no provenance is trusted."""
    seen: dict[object, DataSeen] = {}
    for key, folder in folders.items():
        if provenance := Provenance.read(folder):
            content = key.variant, *provenance.read_domains.items(), *provenance.files.items()
            seen.setdefault(content, DataSeen(key.variant, folder.path, provenance))
    return list(seen.values())


def data_changes(
    study: Study | None, others: Iterable[DataSeen], run: DataSeen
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
