"""Folders from earlier versions. The studies in benchmarks/results serve as samples."""

import json
import shutil
from pathlib import Path

import pytest

from fc_tf import make_config
from fc_tf.cli import execute
from fc_tf.core.run_folder import LATER_SETTINGS, RunFolder
from fc_tf.runs.train import run_folder
from fc_tf.studies.results import read_results

RESULTS = Path(__file__).parents[2] / "benchmarks" / "results"
OLD_RUN = "feature_critic/M0/seed0"


def test_a_new_setting_is_listed_and_keeps_the_default_folders_name():
    stored = RunFolder(RESULTS / "fast" / OLD_RUN).read_settings()
    assert make_config().flat().keys() - stored.keys() == LATER_SETTINGS.keys()
    assert run_folder(make_config()).path.name == "rotated_mnist-feature_critic-M0-22b1f1"
    assert run_folder(make_config(lr_schedule="cosine")) != run_folder(make_config())


@pytest.mark.parametrize("flag", ["--lr_schedule=cosine", "--pretrain_share=0.5"])
def test_old_runs_are_not_taken_for_runs_with_a_later_setting(flag, tmp_path, capsys):
    study = shutil.copytree(RESULTS / "fast", tmp_path / "study")
    sweep = ["sweep", f"--study_dir={study}", "--methods=feature_critic", "--seeds=0", "--noexport"]
    for command in (sweep, [f"--run_dir={study / OLD_RUN}", "--noexport"]):
        assert execute(command) == 0
        assert execute([*command, flag]) == 2
        assert flag.partition("=")[0] in capsys.readouterr().err

    name, value = flag.removeprefix("--").split("=")
    config = RunFolder(study / OLD_RUN).config
    config.write_text(json.dumps({**json.loads(config.read_text()), name: value}))
    assert execute(["report", f"--study_dir={study}"]) == 2
    assert f"--{name}" in capsys.readouterr().err


@pytest.mark.parametrize(
    "record", sorted(RESULTS.glob("*/study.json")), ids=lambda p: p.parent.name
)
def test_every_committed_study_is_whole(record):
    results = read_results(record.parent)
    assert results.runs and not results.missing
