import json
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from fc_tf.cli import execute
from fc_tf.studies import sweep
from fc_tf.studies.study import Study
from fc_tf.training.run_folder import FolderBusy, RunFolder
from fc_tf.utils.errors import RunFailed
from fc_tf.utils.files import locked

MAIN = Path(__file__).parents[2] / "main.py"


@pytest.fixture
def dry_run(tmp_path, capsys):
    """The commands of a sweep, each as its flags by name, with its own name under "command"."""

    def run(*flags):
        folder = f"--study_dir={tmp_path / 'study'}"
        assert execute(["sweep", folder, "--dry_run", "--seeds=0", *flags]) == 0
        lines = map(shlex.split, capsys.readouterr().out.splitlines())
        return [
            {"command": words[2]} | dict(word[2:].split("=", 1) for word in words[3:])
            for words in lines
        ]

    return run


def test_runs_go_seed_by_seed_and_a_dry_run_writes_nothing(dry_run, tmp_path):
    runs = dry_run("--methods=agg,untouched", "--targets=all", "--seeds=3,4")
    assert [run["seed"] for run in runs] == ["3"] * 12 + ["4"] * 12
    assert runs[1]["run_dir"] == str(tmp_path / "study" / "untouched" / "M0" / "seed3")
    assert (runs[1]["method"], runs[1]["steps"]) == ("agg", "0")
    assert not (tmp_path / "study").exists()


def test_groups_and_single_sources(dry_run):
    assert dry_run("--methods=agg", "--targets=M0+M75")[0]["target"] == "M0,M75"
    assert dry_run("--methods=agg", "--target=M0,M75")[0]["run_dir"].endswith("M0+M75/seed0")
    [run] = dry_run("--methods=agg", "--targets=M30", "--single_source")
    assert (run["sources"], run["target"]) == ("M30", "M0,M15,M45,M60,M75")


def test_a_variants_flags_win_except_for_the_target_and_seed(dry_run, tmp_path):
    preset = tmp_path / "my recipe.cfg"
    preset.write_text("--method=agg\n--steps=9\n--target=M75\n--seed=8\n--noexport\n")
    flags = [f"--methods={preset},it's", "--variants=it's: critic=flatten", "--steps=5"]
    recipe, own = dry_run(*flags)
    assert [recipe[name] for name in ("steps", "target", "seed", "export")] == [
        *("9", "M0", "0", "false")
    ]
    assert (own["steps"], own["critic"]) == ("5", "flatten")


def test_one_methods_validation_split_is_everyones(dry_run):
    runs = dry_run("--variants=averaged: method=agg averaging=swad")
    assert [run["val_fraction"] for run in runs] == ["0.1", "0.1"]


def test_every_method_gets_the_same_draws_and_a_variant_keeps_its_own(dry_run):
    flags = ["--variants=frozen: critic_learning_rate=0", "--trials=3", "--learning_rate=0.3"]
    runs = dry_run(*flags)
    agg, frozen = runs[::2], runs[1::2]
    rates = [float(run["learning_rate"]) for run in agg]
    assert rates == [float(run["learning_rate"]) for run in frozen]
    assert rates[0] == 0.3 and len(set(rates)) == 3 and all(0.1 <= rate <= 0.9 for rate in rates)
    assert {run["critic_learning_rate"] for run in frozen} == {"0.0"}
    assert ["auxiliary_weight" in run for run in frozen] == [False, True, True]


def test_folds_never_touch_the_target(dry_run):
    runs = dry_run("--methods=agg", "--trials=2", "--select_by=leave_one_source_out")
    folds = [run for run in runs if "without_" in run["run_dir"]]
    assert len(folds) == 10
    for run in folds:
        assert {run["target"], *run["sources"].split(",")} == {"M15", "M30", "M45", "M60", "M75"}


def test_a_loss_is_learned_once_for_each_target_before_its_runs(dry_run):
    commands = dry_run("--methods=itl", "--targets=M0,M75", "--seeds=1,2", "--steps=9")
    searches, runs = commands[:2], commands[2:]
    assert [(c["command"], c["target"], c["seed"], "steps" in c) for c in searches] == [
        ("learn_loss", "M0", "0", False),
        ("learn_loss", "M75", "0", False),
    ]
    assert [run["loss"] for run in runs] == [f"{c['run_dir']}/loss.json" for c in searches] * 2


@pytest.mark.parametrize("first", [0, 1])
def test_shards_split_the_runs_and_each_method_evenly(dry_run, first):
    flags = ["--methods=agg,feature_critic", "--targets=all"]
    shards = [dry_run(*flags, f"--shard={first + index}/2") for index in range(2)]
    assert len({run["run_dir"] for shard in shards for run in shard}) == 12
    assert [[run["method"] for run in shard].count("agg") for shard in shards] == [3, 3]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--methods=agg,untuched"], "did you mean 'untouched'"),
        (["--targets=M0,M7"], "did you mean 'M75'"),
        (["--variants=x: stepz=1"], "x: unknown setting 'stepz'"),
        (["--variants=agg: steps=1"], "'agg' is taken"),
        (["--variants=steps=1"], "expected 'name: flag=value"),
        (["--shard=3/2"], "--shard"),
        (["--select_by=oracle"], "--trials"),
        (["--methods=agg,feature_critic", "--single_source"], "feature_critic on M0"),
    ],
)
def test_bad_requests_are_refused_before_anything_is_written(tmp_path, capsys, flags, words):
    assert execute(["sweep", f"--study_dir={tmp_path / 'study'}", *flags]) == 2
    assert words in capsys.readouterr().err
    assert not (tmp_path / "study").exists()


def test_a_study_grows_but_keeps_its_settings(fake_study, dry_run, capsys):
    fake_study(lambda key: 0.5, variants="mine: steps=1", seeds=(0,))
    folder = fake_study(lambda key: 0.5, methods=("sce",), targets=("M75",), seeds=(1,))
    assert len(Study.read(folder).runs()) == 3
    [run] = dry_run("--methods=agg", "--seeds=0,1", "--steps=5000", "--threads=1")
    assert run["seed"] == "1"
    for flag, words in [
        ("--steps=7", "--steps=5000 (now 7)"),
        ("--variants=mine: steps=2", "mine"),
    ]:
        assert execute(["sweep", f"--study_dir={folder}", flag]) == 2
        assert words in capsys.readouterr().err


def test_a_finished_study_needs_no_data(fake_study, domains, capsys):
    data = domains("a", "b", "c")
    folder = fake_study(lambda key: 0.5, data, methods=("agg", "sce"), targets=("all",))
    flags = ["--methods=agg,sce", "--targets=all", "--backbone=lenet", "--data_dir=elsewhere"]
    link = folder.with_name("link")
    link.symlink_to(data["data_dir"])
    assert execute(["sweep", f"--study_dir={folder}", *flags, f"--data_dir={link}"]) == 0
    copy = shutil.copytree(data["data_dir"], folder.with_name("copy"))
    assert execute(["sweep", f"--study_dir={folder}", *flags, f"--data_dir={copy}"]) == 2
    shutil.rmtree(data["data_dir"])
    assert execute(["sweep", f"--study_dir={folder}", *flags]) == 0
    assert "No method can be told from agg" in capsys.readouterr().out


def run_here(work, tasks, jobs):
    return ((task, work(task)) for task in tasks)


def test_a_loss_searchs_warning_is_printed_once(tmp_path, monkeypatch, capsys):
    search = RunFolder(tmp_path / "search")
    search.path.mkdir()
    search.write_result({"warnings": ["the loss did not improve"]})
    learned = search.path / "loss.json"
    monkeypatch.setattr("fc_tf.fitting.learn_loss.learn_loss", lambda settings, progress: learned)
    monkeypatch.setattr(sweep.experiment, "train", lambda config, progress: {})
    monkeypatch.setattr(sweep, "run_in_workers", run_here)
    execute(["sweep", f"--study_dir={tmp_path / 'study'}", "--methods=itl"])
    assert capsys.readouterr().err.count("warning: the loss did not improve") == 1


def test_it_goes_on_past_a_failure_and_leaves_a_busy_run_alone(tmp_path, monkeypatch, capsys):
    tried = []

    def train(config, progress):
        tried.append(config.seed)
        raise FolderBusy("in use") if config.seed else RunFailed("the loss is not finite")

    monkeypatch.setattr(sweep.experiment, "train", train)
    monkeypatch.setattr(sweep, "run_in_workers", run_here)
    assert execute(["sweep", f"--study_dir={tmp_path}", "--methods=agg"]) == 1
    assert tried == [0, 1, 2]
    assert "1 of 3 runs failed:\n  agg/M0/seed0: the loss is not finite" in capsys.readouterr().err


def test_killed_then_finished_by_two_shards_it_equals_unbroken_runs(tmp_path, capsys):
    flags = ["--methods=agg,label_smoothing", "--seeds=0,1", "--steps=6", "--noexport"]
    flags += ["--probes=none", "--checkpoint_every=2", "--log_every=2", "--threads=1"]
    broken, whole = tmp_path / "broken", tmp_path / "whole"

    def start(*more):
        return subprocess.Popen(
            [sys.executable, MAIN, "sweep", f"--study_dir={broken}", *flags, *more]
        )

    process, second = start(), RunFolder(broken / "label_smoothing" / "M0" / "seed0")
    while not second.checkpoint("latest").exists():
        assert process.poll() is None
        time.sleep(0.01)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    with locked(second.path / ".lock"):  # until the orphan has gone
        assert len(list(broken.rglob("result.json"))) < 4
    shards = [start(f"--shard={index}/2") for index in (1, 2)]
    assert [shard.wait() for shard in shards] == [0, 0]

    assert execute(["sweep", f"--study_dir={whole}", "--dry_run", *flags]) == 0
    for command in capsys.readouterr().out.splitlines():
        assert execute(shlex.split(command)[2:]) == 0
    for key in Study.read(broken).runs():
        found, expected = RunFolder(broken / key.path), RunFolder(whole / key.path)
        assert found.read_result()["targets"] == expected.read_result()["targets"]
        losses = [
            [r.get("loss/supervised", 0) for r in run.read_metrics()] for run in (found, expected)
        ]
        assert losses[0] == pytest.approx(losses[1], rel=1e-4)
        assert any(losses[0])
    assert execute(["report", f"--study_dir={broken}"]) == 0
    assert json.loads((broken / "report.json").read_text())["methods"]["agg"]["runs"] == 2
