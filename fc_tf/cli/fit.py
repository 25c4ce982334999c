"""Fit a classifier for a new source or for new classes; write a SavedModel and its report."""

import logging
import os
import shlex
from dataclasses import dataclass, replace

from fc_tf.cli.options import in_columns, name_engine
from fc_tf.cli.terminal import say
from fc_tf.fitting.fit import find_base, fit_labelled
from fc_tf.fitting.sample import read_files
from fc_tf.fitting.settings import AUTO, DEFAULT_BACKBONE, FitSettings
from fc_tf.fitting.summary import summary
from fc_tf.model import storage
from fc_tf.utils.outputs import Output
from fc_tf.utils.settings import Settings, setting

log = logging.getLogger(__name__)

RUN_GROUPS = ()


@dataclass(frozen=True)
class Options(FitSettings):
    out: str = setting("classifier", "the SavedModel folder to write")
    overwrite: bool = setting(False, "replace --out if it exists")


def run(options: Options, settings: Settings) -> None:
    if not options.model:
        options = replace(options, model=DEFAULT_BACKBONE if options.images else AUTO)
    base = find_base(options)
    inputs = options.images, options.data_dir, options.class_names, *options.files
    out = Output.model_folder(options.out, options.overwrite, inputs)
    labelled = read_files(options)
    log.info("%s", labelled.layout)
    model = fit_labelled(labelled, options, base)
    storage.save(model, out)

    name_engine(model)
    report = model.report
    backbone = "" if options.model == AUTO else f", on {options.model}"
    say(f"Fitted {len(model.classes)} classes to {report['images']} images{backbone}.")
    page = os.path.join(options.out, "report.html")
    say(in_columns([*summary(report), ("Report", page)]))
    say(f"Next: fc-tf predict --model={shlex.quote(options.out)} --images=FOLDER")
