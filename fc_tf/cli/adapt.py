"""Adapt a classifier to unlabelled images of a new source, and to a few labels if there are any."""

import itertools
import os
import re
import shlex
from dataclasses import dataclass

from fc_tf.cli.options import ModelOptions
from fc_tf.cli.terminal import say
from fc_tf.model import storage
from fc_tf.model.cluster import ClusterSettings
from fc_tf.model.load import find_model
from fc_tf.utils.errors import UserError
from fc_tf.utils.outputs import TO_LABEL, Output
from fc_tf.utils.settings import Settings, setting
from fc_tf.utils.text import table

RUN_GROUPS = ()


@dataclass(frozen=True)
class Options(ClusterSettings, ModelOptions):
    model: str = setting("", "a folder that `fit`, `adapt` or `train` wrote")
    images: str = setting("", "the new source: a folder that is searched recursively")
    labelled: str = setting("", f"<class>/<image> folders, or a {TO_LABEL} that is filled in")
    new_classes: tuple[str, ...] = setting(
        (), "labels that resemble a class or a skip, yet are new"
    )
    same_mix: bool = setting(False, "the classes are about as common as they were in training")
    to_label: int = setting(20, f"how many images {TO_LABEL} asks about", maximum=1000)
    critic: str = setting("", "a file from `learn_critic`, in place of the shipped one")
    out: str = setting("adapted", "the SavedModel folder to write")


def run(options: Options, settings: Settings) -> None:
    if not options.model:
        raise UserError("--model is missing; name a folder that `fit` or `train` wrote")
    if not options.images:
        raise UserError("--images is missing; name a folder of the new source's images")
    model = find_model(options)
    model.require_head(options.model)
    inputs = options.images, options.labelled, options.critic
    out = Output.model_folder(options.out, options.overwrite, inputs)
    adapted = model.adapt(
        options.images,
        labelled=options.labelled or None,
        new_classes=options.new_classes,
        to_label=options.to_label,
        critic=options.critic or None,
        same_mix=options.same_mix,
        cluster=options.cluster,
    )
    storage.save(adapted, out)

    from fc_tf.adapt.report import summary

    report = adapted.report
    say(table([*summary(report), ("Report", f"{os.path.normpath(options.out)}{storage.REVIEW}")]))
    say(f"Next: fc-tf predict --model={shlex.quote(options.out)} --images=FOLDER")
    if report["to_label"]:
        sheet = os.path.join(options.out, TO_LABEL)
        say(f"Or fill in {sheet} first: fc-tf adapt {shlex.join(_next_round(options, sheet))}")


def _next_round(options: Options, sheet: str) -> list[str]:
    """`adapted` is followed by `adapted_2`, and that by `adapted_3`."""
    out = os.path.normpath(options.out)
    numbered = re.fullmatch(r"(.+)_(\d+)", out)
    stem, done = (numbered[1], int(numbered[2])) if numbered else (out, 1)
    names = (f"{stem}_{number}" for number in itertools.count(done + 1))
    flags = {"model": options.out, "images": options.images, "labelled": sheet}
    flags["out"] = next(name for name in names if not os.path.lexists(name))
    for name in ("same_mix", "to_label", "critic", "engine", "cache_dir", "cluster"):
        if getattr(options, name) != getattr(Options, name):
            flags[name] = getattr(options, name)
    return [f"--{name}={value}" for name, value in flags.items()]
