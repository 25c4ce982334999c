"""A study's record, study.json, and where its runs lie."""

import dataclasses
import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from fc_tf import migrations
from fc_tf.methods.config import GROUPS
from fc_tf.training.run_folder import (
    RunFolder,
    check_complete,
    folder_name,
    other_paths,
)
from fc_tf.utils.errors import UserError
from fc_tf.utils.files import leftovers, locked, reading_json, remove, write_json
from fc_tf.utils.settings import Settings, changed, declared

FORMAT = 1
PER_RUN = ("target", "seed", "run_dir")
RESERVED_FOLDERS = ("losses", "analyses")
BUILT_IN_VARIANTS: dict[str, Settings] = {
    "untouched": {"method": "agg", "steps": 0, "head_init": "fitted", "init_from": ""},
    "label_smoothing": {"method": "agg", "loss": "label_smoothing"},
    "sce": {"method": "agg", "loss": "sce"},
    "focal": {"method": "agg", "loss": "focal"},
    "itl": {"method": "agg", "loss": "itl"},
    "feature_critic_flatten": {"method": "feature_critic", "critic": "flatten"},
}


class RunKey(NamedTuple):
    variant: str
    target: str
    """One item of `targets`: a domain, or several joined by +."""
    seed: int
    trial: int = 0
    fold: str = ""
    """The source that this run leaves out and is scored on, to rank its trial."""

    @property
    def path(self) -> Path:
        return Path(
            folder_name(self.variant),
            folder_name(self.target),
            f"trial{self.trial}" if self.trial else "",
            f"without_{folder_name(self.fold)}" if self.fold else "",
            f"seed{self.seed}",
        )


@dataclass(frozen=True)
class Study:
    domains: list[str]
    single_source: bool
    trials: int
    select_by: str
    settings: dict[str, Any]
    """The shared settings with their defaults filled in, so that a changed default shows."""
    variants: dict[str, dict[str, Any]]
    """How each variant's settings differ from the shared ones."""
    requests: list[dict[str, list[Any]]]
    """The methods, targets and seeds of each sweep."""
    search_ranges: str = "factors"
    defaults: str = migrations.RELEASES[0]
    """The release under whose defaults it began."""

    @classmethod
    def read(cls, folder: Path) -> "Study | None":
        path = folder / "study.json"
        if not path.exists():
            return None
        with reading_json(path, FORMAT) as content:
            return cls.from_json(content)

    @classmethod
    def from_json(cls, content: Settings) -> "Study":
        content = migrations.study_record(content)
        study = cls(**{field.name: content[field.name] for field in dataclasses.fields(cls)})
        check_complete(study.settings, declared(*GROUPS), but=PER_RUN)
        for key in study.runs():
            study.settings_of(key.variant)
        return study

    def record(self, folder: Path) -> None:
        """Adds this study to the one in `folder`, which other shards may be doing too."""
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder / ".lock"):
            for leftover in leftovers(folder, "study.json"):
                remove(leftover)
            stored = Study.read(folder)
            merged = stored.extended(self, folder) if stored else self
            if merged != stored:
                write_json(folder / "study.json", {"format": FORMAT, **dataclasses.asdict(merged)})

    def extended(self, new: "Study", folder: Path) -> "Study":
        """Both studies as one. Refuses a `new` whose runs could not be compared with these."""
        finished = (RunFolder(folder / key.path) for key in self.runs())
        by_content = have_provenance([run for run in finished if run.result.exists()])
        if changes := differences(self._shared(), new._shared(), by_content):
            raise UserError(
                f"{folder} holds a study with other settings: {changes}; give another `study_dir`"
            )
        for name in self.variants.keys() & new.variants.keys():
            if changes := differences(self.settings_of(name), new.settings_of(name), by_content):
                raise UserError(
                    f"{folder} holds {name!r} with other settings: {changes}; "
                    "give the variant another name, or give another `study_dir`"
                )
        added = {name: own for name, own in new.variants.items() if name not in self.variants}
        is_covered = set(new.runs()) <= set(self.runs())
        requests = self.requests if is_covered else self.requests + new.requests
        return dataclasses.replace(self, variants=self.variants | added, requests=requests)

    def runs(self) -> list[RunKey]:
        """Seed by seed, so that a half-finished study is balanced."""
        return sorted(dict.fromkeys(self._runs()), key=lambda run: run.seed)

    def settings_of(self, variant: str) -> dict[str, Any]:
        return self.settings | self.variants[variant]

    def members(self, target: str) -> list[str]:
        return [target] if target in self.domains else target.split("+")

    def others(self, target: str) -> list[str]:
        pool = self.settings["sources"] or self.domains
        return [domain for domain in pool if domain not in self.members(target)]

    def folds(self, target: str) -> list[str]:
        return self.others(target) if self.select_by == "leave_one_source_out" else []

    def _runs(self) -> Iterator[RunKey]:
        for request in self.requests:
            axes = request["seeds"], request["targets"], range(self.trials), request["methods"]
            for seed, target, trial, variant in itertools.product(*axes):
                for fold in ("", *self.folds(target)):
                    yield RunKey(variant, target, seed, trial, fold)

    def _shared(self) -> dict[str, Any]:
        design = ("domains", "single_source", "trials", "select_by", "search_ranges")
        return {name: getattr(self, name) for name in design} | self.settings


def differences(old: Settings, new: Settings, by_content: bool) -> str:
    """Names the settings that differ, other than paths that have only moved.

    `by_content` lets any path pass, since what it holds will be compared.
    """
    paths = other_paths(old, new)
    moved = {name for name in paths if by_content or _may_have_moved(old[name], new[name])}
    return changed(old, {name: value for name, value in new.items() if name not in moved})


def have_provenance(runs: Sequence[RunFolder]) -> bool:
    return bool(runs) and all(run.provenance.exists() for run in runs)


def learns_loss(settings: Settings) -> bool:
    """The shipped loss has seen Rotated MNIST's domains, so studies of it learn their own."""
    loss = settings.get("loss")
    return loss == "learned" or (loss, settings.get("dataset")) == ("itl", "rotated_mnist")


def _may_have_moved(old: str, new: str) -> bool:
    """Studies travel between machines, so two paths count as two things only if both exist."""
    return not (os.path.exists(old) and os.path.exists(new)) or os.path.samefile(old, new)
