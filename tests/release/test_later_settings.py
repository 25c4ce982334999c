"""A setting that is added later leaves stored runs and studies what they were."""

import json
from pathlib import Path

from release.make_fixtures import STUDY

from fc_tf import make_config
from fc_tf.cli import execute
from fc_tf.migrations import with_former_defaults
from fc_tf.training.presets import as_flag
from fc_tf.training.run_folder import RunFolder

OLD_RUN = RunFolder(Path("study/agg/M0/seed0"))


def test_a_new_setting_is_listed_with_the_value_that_old_runs_had(answers):
    released = {flag[2:].partition("=")[0] for flag in answers["flags"]["train"]}
    assert make_config().flat(neutral=False).keys() - released <= with_former_defaults({}).keys()


def test_old_runs_are_not_taken_for_runs_with_a_later_setting(capsys):
    settings = OLD_RUN.read_settings()
    train = [as_flag(*item) for item in settings.items()] + [f"--run_dir={OLD_RUN.path}"]
    for path in (Path("study/study.json"), *Path("study").rglob("config.json")):
        content = json.loads(path.read_text())
        content.pop("defaults", None)
        content.get("settings", content).pop("lr_schedule", None)
        path.write_text(json.dumps(content))
    for command in ([*STUDY.split(), "--methods=agg", "--seeds=0"], train):
        assert execute(command) == 0
        assert execute([*command, "--lr_schedule=cosine"]) == 2
        assert "--lr_schedule" in capsys.readouterr().err

    OLD_RUN.write_settings({**settings, "lr_schedule": "cosine"})
    assert execute(["report", "--study_dir=study"]) == 2
    assert "--lr_schedule" in capsys.readouterr().err
