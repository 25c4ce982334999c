"""From what a user asked of `sweep` to the settings of every run. Imports no TensorFlow."""

import random
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fc_tf.data.benchmark import plan_benchmark
from fc_tf.data.config import DataConfig
from fc_tf.methods.catalog import METHODS, find_method
from fc_tf.methods.config import ModelConfig, RunConfig
from fc_tf.methods.entry import LogUniform
from fc_tf.migrations import RELEASES
from fc_tf.studies.study import (
    BUILT_IN_VARIANTS,
    PER_RUN,
    RESERVED_FOLDERS,
    RunKey,
    Study,
    learns_loss,
)
from fc_tf.training import presets
from fc_tf.training.presets import laid_over
from fc_tf.training.resolve import known_given, known_settings, make_config
from fc_tf.training.run_folder import folder_name
from fc_tf.utils.errors import UserError, unknown
from fc_tf.utils.files import local_path
from fc_tf.utils.settings import Settings, declared, setting

SELECTION_RULES = ("last", "source_validation", "leave_one_source_out", "oracle")
_OPTIMIZER_FACTORS = {"learning_rate": LogUniform(1 / 3, 3), "weight_decay": LogUniform(0.1, 10)}
_DOMAINBED_RANGES = {
    "learning_rate": LogUniform(1e-5, 3e-4),
    "weight_decay": LogUniform(1e-6, 1e-2),
    "batch_size": LogUniform(8, 45.4),
}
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
        "factors",
        "trials scale the run's rate and decay, or draw DomainBed's",
        choices=("factors", "domainbed"),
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
        if key.trial:
            settings |= self._draw_trial(key, config)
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

    def _draw_trial(self, key: RunKey, config: RunConfig) -> dict[str, Any]:
        """What a trial changes in `config`. The settings that define the variant are pinned."""

        def rng(name: str) -> random.Random:
            # A stream for each setting gives every method the same draws of those they share.
            return random.Random(f"{key.trial}/{name}")

        is_domainbed, pinned = self.study.search_ranges == "domainbed", self.own_flags[key.variant]
        ranges = {
            **find_method(config.method).search,
            **(_DOMAINBED_RANGES if is_domainbed else {}),
        }
        drawn = {name: ranges[name].sample(rng(name)) for name in ranges if name not in pinned}
        if not is_domainbed:
            for name, factor in _OPTIMIZER_FACTORS.items():
                drawn[name] = float(f"{getattr(config, name) * factor.sample(rng(name)):.3g}")
        elif "batch_size" in drawn:
            drawn["batch_size"] = drawn["meta_batch_size"] = int(drawn["batch_size"])
        return drawn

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
    """Each variant's own settings, under the name that its folder and the report give it."""
    release = settings.get("defaults", RunConfig.defaults)
    defined = parse_variants(request.variants, release)
    names = request.methods or ("agg", *(defined or [settings.get("method", RunConfig.method)]))
    variants: dict[str, Settings] = {}
    for given in names:
        name, own = _find_variant(given, BUILT_IN_VARIANTS | defined, release)
        if name in RESERVED_FOLDERS or variants.setdefault(name, own) != own:
            raise UserError(f"`methods`: the name {name!r} is taken; rename {given}")
    return variants


def parse_variants(text: str, release: str = RELEASES[0]) -> dict[str, Settings]:
    """Reads `name: flag=value flag=value; name2: ...`."""
    defined: dict[str, Settings] = {}
    for definition in filter(str.strip, text.split(";")):
        name, colon, flags = (part.strip() for part in definition.partition(":"))
        if not (name and colon) or "," in name:
            raise UserError(f"`variants`: expected 'name: flag=value ...', not {definition!r}")
        if name in (*METHODS, *BUILT_IN_VARIANTS, *defined):
            raise UserError(f"`variants`: the name {name!r} is taken; choose another")
        try:
            words = shlex.split(flags)
        except ValueError as error:
            raise UserError(f"`variants`: {name}: {error}") from None
        defined[name] = presets.read_flags(
            [f"--{word.removeprefix('--')}" for word in words], release, known_given
        )
    return defined


def _find_variant(name: str, named: dict[str, Settings], release: str) -> tuple[str, Settings]:
    if name in named:
        return name, named[name]
    if name not in METHODS and (name.endswith(".cfg") or name in presets.preset_names()):
        preset = presets.read_preset(name, release, known_given)
        return Path(name).name.removesuffix(".cfg"), preset
    if name in METHODS or ":" in name:
        return name, {"method": name}
    raise unknown("method or variant", name, [*METHODS, *named, *presets.preset_names()])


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
