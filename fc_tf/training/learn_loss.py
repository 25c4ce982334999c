"""`learn_loss`, from its settings to its folder. TensorFlow is imported only if there is work."""

import dataclasses
import logging
from pathlib import Path

from fc_tf.backbones.weights import locate_weights
from fc_tf.data.benchmark import plan_benchmark
from fc_tf.data.config import DataConfig
from fc_tf.methods.config import ModelConfig, RunConfig
from fc_tf.methods.itl.config import SearchConfig
from fc_tf.methods.loss_file import LearnedLoss, brier_coefficients
from fc_tf.migrations import release_begun_under
from fc_tf.training.provenance import finished_result, stored_preprocess
from fc_tf.training.resolve import as_settings, make_config, with_preset
from fc_tf.training.run_folder import RunFolder
from fc_tf.utils.errors import UserError
from fc_tf.utils.isolation import isolated_state, load_tensorflow
from fc_tf.utils.paths import AnyPath
from fc_tf.utils.settings import Settings, build, declared

log = logging.getLogger(__name__)


def learn_loss(settings: Settings | AnyPath, progress: bool = True) -> Path:
    """The search on small models, in a run folder. Returns its loss.json."""
    with isolated_state(progress):
        given = as_settings(settings)
        if "defaults" not in given:
            given["defaults"] = release_begun_under(
                lambda release: search_has_begun(with_preset(given, defaults=release))
            )
        return _learn_loss(with_preset(given))


def search_has_begun(settings: Settings) -> bool:
    config, _, decisive, folder = resolve_search(settings)
    return folder.holds(decisive, config.defaults)


def resolve_search(settings: Settings) -> tuple[RunConfig, SearchConfig, Settings, RunFolder]:
    """The settings of the data and of the search, those that decide the result, and its folder."""
    own = declared(SearchConfig)
    search = build(SearchConfig, settings)
    config = make_config({k: v for k, v in settings.items() if k not in own}, method="agg")
    used = declared(DataConfig, ModelConfig)
    decisive = {k: v for k, v in config.flat(neutral=False).items() if k in used}
    # The method keeps a search and a training run out of each other's folders.
    decisive |= {"method": "learn_loss", **dataclasses.asdict(search)}
    folder = RunFolder.choose(config.run_dir, f"{config.dataset}-loss", decisive)
    return config, search, decisive, folder


def _learn_loss(settings: Settings) -> Path:
    config, search, decisive, folder = resolve_search(settings)
    folder.check_settings(decisive)
    if folder.result.exists():
        for warning in finished_result(config, folder, decisive)["warnings"]:
            log.warning(warning)
        return folder.loss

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
    return folder.loss
