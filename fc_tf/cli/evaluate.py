"""Probe a model on target domains. Given a run and no data flags, it uses the run's own data."""

import logging
from dataclasses import dataclass

from fc_tf.api.paths import output_file
from fc_tf.api.source import PRETRAINED, ModelOptions, find_model
from fc_tf.core.config import DataConfig
from fc_tf.core.errors import UserError
from fc_tf.core.files import write_json
from fc_tf.core.settings import Settings, setting
from fc_tf.data.plan import load_targets

logger = logging.getLogger(__name__)

RUN_GROUPS = (DataConfig,)


@dataclass(frozen=True)
class Options(ModelOptions):
    probes: str = setting(
        "full",
        "basic fits SVM and KNN; full adds data fractions and K-shot",
        choices=("none", "basic", "full"),
    )
    out: str = setting("", "a JSON file for the scores, with those of each class")


def run(options: Options, settings: Settings) -> None:
    if options.model in PRETRAINED and settings.get("backbone", options.model) != options.model:
        raise UserError(
            f"evaluate names its model with --model; add --model={settings['backbone']}"
        )
    source = find_model(options)
    out = output_file(options.out, options.overwrite) if options.out else None
    config = source.data_config(settings)
    targets = load_targets(config)
    for target in targets:
        if source.was_trained_on(config, target.name):
            logger.warning("%s was trained on %s, which flatters it", options.model, target.name)

    from fc_tf.api.evaluate import evaluate, table

    result = evaluate(source.load(), targets, options.probes, config.seed)
    print(f"{options.model} at {config.image_size} px\n{table(result)}")
    if out:
        write_json(out, {**result, "model": options.model, "image_size": config.image_size})
        print(f"Wrote {options.out}")
