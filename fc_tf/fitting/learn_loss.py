"""`learn_loss`, from its settings to loss.json. TensorFlow is imported only if there is work.

It searches on small models, in a run folder, or with `model` on the features of `fit`'s head.
"""

import logging
from collections import Counter
from collections.abc import Hashable, Set
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from fc_tf.backbones.weights import locate_weights
from fc_tf.data.benchmark import Source, Split, plan_benchmark
from fc_tf.data.config import DataConfig
from fc_tf.data.dataset import Dataset
from fc_tf.data.splits import subsample
from fc_tf.fitting.fit import choose_recipe
from fc_tf.fitting.sample import Sample
from fc_tf.fitting.settings import AUTO, MODELS, FitSettings
from fc_tf.methods.config import ModelConfig, RunConfig
from fc_tf.methods.itl import MAX_IMAGES_A_SOURCE, SearchConfig
from fc_tf.methods.loss_file import LearnedLoss, brier_coefficients
from fc_tf.migrations import release_begun_under
from fc_tf.model.engines import ENGINES
from fc_tf.model.head import Array, unit
from fc_tf.model.load import BUDGETS
from fc_tf.model.model import Model
from fc_tf.training.provenance import finished_result, stored_preprocess
from fc_tf.training.resolve import as_settings, make_config, with_preset
from fc_tf.training.run_folder import RunFolder
from fc_tf.utils.errors import UserError
from fc_tf.utils.files import AnyPath
from fc_tf.utils.isolation import isolated_state, load_tensorflow
from fc_tf.utils.outputs import Output
from fc_tf.utils.settings import Settings, build, declared, setting

log = logging.getLogger(__name__)

_MAX_CLASSES = 200


@dataclass(frozen=True)
class FeatureSearch:
    model: str = setting("", f"search for fit's head, on the features of {AUTO}, {MODELS}")
    engine: str = setting("", "with `model`: what runs it", choices=("", *ENGINES))
    budget: str = setting("default", "with `model=auto`: fit's", choices=tuple(BUDGETS))
    data_dirs: tuple[str, ...] = setting((), "with `model`: data sets to learn one loss across")
    out: str = setting("loss.json", "with `model`: the file to write")
    overwrite: bool = setting(False, "replace `out` if it exists")


def learn_loss(settings: Settings | AnyPath, progress: bool = True) -> Path:
    """Learns a loss on the source domains, or resumes doing so, and returns its loss.json.

    Args:
        settings: A preset, or settings by name: those of the data, as in `make_config`, and of the
            search, such as `steps`. With `model`, the loss is for a head on that model's
            features: give it to `fit` as `loss`.
        progress: Whether to show progress.

    >>> import fc_tf
    >>> fc_tf.learn_loss({"target": "M0", "steps": 0, "run_dir": "brier"}).as_posix()
    'brier/loss.json'
    """
    with isolated_state(progress):
        chosen = with_preset(settings)
        options = build(FeatureSearch, chosen)
        if options.model:
            return _on_features(options, chosen)
        if options.data_dirs:
            raise UserError("`data_dirs` needs the features to search on; add `model=auto`")
        if "defaults" not in as_settings(settings):
            release = release_begun_under(
                lambda release: search_has_begun(with_preset(settings, defaults=release))
            )
            chosen = with_preset(settings, defaults=release)
        return _on_small_models(chosen)


def search_has_begun(settings: Settings) -> bool:
    config, _, decisive, folder = _resolve(settings)
    return folder.holds(decisive, config.defaults)


def _resolve(settings: Settings) -> tuple[RunConfig, SearchConfig, Settings, RunFolder]:
    """The settings of the data and of the search, those that decide the result, and its folder."""
    own = declared(SearchConfig, FeatureSearch)
    search = build(SearchConfig, settings)
    config = make_config({k: v for k, v in settings.items() if k not in own}, method="agg")
    used = declared(DataConfig, ModelConfig)
    decisive = {k: v for k, v in config.flat(neutral=False).items() if k in used}
    # The method keeps a search and a training run out of each other's folders.
    decisive |= {"method": "learn_loss", **asdict(search)}
    folder = RunFolder.choose(config.run_dir, f"{config.dataset}-loss", decisive)
    return config, search, decisive, folder


def _on_small_models(settings: Settings) -> Path:
    config, search, decisive, folder = _resolve(settings)
    folder.check_settings(decisive)
    if folder.result.exists():
        result = finished_result(config, folder, decisive)
    else:
        _search(config, search, decisive, folder)
        result = folder.read_result("warnings")
    for warning in result["warnings"]:
        log.warning("%s", warning)
    return folder.loss


def _search(config: RunConfig, search: SearchConfig, decisive: Settings, folder: RunFolder) -> None:
    plan = plan_benchmark(config, stored_preprocess(config, folder))
    if len(plan.sources) < 2 or not plan.shared:
        raise UserError(
            "learn_loss needs two or more source domains with the same classes, "
            f"and has {', '.join(plan.sources)}"
        )
    locate_weights(config.backbone, config.weights)
    recorded = {**decisive, "defaults": config.defaults}
    with folder.watching_disk(), folder.claim(recorded, decisive):
        if not search.steps:
            start = LearnedLoss(brier_coefficients(search.order), config.dataset, domains=[])
            start.write(folder.loss)
            folder.write_result({"steps": 0, "resumed_from_step": 0, "warnings": []})
        elif not folder.result.exists():
            load_tensorflow()
            from fc_tf.training.loss_search import run

            run(config, search, plan, folder, recorded)


def as_sources(sample: Sample, features: Array, seed: int = 0) -> list[Source]:
    store, labels = unit(features).astype(np.float32), sample.labels.astype(np.int32)
    sources = []
    for index, domain in enumerate(sample.training_domains()):
        rows = np.flatnonzero(sample.domains == index)
        split = subsample(Split(store, rows, labels[rows]), MAX_IMAGES_A_SOURCE, seed)
        classes = tuple(map(str, sample.classes))
        sources.append(Source(domain.name, classes, split, fingerprint=domain.fingerprint))
    return sources


def _on_features(options: FeatureSearch, settings: Settings) -> Path:
    own = declared(SearchConfig, FeatureSearch)
    make_config({k: v for k, v in settings.items() if k not in own})  # Names any unknown one.
    search, fitting = build(SearchConfig, settings), build(FitSettings, {**settings, "loss": ""})
    if bool(options.data_dirs) == bool(fitting.data_dir) and fitting.dataset == "folder":
        raise UserError("`model` needs either `data_dir` (one data set) or `data_dirs` (several)")
    each = [replace(fitting, data_dir=path) for path in options.data_dirs] or [fitting]
    base = fitting.base()
    inputs = *(one.data_dir for one in each), *fitting.files
    out = Output.file(options.out, options.overwrite, inputs)
    rows = list(map(_source_rows, each))
    load_tensorflow()
    from fc_tf.training.loss_search import search_heads

    sets = [_embedded(own_rows, one, base) for own_rows, one in zip(rows, each, strict=True)]
    learned = replace(search_heads(sets, search, fitting.seed), dataset=fitting.dataset)
    with out.writing() as scratch:
        learned.write(scratch)
    return Path(options.out)


def _source_rows(settings: FitSettings) -> Dataset:
    try:
        rows = settings.partition().sources
    except UserError as error:
        raise UserError(f"in {settings.data_dir or settings.dataset}: {error}") from None
    _check(settings, {(row.domain, row.label) for row in rows})
    return rows


def _embedded(rows: Dataset, settings: FitSettings, base: Model | None) -> list[Source]:
    """Of a blend's views, the first stands for all."""
    recipe = choose_recipe(settings, base, descriptions={})
    sample = recipe.embed(rows)
    _check(settings, set(zip(sample.domains, sample.labels, strict=True)))
    return as_sources(sample, sample.features[:, : recipe.first_width], settings.seed)


def _check(settings: FitSettings, pairs: Set[tuple[Hashable, Hashable]]) -> None:
    """`pairs` are each source with each of its classes."""
    name = settings.data_dir or settings.dataset
    sources_of = Counter(label for _, label in pairs)
    if len({source for source, _ in pairs}) < 2:
        raise UserError(f"learn_loss needs two or more source domains, and uses one of {name}")
    if sum(count > 1 for count in sources_of.values()) < 2:
        raise UserError(f"the sources of {name} share under two classes; name their classes alike")
    if len(sources_of) > _MAX_CLASSES:
        raise UserError(
            f"{name} has {len(sources_of)} classes, and a search takes {_MAX_CLASSES}; "
            "learn on some"
        )
