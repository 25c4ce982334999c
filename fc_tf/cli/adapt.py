"""Adapt a classifier to unlabelled images of a new source, and to a few labels if there are any."""

import os
import shlex
from dataclasses import dataclass

from fc_tf.cli.options import ModelOptions, in_columns, input_images
from fc_tf.cli.terminal import say
from fc_tf.model import storage
from fc_tf.model.load import find_model
from fc_tf.utils.errors import UserError
from fc_tf.utils.outputs import TO_LABEL, Output
from fc_tf.utils.settings import Settings, setting

RUN_GROUPS = ()


@dataclass(frozen=True)
class Options(ModelOptions):
    model: str = setting("", "a folder that `fit`, `adapt` or `train` wrote")
    images: str = setting("", "the new source: a folder that is searched recursively")
    labelled: str = setting("", f"<class>/<image> folders, or a {TO_LABEL} that is filled in")
    new_classes: tuple[str, ...] = setting((), "labels that resemble a class, and yet are new")
    to_label: int = setting(20, f"how many images {TO_LABEL} asks about", maximum=1000)
    critic: str = setting("", "a file from `learn_critic`, in place of the shipped one")
    out: str = setting("adapted", "the SavedModel folder to write")


def run(options: Options, settings: Settings) -> None:
    if not options.model:
        raise UserError("--model is missing; name a folder that `fit` or `train` wrote")
    model = find_model(options)
    model.require_head(options.model)
    inputs = options.images, options.labelled, options.critic
    out = Output.model_folder(options.out, options.overwrite, inputs)
    adapted = model.adapt(
        input_images(options.images),
        labelled=options.labelled or None,
        new_classes=options.new_classes,
        to_label=options.to_label,
        critic=options.critic or None,
    )
    storage.save(adapted, out)

    from fc_tf.adapt.page import summary

    report = adapted.report
    say(in_columns([*summary(report), ("Report", os.path.join(options.out, "report.html"))]))
    say(f"Next: fc-tf predict --model={shlex.quote(options.out)} --images=FOLDER")
    if report["to_label"]:
        sheet = os.path.join(options.out, TO_LABEL)
        again = [f"--model={options.out}", f"--images={options.images}", f"--labelled={sheet}"]
        again.append(f"--out={os.path.normpath(options.out)}_labelled")
        say(f"Or fill in {sheet} first: fc-tf adapt {shlex.join(again)}")
