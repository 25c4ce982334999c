"""From what a user asked of `sweep` to the settings of every run. Imports no TensorFlow."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fc_tf.data.benchmark import plan_benchmark
from fc_tf.data.config import DataConfig
from fc_tf.methods.config import ModelConfig, RunConfig
from fc_tf.studies.search import RANGES, SELECTION_RULES, draw_trial
from fc_tf.studies.study import PER_RUN, RunKey, Study, learns_loss
from fc_tf.studies.variants import find_variants, parse_variants
from fc_tf.training.presets import laid_over
from fc_tf.training.resolve import known_settings, make_config
from fc_tf.training.run_folder import folder_name
from fc_tf.utils.errors import UserError, unknown
from fc_tf.utils.paths import local_path
from fc_tf.utils.settings import Settings, declared, setting

_LOSS_SEARCH_SETTINGS = declared(DataConfig, ModelConfig)


@dataclass(frozen=True)
class Request:
    study_dir: str = setting("", "the study's folder")
    methods: tuple[str, ...] = setting((), "methods, variants or presets; else agg and `method`")
    targets: tuple[str, ...] = setting((), "one run each: domains, a+b for several at once, or all")
    seeds: tuple[int, ...] = setting((0, 1, 2), "every method runs with each of these")
    variants: str = setting("", "your own variants, as 'name: flag=value flag=value; name2: ...'")
    single_source: bool = setting(False, "train on each of `targets` and test on the other domains")
    trials: int = setting(1, "random-search trials per method", minimum=1, maximum=1000)
    search_ranges: str = setting(
        "factors", "trials scale the run's rate and decay, or draw DomainBed's", choices=RANGES
    )
    select_by: str = setting("last", "how a trial is chosen", choices=SELECTION_RULES)


@dataclass(frozen=True)
class Run:
    key: RunKey
    settings: Settings
    """Only those that somebody chose, as `train` would be given them."""
    loss_search: Settings | None
    """The settings of the `learn_loss` that must come first, if any."""


@dataclass(frozen=True)
class Design:
    folder: Path
    study: Study
    shared: Settings
    own_flags: dict[str, Settings]

    def settings_of(self, variant: str) -> dict[str, Any]:
        settings = layer(self.shared, self.own_flags[variant])
        if self.shared.get("val_fraction") and not make_config(settings).val_fraction:
            settings["val_fraction"] = self.shared["val_fraction"]
        if self.study.select_by == "source_validation":
            settings["selection"] = "source_validation"
        return settings

    def run(self, key: RunKey) -> Run:
        settings = self.settings_of(key.variant)
        config = make_config(settings)
        settings |= draw_trial(
            config, key.trial, self.own_flags[key.variant], self.study.search_ranges
        )
        settings |= self._domains(key, config)
        settings |= {"seed": key.seed, "run_dir": str(self.folder / key.path)}
        if key.fold:
            settings["export"] = False
        if not learns_loss(config.flat()):
            return Run(key, settings, None)
        folder = self._loss_folder(key)
        search = {name: settings[name] for name in settings if name in _LOSS_SEARCH_SETTINGS}
        search |= {"seed": 0, "run_dir": str(folder)}
        return Run(key, settings | {"loss": str(folder / "loss.json")}, search)

    def _domains(self, key: RunKey, config: RunConfig) -> dict[str, list[str]]:
        named, others = self.study.members(key.target), self.study.others(key.target)
        if self.study.single_source:
            return {"sources": named, "target": others}
        sources = [name for name in config.sources or others if name not in (*named, key.fold)]
        if not sources:
            raise UserError(f"holding out {key.target} {key.fold}".strip() + " leaves no source")
        if key.fold or config.sources:
            return {"sources": sources, "target": [key.fold] if key.fold else named}
        return {"target": named}

    def _loss_folder(self, key: RunKey) -> Path:
        """Variants share a learned loss unless they change the data or the model."""
        is_apart = self.study.variants[key.variant].keys() & _LOSS_SEARCH_SETTINGS.keys()
        name = folder_name(f"{key.target}-without-{key.fold}" if key.fold else key.target)
        return self.folder / "losses" / (folder_name(key.variant) if is_apart else "") / name


def design_study(request: Request, settings: Settings) -> Design:
    _check(request)
    folder = local_path(request.study_dir, "study_dir").absolute()
    stored = Study.read(folder)
    own_flags = variants_of(request, settings)
    shared = {name: value for name, value in settings.items() if name not in PER_RUN}
    if request.select_by == "source_validation":
        shared["selection"] = "source_validation"
    if fraction := _val_fraction(request, shared, own_flags, stored):
        shared["val_fraction"] = fraction

    plain = layer(shared, {"method": "agg"})
    domains = _domains(plain, stored)
    own_target = make_config(plain | {n: v for n, v in settings.items() if n == "target"}).target
    targets = request.targets or ("+".join(own_target),)
    if targets == ("all",):
        targets = make_config(plain).sources or tuple(domains)
    asked = {"methods": own_flags, "targets": targets, "seeds": request.seeds}
    study = Study(
        domains,
        request.single_source,
        request.trials,
        request.select_by,
        settings=_resolved(plain),
        variants={},
        requests=[{axis: list(dict.fromkeys(values)) for axis, values in asked.items()}],
        search_ranges=request.search_ranges,
        defaults=make_config(plain).defaults,
    )
    _check_targets(study, targets)
    design = Design(folder, study, shared, own_flags)
    variants = {name: _changes(study.settings, design.settings_of(name)) for name in own_flags}
    study = replace(study, variants=variants)
    if stored:
        stored.extended(study, folder)
    return replace(design, study=study)


def variants_of(request: Request, settings: Settings) -> dict[str, Settings]:
    release = settings.get("defaults", RunConfig.defaults)
    defined = parse_variants(request.variants, release)
    names = request.methods or ("agg", *(defined or [settings.get("method", RunConfig.method)]))
    return find_variants(names, defined, release)


@contextmanager
def naming(what: str) -> Iterator[None]:
    """Says which of a study's many parts an error is about."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{what}: {error}") from None


def _check(request: Request) -> None:
    if not request.study_dir:
        raise UserError("give `study_dir`, the folder for the study's runs")
    if not request.seeds:
        raise UserError("`seeds` is empty; give a list such as 0,1,2")
    if request.trials == 1 and request.select_by in ("leave_one_source_out", "oracle"):
        raise UserError(f"`select_by={request.select_by}` chooses among trials; give `trials`")
    if request.single_source and request.select_by == "leave_one_source_out":
        raise UserError("`single_source` has no source to leave out; give another `select_by`")


def _check_targets(study: Study, targets: tuple[str, ...]) -> None:
    for target in targets:
        if not target:
            raise UserError(f"give `targets`: all, or some of {', '.join(study.domains)}")
        for name in study.members(target):
            if name not in study.domains:
                raise unknown("domain in `targets`", name, study.domains)
        if not study.others(target):
            raise UserError(f"`targets={target}` leaves no other domain")


def _val_fraction(
    request: Request, shared: Settings, own_flags: dict[str, Settings], stored: Study | None
) -> float:
    """If one method must hold out validation images, all do, so that all train on the same."""
    needed = [stored.settings["val_fraction"] if stored else 0.0]
    if request.trials > 1 and request.select_by == "last":
        own_flags = own_flags | {"": {"method": "agg", "selection": "source_validation"}}
    for name, flags in own_flags.items():
        with naming(name):
            config = make_config(layer(shared, flags))
        if config.needs_validation:
            needed.append(config.val_fraction)
    return float(shared.get("val_fraction") or max(needed))


def _domains(settings: Settings, stored: Study | None) -> list[str]:
    try:
        return list(plan_benchmark(make_config(settings, target="none", sources=())).sources)
    except UserError:
        if not stored:
            raise
        return stored.domains  # Finished runs need no data; the others are checked later.


def layer(shared: Settings, flags: Settings) -> dict[str, Any]:
    """A variant's flags over the shared ones, less those that belong to a user's other method."""
    known = known_settings(str({**shared, **flags}.get("method", RunConfig.method)))
    kept = {name: value for name, value in shared.items() if name in known}
    return laid_over(kept, {name: value for name, value in flags.items() if name not in PER_RUN})


def _resolved(settings: Settings) -> dict[str, Any]:
    flat = make_config(settings).flat(neutral=False)
    return {name: value for name, value in flat.items() if name not in PER_RUN}


def _changes(shared: Settings, settings: Settings) -> dict[str, Any]:
    return {name: value for name, value in _resolved(settings).items() if shared.get(name) != value}
