"""Runs methods x targets x seeds. Run it again to resume the study, or to extend it."""

import shlex
from dataclasses import dataclass

from fc_tf.cli.flags import Reasons, idle_in_all
from fc_tf.cli.terminal import say
from fc_tf.methods.config import GROUPS
from fc_tf.studies import sweep
from fc_tf.studies.design import Request, design_study, layer, naming, variants_of
from fc_tf.studies.results import read_results
from fc_tf.studies.same_data import check_data_is_unchanged
from fc_tf.studies.study import Study
from fc_tf.studies.variants import parse_variants
from fc_tf.training.resolve import make_config
from fc_tf.training.run_folder import RunFolder
from fc_tf.utils.paths import local_path
from fc_tf.utils.settings import Settings, setting

RUN_GROUPS = GROUPS


@dataclass(frozen=True)
class Options(Request):
    jobs: int = setting(1, "runs at once", minimum=1, maximum=256)
    shard: str = setting("1/1", "i/n does the i-th of n shares of the runs")
    drop_resume_state: bool = setting(False, "delete each finished run's checkpoints/latest.npz")
    dry_run: bool = setting(False, "print one command for each run to do, and write nothing")


def idle(options: Options, settings: Settings) -> Reasons:
    variants = variants_of(options, settings)
    configs = []
    for name, own in variants.items():
        with naming(name):
            configs.append(make_config(layer(settings, own)))
    reasons = idle_in_all(configs)
    for name in settings:
        if all(name in own and str(own[name]) != str(settings[name]) for own in variants.values()):
            reasons[name] = "here: each of --methods has its own"
    reasons |= {"seed": "in a sweep; give --seeds", "run_dir": "in a sweep; give --study_dir"}
    if options.targets:
        reasons["target"] = "beside --targets"
    if options.trials == 1:
        reasons["search_ranges"] = "without --trials"
    if unused := [name for name in parse_variants(options.variants) if name not in variants]:
        reasons["variants"] = f"for {', '.join(unused)}, which --methods does not list"
    return reasons


def has_begun(options: Options, settings: Settings) -> bool:
    folder = local_path(options.study_dir, "study_dir")
    return Study.read(folder) is not None and bool(design_study(options, settings))


def run(options: Options, settings: Settings) -> None:
    design = design_study(options, settings)
    keys = sweep.share(design.study.runs(), options.shard)
    runs = sweep.pending_runs(design, keys)
    check_data_is_unchanged(design.folder, design.study, runs)
    if options.dry_run:
        for command in sweep.commands(runs):
            say(command)
        return
    design.study.record(design.folder)
    tidy = sweep.drop_resume_state if options.drop_resume_state else lambda folder: None
    for key in keys:
        tidy(RunFolder(design.folder / key.path))
    sweep.execute(runs, options.jobs, finished=len(keys) - len(runs), tidy=tidy)
    report = f"fc-tf report --study_dir={shlex.quote(options.study_dir)}"
    if not all(RunFolder(design.folder / key.path).result.exists() for key in design.study.runs()):
        say(f"For the report so far, run: {report}")
        return
    from fc_tf.studies.formats import terminal_next_step, terminal_verdict
    from fc_tf.studies.summary import summarise

    summary = summarise(read_results(design.folder))
    say(f"{terminal_verdict(summary)}\nFor the whole report, run: {report}")
    say(terminal_next_step(summary))
