"""Runs methods x targets x seeds. Run it again to resume the study, or to extend it."""

import shlex
from dataclasses import dataclass

from fc_tf.core.config import GROUPS
from fc_tf.core.run_folder import RunFolder
from fc_tf.core.settings import Settings, setting
from fc_tf.studies import sweep
from fc_tf.studies.design import Request, design_study
from fc_tf.studies.results import read_results
from fc_tf.studies.same_data import check_data_is_unchanged

RUN_GROUPS = GROUPS


@dataclass(frozen=True)
class Options(Request):
    jobs: int = setting(1, "runs at once", minimum=1, maximum=256)
    shard: str = setting("1/1", "i/n does the i-th of n shares of the runs")
    dry_run: bool = setting(False, "print one command for each run to do, and write nothing")


def run(options: Options, settings: Settings) -> None:
    design = design_study(options, settings)
    keys = sweep.share(design.study.runs(), options.shard)
    runs = sweep.pending_runs(design, keys)
    check_data_is_unchanged(design.folder, design.study, runs)
    if options.dry_run:
        for command in sweep.commands(runs):
            print(command)
        return
    design.study.record(design.folder)
    sweep.execute(runs, options.jobs, finished=len(keys) - len(runs))
    if all(RunFolder(design.folder / key.path).result.exists() for key in design.study.runs()):
        from fc_tf.studies.formats import terminal_verdict
        from fc_tf.studies.summary import summarise

        print(terminal_verdict(summarise(read_results(design.folder))))
    print(f"For the whole report, run: fc-tf report --study_dir={shlex.quote(options.study_dir)}")
