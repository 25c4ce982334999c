"""The train command, as a user meets it."""

import errno
import json
import os
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fc_tf import make_config
from fc_tf.cli import execute, flags, train
from fc_tf.training import presets
from fc_tf.training.run_folder import RunFolder

ROOT = Path(__file__).parents[2]
QUICK = ["--image_size=16", "--batch_size=8", "--meta_batch_size=8", "--probes=none", "--noexport"]


def weights(folder):
    from fc_tf.training import checkpoints

    groups = checkpoints.load(RunFolder(folder).checkpoint("best"))["groups"]
    return np.concatenate([array.ravel() for group in groups.values() for array in group])


def configured(*arguments):
    return make_config(flags.read(train, presets.expand(arguments))[1])


MISTAKES = {
    "--method=feature_critc": "'feature_critic'",
    "--stepz=3": "'--steps'",
    "--target=M14": "'M15'",
    "--flagfile=flags/rotated_mnst.cfg": "'flags/rotated_mnist.cfg'",
    "--steps=-1": "the least is 0",
    "--steps=many": "a whole number",
    "--learning_rate=nan": "a finite number",
    "--meta_train_domains=5": "the most is 4",
    "--meta_test_domains=7": "the most is 4",
    "--critic=flat": "'flatten'",
    "--loss=focl": "'focal'",
    "--sources=M15": "needs 2 source domains",
    "--frozen_stages=4": "has 3 stages",
    "--cpu_devices=3": "the nearest size that does is 33",
    "--strategy=multi_worker": "TF_CONFIG",
    "--init_from=nowhere": "finished run",
    "--lr_drop_steps=5": "--lr_drop_factors",
    "--flagfile=rotated_mnist --data_dir=.": "--dataset=folder",
    "--run_dir=gs://bucket/run": "--run_dir=gs://bucket/run is a URL",
    "--data_dir=s3://bucket/data": "is a URL",
    "trian": "'train'",
}


@pytest.mark.parametrize(("argument", "advice"), MISTAKES.items())
def test_a_mistake_gets_one_line_with_the_fix(argument, advice, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert execute(argument.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert advice in line
    assert not list(tmp_path.iterdir())


def test_mistakes_and_help_do_not_wait_for_tensorflow(tmp_path):
    program = (
        "import sys; from fc_tf.cli import COMMANDS, execute\n"
        f"for argument in {[*MISTAKES, '--help', '--helpfull']}: execute(argument.split())\n"
        "for command in COMMANDS: execute([command, '--help'])\n"
        "sys.exit(any(name in sys.modules for name in ('tensorflow', 'keras', 'sklearn')))"
    )
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, check=True)


def test_the_bare_command_is_the_default_preset_and_later_flags_win():
    assert configured() == configured("--flagfile=flags/rotated_mnist.cfg")
    assert configured("--steps=1", "--flagfile", "rotated_mnist", "--seed", "4").steps == 5000
    assert configured("--flagfile=rotated_mnist", "--steps=1").steps == 1


@pytest.mark.parametrize("name", presets.preset_names())
def test_every_preset_parses(name):
    from fc_tf.cli import learn_loss, sweep

    first_line = (presets.PRESETS / f"{name}.cfg").read_text().splitlines()[0]
    command = (
        sweep if "`sweep`" in first_line else learn_loss if "`learn_loss`" in first_line else train
    )
    _, settings = flags.read(command, presets.expand([f"--flagfile={name}"]))
    resolved = make_config(settings).flat()
    assert settings and all(name in resolved for name in settings)


def test_a_flag_file_may_be_saved_and_typed_loosely(tmp_path):
    path = tmp_path / "mine.cfg"
    path.write_bytes(
        '\ufeff# note\r\n\r\n --steps = 7 \r\n--seed 3  # why\r\n--target="M0, M15"'.encode()
    )
    assert configured(f"--flagfile={path}") == make_config(steps=7, seed=3, target="M0,M15")


def test_make_run_ends_beside_agg_with_a_live_critic(tmp_path, capsys):
    (recipe,) = [line for line in (ROOT / "Makefile").read_text().splitlines() if "main.py" in line]
    short = ["--steps=200", "--probes=none", "--noexport", f"--run_dir={tmp_path / 'run'}"]
    assert execute([*recipe.split()[2:-1], *short]) == 0
    printed = capsys.readouterr()
    run, agg = RunFolder(tmp_path / "run"), RunFolder(tmp_path / "run" / "agg")
    ours, theirs = (folder.read_result()["targets"]["M0"]["accuracy"] for folder in (run, agg))
    assert agg.read_result()["method"] == "agg" and "warning" not in printed.err
    assert f"accuracy {theirs:.1%}" in printed.out
    assert f"{100 * (ours - theirs):+.1f} points" in printed.out
    assert f"tensorboard --logdir {run.path}\n" in printed.out
    assert run.read_metrics()[-1]["gradient/auxiliary_to_supervised"] > 0.01


def test_a_run_fills_its_folder_and_is_not_run_or_overwritten_again(tmp_path, capsys):
    import keras
    from google.protobuf import text_format
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.plugins.projector import ProjectorConfig

    folder = RunFolder(tmp_path / "run")
    command = ["--steps=150", f"--run_dir={folder.path}"]
    assert execute(command) == 0
    summary, result = capsys.readouterr().out, folder.read_result()
    assert f"tensorboard --logdir {folder.tensorboard}" in summary
    assert min(result["targets"]["M0"][k] for k in ("accuracy", "unseen_accuracy", "svm")) > 0.4
    worst = min(result["targets"]["M0"]["per_class"].items(), key=lambda item: item[1])
    assert "balanced" in summary and "majority rate 10.0%" in summary
    assert f"{worst[0]} {worst[1]:.0%}, most often taken for" in summary
    assert keras.saving.load_model(folder.extractor)(np.zeros((1, 28, 28, 1))).shape == (1, 128)
    with zipfile.ZipFile(folder.extractor) as archive:
        assert b"fc_tf" not in archive.read("config.json")
    assert set(EventAccumulator(str(folder.tensorboard)).Reload().Tags()["tensors"]) >= {
        *("loss/supervised", "loss/auxiliary", "loss/meta", "learning_rate", "accuracy/M45"),
        *("gradient/auxiliary_to_supervised", "source/M45", "target_accuracy/M0"),
        *("_hparams_/session_start_info", "confusion/M0"),
    }
    projector = text_format.Parse(
        (folder.tensorboard / "projector_config.pbtxt").read_text(), ProjectorConfig()
    )
    (embedding,) = projector.embeddings
    assert np.loadtxt(folder.tensorboard / embedding.tensor_path).shape == (300, 128)
    header, *labels = (folder.tensorboard / embedding.metadata_path).read_text().splitlines()
    assert (header, len(labels), len(set(labels))) == ("class\tdomain", 300, 10)

    files = {path: path.read_bytes() for path in folder.path.rglob("*") if path.is_file()}
    for again in (command, [f"--flagfile={folder.path / 'flags.cfg'}"]):
        assert execute(again) == 0
        assert capsys.readouterr().out == summary
    assert execute([*command, "--seed=1", "--critic=flatten"]) == 2
    assert "--seed=0 (now 1), --critic=norm (now flatten)" in capsys.readouterr().err
    assert execute([f"--run_dir={folder.export}"]) == 2
    assert files == {path: path.read_bytes() for path in folder.path.rglob("*") if path.is_file()}


def test_signals_and_kills_lose_nothing(tmp_path, capsys):
    folder = RunFolder(tmp_path / "broken")
    command = [*QUICK, "--steps=600", "--steps_per_call=5", "--checkpoint_every=5", "--log_every=5"]
    broken = [*command, f"--run_dir={folder.path}"]
    for number, status in [(signal.SIGTERM, 130), (signal.SIGINT, 130), (signal.SIGKILL, -9)]:
        logged = len(folder.read_metrics())
        process = subprocess.Popen(
            [sys.executable, ROOT / "main.py", *broken], stderr=subprocess.PIPE
        )
        while len(folder.read_metrics()) < logged + 4:
            assert process.poll() is None
            time.sleep(0.01)
        if number == signal.SIGTERM:
            process.send_signal(signal.SIGSTOP)
            assert execute(broken) == 2
            assert "in use by another process" in capsys.readouterr().err
            process.send_signal(signal.SIGCONT)
        while number == signal.SIGKILL and not list(folder.path.glob("checkpoints/.partial-*")):
            assert process.poll() is None
        process.send_signal(number)
        assert b"Traceback" not in process.communicate()[1]
        assert process.returncode == status

    whole = RunFolder(tmp_path / "whole")
    # This process keeps the threads that an earlier test set, which would change the rounding.
    both = [broken, [*command, "--checkpoint_every=600", f"--run_dir={whole.path}"]]
    program = f"from fc_tf.cli import execute; assert list(map(execute, {both})) == [0, 0]"
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)
    assert folder.read_result()["resumed_from_step"] > 0
    np.testing.assert_array_equal(weights(folder.path), weights(whole.path))
    assert folder.read_metrics() == whole.read_metrics()
    assert not list(folder.path.rglob(".partial-*"))


def test_a_non_finite_loss_stops_the_run_and_keeps_a_good_checkpoint(tmp_path, capsys):
    from fc_tf.training import checkpoints

    wild = ["--optimizer=sgd", "--learning_rate=1e9", "--checkpoint_every=1"]
    assert execute([*QUICK, *wild, f"--run_dir={tmp_path}"]) == 1
    assert "--learning_rate" in capsys.readouterr().err.splitlines()[-1]
    saved = checkpoints.load(RunFolder(tmp_path).checkpoint("latest"))["variables"]
    assert all(np.isfinite(array).all() for array in saved["weights/extractor"])
    assert not RunFolder(tmp_path).result.exists()


def test_a_full_disk_stops_the_run_and_it_resumes(tmp_path, monkeypatch, capsys):
    command = [
        *QUICK,
        "--method=agg",
        "--steps=30",
        "--checkpoint_every=10",
        f"--run_dir={tmp_path}",
    ]
    save = np.savez

    def save_once(path, **arrays):
        if RunFolder(tmp_path).checkpoint("latest").exists():
            path.write_bytes(b"half")
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        save(path, **arrays)

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", save_once)
        assert execute(command) == 1
    assert "the disk is full" in capsys.readouterr().err.splitlines()[-1]
    assert execute(command) == 0
    assert json.loads(RunFolder(tmp_path).result.read_text())["resumed_from_step"] == 10


def test_starting_from_a_run_that_saw_the_target_is_called_a_leak(tmp_path):
    first, second = RunFolder(tmp_path / "a"), RunFolder(tmp_path / "b")
    assert execute([*QUICK, "--steps=0", "--target=M0", f"--run_dir={first.path}"]) == 0
    later = ["--target=M0,M75", f"--init_from={first.path}", f"--run_dir={second.path}"]
    assert execute([*QUICK, "--steps=0", *later]) == 0
    (leak,) = (text for text in second.read_result()["warnings"] if "`init_from" in text)
    assert "trained on M75" in leak


def test_too_few_images_to_validate_on_are_refused_and_free_the_folder(tmp_path, capsys):
    for shade, name in enumerate(("a/cat", "a/dog", "b/cat", "b/dog")):
        (tmp_path / "data" / name).mkdir(parents=True)
        Image.new("L", (16, 16), 60 * shade).save(tmp_path / "data" / name / "only.png")
    command = [*QUICK, "--backbone=lenet", "--steps=2", f"--data_dir={tmp_path / 'data'}"]
    command.append(f"--run_dir={tmp_path / 'run'}")
    assert execute([*command, "--method=swad"]) == 2
    assert "too few images" in capsys.readouterr().err
    assert execute(command) == 0


def test_a_short_run_says_what_it_cannot_use(tmp_path, capsys):
    command = [*QUICK, "--method=agg", "--steps=2", "--selection=source_validation"]
    assert execute([*command, f"--run_dir={tmp_path}"]) == 0
    summary, said = capsys.readouterr()
    assert "validation on the sources does not predict" in summary
    assert "draw 16 of the 4500 training images" in said


def test_the_wheel_holds_the_presets_and_runs_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    for name in ("flags/fast.cfg", "methods/itl.json", "studies/report.html.j2"):
        assert (tmp_path / "site" / "fc_tf" / name).exists()
    arguments = ["sweep", "--flagfile=flags/itl_rotated_mnist.cfg", "--study_dir=s", "--dry_run"]
    listed = subprocess.run(
        [sys.executable, "-c", "from fc_tf.cli import main; main()", *arguments],
        cwd=tmp_path / "site",
        capture_output=True,
        check=True,
    )
    assert b"--steps=2000" in listed.stdout
