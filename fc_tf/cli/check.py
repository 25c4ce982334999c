"""Say whether images have drifted; with a labelled sample, which answers can be accepted."""

import filecmp
import os
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from fc_tf.check.settings import CheckSettings
from fc_tf.cli.options import ModelOptions
from fc_tf.cli.terminal import say
from fc_tf.data.readers.tables import read_table
from fc_tf.model import storage
from fc_tf.model.cluster import ClusterSettings
from fc_tf.model.load import find_model
from fc_tf.utils.errors import UserError
from fc_tf.utils.files import local_path
from fc_tf.utils.outputs import TO_CHECK, Output, is_check_report
from fc_tf.utils.settings import Settings, declared, setting
from fc_tf.utils.text import table

RUN_GROUPS = ()


@dataclass(frozen=True)
class Options(ClusterSettings, CheckSettings, ModelOptions):
    model: str = setting("", "a folder that `fit`, `adapt` or `train` wrote")
    images: str = setting("", "today's images: a folder that is searched recursively")
    labelled: str = setting("", f"a {TO_CHECK} that is filled in")
    out: str = setting("checked", "the folder to write: a report, and with --labelled a model")


def run(options: Options, settings: Settings) -> None:
    if not options.model:
        raise UserError("--model is missing; name a folder that `fit` or `train` wrote")
    if not options.images:
        raise UserError("--images is missing; name a folder of the images to check")
    model = find_model(options)
    model.require_head(options.model)
    out = _output(options)
    keywords = {name: getattr(options, name) for name in declared(CheckSettings, ClusterSettings)}
    checked = model.check(options.images, options.labelled or None, **keywords)
    if options.labelled:
        storage.save(checked, out)
        page = f"{os.path.normpath(options.out)}{storage.REVIEW}"
    else:
        with out.writing() as folder:  # It is no model, so its page may have the pictures.
            storage.write_reports(replace(checked, page=checked.review), folder)
        page = os.path.join(options.out, "report.html")

    from fc_tf.check.report import summary

    report = checked.report
    say(table([*summary(report), ("Report", page)]))
    if report["accepted_share"]:
        say(f"Next: fc-tf serve --model={shlex.quote(options.out)}")
    elif any(not row["label"] for row in report["to_check"]):
        say(_next_round(options))


def _output(options: Options) -> Output:
    """A report may become the model that its own sheet vouches for, without `overwrite`."""
    folder = local_path(options.out, "out")
    if not options.labelled:
        if storage.is_model(folder):
            raise UserError(f"{options.out} is a model, and this writes none; give another --out")
        return Output.model_folder(options.out, options.overwrite, [options.images])
    sheet, labelled = folder / TO_CHECK, local_path(options.labelled, "labelled")
    is_own = sheet.is_file() and labelled.is_file() and filecmp.cmp(sheet, labelled, shallow=False)
    records = read_table(sheet, os.path.isfile).records if is_own else []
    if any(sum(map(bool, record.cells)) > 2 for record in records):
        raise UserError(f"the further columns of {sheet} would be lost; give another --out")
    inputs = [options.images] if is_own else [options.images, options.labelled]
    overwrite = options.overwrite or is_check_report(folder)
    return Output.model_folder(options.out, overwrite, inputs, keeps_sheet=is_own)


def _next_round(options: Options) -> str:
    sheet = Path(options.out, TO_CHECK)
    flags = {"model": options.model, "images": options.images, "labelled": sheet}
    flags |= {"min_accuracy": options.min_accuracy, "out": options.out}
    for name in ("seed", "engine", "cache_dir"):
        if getattr(options, name) != getattr(Options, name):
            flags[name] = getattr(options, name)
    line = shlex.join(f"--{name}={value}" for name, value in flags.items())
    return f"Next, fill in {sheet}: fc-tf check {line}{' --overwrite' if options.labelled else ''}"
