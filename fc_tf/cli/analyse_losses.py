"""Draws the shapes and ITL's five analyses of a study's losses, for `report` to show."""

import shlex
from dataclasses import dataclass

from fc_tf.cli.terminal import say
from fc_tf.studies.results import read_results
from fc_tf.utils.errors import UserError
from fc_tf.utils.files import local_path
from fc_tf.utils.isolation import load_tensorflow
from fc_tf.utils.settings import Settings, setting

RUN_GROUPS = ()


@dataclass(frozen=True)
class Options:
    study_dir: str = setting("", "the study's folder")
    repeats: int = setting(4, "searches to compare, each with a run; 0 skips them", maximum=100)


def run(options: Options, settings: Settings) -> None:
    if not options.study_dir:
        raise UserError("give --study_dir, the folder that sweep was given")
    if options.repeats == 1:
        raise UserError("--repeats=1 compares nothing; give 2 or more, or 0 to skip the searches")
    results = read_results(local_path(options.study_dir, "study_dir").absolute())
    if not results.chosen():
        raise UserError(f"{results.folder} has no finished run yet; let sweep run first")

    load_tensorflow()
    from fc_tf.studies.loss_analyses import write_analyses

    for path in write_analyses(results, options.repeats):
        say(f"Wrote {path}")
    say(f"To see them together, run: fc-tf report --study_dir={shlex.quote(options.study_dir)}")
