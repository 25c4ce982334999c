"""Fit a classifier for a new source or for new classes; write a SavedModel and its report."""

import logging
import os
import shlex
from dataclasses import dataclass

from fc_tf.cli.options import name_engine
from fc_tf.cli.terminal import say
from fc_tf.fitting.fit import fit_partition, fit_words
from fc_tf.fitting.settings import FitSettings
from fc_tf.model import storage
from fc_tf.model.cluster import ClusterSettings, on_cluster
from fc_tf.model.load import AUTO
from fc_tf.utils.outputs import Output
from fc_tf.utils.settings import Settings, setting
from fc_tf.utils.text import table

log = logging.getLogger(__name__)

RUN_GROUPS = ()


@dataclass(frozen=True)
class Options(ClusterSettings, FitSettings):
    classes: str = setting("", "names, or a CSV file of name,description; they need no images")
    out: str = setting("classifier", "the SavedModel folder to write")
    overwrite: bool = setting(False, "replace --out if it exists")


def run(options: Options, settings: Settings) -> None:
    base = options.base()
    inputs = options.images, options.data_dir, options.class_names, options.classes, *options.files
    out = Output.model_folder(options.out, options.overwrite, inputs)
    descriptions = options.descriptions(options.classes)
    if descriptions and not (options.images or options.data_dir):
        model = fit_words(options, descriptions)
    else:
        partition = options.partition()
        with on_cluster(options.cluster):
            model = fit_partition(partition, options, base, descriptions)
    log.info("writing %s", options.out)
    storage.save(model, out)

    name_engine(model)
    report = model.report
    backbone = "" if options.model == AUTO else f", on {options.model}"
    from fc_tf.fitting.page import caution, summary

    if warning := caution(report):
        say(warning)
    say(f"Fitted {len(model.classes)} classes to {report['images']} images{backbone}.")
    pages = [("Report", os.path.join(options.out, "report.html"))]
    if model.review:
        review = f"{out.path}{storage.REVIEW}".removeprefix(os.getcwd() + os.sep)
        pages.append(("  with pictures", review))
    say(table([*summary(report), *pages]))
    say(f"Next: fc-tf predict --model={shlex.quote(options.out)} --images=FOLDER")
