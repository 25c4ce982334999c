"""Probe a model on target domains. Given a run and no data flags, it uses the run's own data."""

from dataclasses import dataclass

from fc_tf.backbones.catalog import PRETRAINED
from fc_tf.cli.options import ModelOptions, name_engine
from fc_tf.cli.terminal import say
from fc_tf.data.benchmark import load_targets
from fc_tf.data.config import DataConfig
from fc_tf.model.load import find_model
from fc_tf.utils.errors import UserError
from fc_tf.utils.files import write_json
from fc_tf.utils.outputs import Output
from fc_tf.utils.settings import Settings, setting

RUN_GROUPS = (DataConfig,)


@dataclass(frozen=True)
class Options(ModelOptions):
    images: str = setting(
        "", "one source, in place of --data_dir: <class>/<image>, or a label file"
    )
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
    from fc_tf.studies.evaluate import data_config, evaluate, find_run, summary, trained_on

    model, run = find_model(options), find_run(options.model)
    inputs = settings.get("data_dir", ""), options.images, *options.files
    out = Output.file(options.out, options.overwrite, inputs) if options.out else None
    given = {**settings, "cache_dir": options.cache_dir} if options.cache_dir else settings
    config = data_config({**given, "dataset": "folder"} if options.images else given, model, run)
    targets = load_targets(config, model.preprocess, list(map(str, model.classes)), options.images)
    seen = trained_on(model, run, config, targets)
    result = evaluate(model, targets, options.probes, config.seed, seen)
    name_engine(model)
    say(f"{options.model} at {config.image_size} px\n{summary(result)}")
    if out:
        with out.writing() as scratch:
            write_json(scratch, {**result, "model": options.model, "image_size": config.image_size})
        say(f"Wrote {options.out}")
