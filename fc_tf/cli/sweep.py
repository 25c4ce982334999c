"""Runs methods x targets x seeds. Run it again to resume the study, or to extend it."""

import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

import fc_tf
from fc_tf.cli.flags import Reasons, idle_in_all
from fc_tf.cli.report import next_step, summary_of, verdict
from fc_tf.cli.terminal import say
from fc_tf.methods.config import GROUPS
from fc_tf.model.cluster import ClusterSettings, on_cluster
from fc_tf.studies import sweep
from fc_tf.studies.design import Request, design_study, layer, naming, parse_variants, variants_of
from fc_tf.studies.results import read_results
from fc_tf.studies.study import Study
from fc_tf.training.presets import as_flag
from fc_tf.training.resolve import make_config
from fc_tf.training.run_folder import RunFolder
from fc_tf.utils.files import local_path
from fc_tf.utils.settings import Settings, setting

RUN_GROUPS = GROUPS


@dataclass(frozen=True)
class Options(ClusterSettings, Request):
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
    if options.cluster:
        reasons["jobs"] = "beside --cluster, where each worker's thread does one run at a time"
    if options.dry_run:
        reasons["cluster"] = "with --dry_run"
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
    sweep.check_data_is_unchanged(design, runs)
    if options.dry_run:
        searches = [_command("learn_loss", run.loss_search) for run in runs if run.loss_search]
        for command in [*dict.fromkeys(searches), *(_command("train", r.settings) for r in runs)]:
            print(command)
        return
    with on_cluster(options.cluster):
        sweep.execute(design, keys, runs, options.jobs, options.drop_resume_state)
    report = f"fc-tf report --study_dir={shlex.quote(options.study_dir)}"
    if not all(RunFolder(design.folder / key.path).result.exists() for key in design.study.runs()):
        say(f"For the report so far, run: {report}")
        return
    summary = summary_of(read_results(design.folder))
    say(f"{verdict(summary)}\nFor the whole report, run: {report}")
    say(next_step(summary))


def _command(name: str, settings: Settings) -> str:
    script = Path(fc_tf.__file__).parent.with_name("main.py")
    is_checkout = script.with_name("pyproject.toml").exists()
    program = [sys.executable, str(script)] if is_checkout else ["fc-tf"]
    resolved = make_config(settings).flat()
    flags = [as_flag(flag, value) for flag, value in resolved.items() if flag in settings]
    return shlex.join([*program, name, *flags])
