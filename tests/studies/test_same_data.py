"""A study compares only runs that saw the same data, and passes on what they warn of."""

import json
import shutil
from pathlib import Path

import pytest

from fc_tf.cli import execute
from fc_tf.studies import sweep

SWEEP = "sweep --study_dir=study --methods=agg --targets=c --data_dir=data --backbone=lenet"
QUICK = "--image_size=16 --steps=0 --probes=none --noexport"


@pytest.fixture(autouse=True)
def begun(tmp_path, domains, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sweep, "run_in_workers", lambda do, runs, _: ((r, do(r)) for r in runs))
    domains("a", "b", "c")
    Path("data/a/cat/broken.png").write_text("no image")
    assert extend("--seeds=0") == 0


def extend(flags):
    return execute(f"{SWEEP} {QUICK} {flags}".split())


def test_a_copy_of_the_data_extends_a_study_and_its_warnings_are_shown(capsys):
    shutil.copytree("data", "copy")
    assert extend("--seeds=1 --data_dir=copy") == 0
    assert "broken.png" in capsys.readouterr().out
    assert execute(["report", "--study_dir=study"]) == 0
    assert "broken.png" in capsys.readouterr().out
    assert "broken.png" in json.loads(Path("study/report.json").read_text())["warnings"][0]


def test_a_changed_label_stops_the_sweep_and_the_report(capsys):
    assert extend("--seeds=1 --dry_run") == 0
    command = capsys.readouterr().out.splitlines()[-1].split()[2:]
    Path("data/c/cat/0.png").rename("data/c/dog/9.png")
    record = Path("study/study.json").read_text()
    assert extend("--seeds=1") == 2
    assert "c has other images, labels" in capsys.readouterr().err
    assert Path("study/study.json").read_text() == record
    assert execute(command) == 0
    assert execute(["report", "--study_dir=study"]) == 2
    assert "cannot be compared" in capsys.readouterr().err


def test_a_sweep_may_drop_finished_runs_resume_state():
    short = "--study_dir=short --steps=1 --batch_size=2"
    assert extend(f"{short} --seeds=0") == 0
    assert Path("short/agg/c/seed0/checkpoints/latest.npz").exists()
    assert extend(f"{short} --seeds=0,1 --drop_resume_state") == 0
    assert [path.name for path in Path("short").rglob("*.npz")] == ["best.npz"] * 2
