"""The commands and the Python in 0aa8f0c's docs still run, on tiny images and tiny ViTs.

Every command is parsed. Those that need long training, other data or several hosts go no further,
but for sweeps of the digits, whose runs are all checked by `--dry_run`.
"""

import importlib
import importlib.util
import re
import shlex
import shutil
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from release.make_0aa8f0c import paint_all
from release.tiny_vits import shrink

import fc_tf
from fc_tf.backbones.catalog import BACKBONES
from fc_tf.cli import COMMANDS, execute, flags
from fc_tf.training import presets

STORED = Path(__file__).with_name("0aa8f0c")
_, *_PARTS = re.split(r"^## (.*)\n", (STORED / "examples.txt").read_text("utf-8"), flags=re.M)
PAGES = dict(zip(_PARTS[::2], _PARTS[1::2], strict=True))
SHORTER = {
    "fit": "--budget=quick",
    "train": "--steps=2 --frozen_stages=1",
    "learn_loss": "--steps=1 --solver_terms=1",
    "learn_critic": "--shifts=2 --steps=1",
}


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    """Works among the files that the docs name."""
    monkeypatch.chdir(tmp_path)
    shrink(BACKBONES, tmp_path / "hub", monkeypatch)
    paint_all(tmp_path)
    Path("mixed").rename("unlabelled")
    shutil.rmtree("scans")
    shutil.copytree("photos", "scans")
    shutil.copytree("photos/shop", "examples")
    Image.open("photos/shop/red/0.png").save("photo.jpg")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.S | re.M)


def shell(page):
    text = "".join(blocks(page, "sh")).replace("\\\n", " ").replace("$SLURM_ARRAY_TASK_ID", "1")
    lines = re.findall(r"^(?:fc-tf|python main.py|python -m) .*", text, re.M)
    return [shlex.split(line.replace("python main.py", "fc-tf"), comments=True) for line in lines]


def commands(page):
    typed = (words[1:] for words in shell(page) if words[0] == "fc-tf")
    return [words if words[0] in COMMANDS else ["train", *words] for words in typed]


def run(name, *arguments):
    assert execute([name, *arguments, *SHORTER.get(name, "").split()]) == 0, arguments


def test_every_flag_is_still_taken():
    for name, typed in pd.read_json(STORED / "answers/answers.json", typ="series")["flags"].items():
        options, settings = flags.read(importlib.import_module(f"fc_tf.cli.{name}"), typed)
        assert {flag[2:].partition("=")[0] for flag in typed} <= {*vars(options), *settings}


def test_every_command_parses_and_every_benchmark_is_accounted_for():
    # test_own_method.py runs the page that needs the reader's own package.
    every = [words for page in PAGES if page != "own-method" for words in commands(page)]
    assert len(every) > 50
    for name, *arguments in every:
        command = importlib.import_module(f"fc_tf.cli.{name}")
        _, settings = flags.read(command, presets.expand(arguments))
        if name == "train" and "--loss=runs/loss/loss.json" not in arguments:
            fc_tf.make_config(settings, frozen_stages=1)
    changelog = (Path(__file__).parents[2] / "CHANGELOG.md").read_text()
    for words in (words for page in PAGES for words in shell(page) if words[1] == "-m"):
        assert importlib.util.find_spec(words[2]) or f"`{words[2]}`" in changelog, words


def test_every_sweep_of_the_digits_has_runs(capsys):
    for name, *arguments in (words for page in PAGES for words in commands(page)):
        if name == "sweep" and not any(flag.startswith("--data_dir") for flag in arguments):
            run(name, "--study_dir=study", *arguments, "--dry_run")
            assert " train " in capsys.readouterr().out


def test_the_guide():
    for name, *arguments in commands("own-images"):
        if "--labelled=adapted/to_label.csv" in arguments:
            sheet = pd.read_csv("adapted/to_label.csv")
            sheet.assign(label=sheet["predicted"]).to_csv("adapted/to_label.csv", index=False)
        run(name, *arguments)
    assert pd.read_csv("answers.csv")["label"].nunique() == 3


def test_a_critic_of_ones_own():
    shutil.copytree(STORED / "probe", "classifier")
    for words in commands("adapt")[1:]:
        run(*words)


def test_learning_a_loss_and_using_it():
    Path("photos/street").rename("photos/night")
    for words in commands("itl")[:5]:
        run(*words)
    model = keras.Sequential([keras.Input([2]), keras.layers.Dense(3)])
    exec(*blocks("itl", "python"), {"model": model})
    assert np.isfinite(model.evaluate(np.ones((2, 2)), np.arange(2), verbose=0))


def test_serving(capsys):
    fc_tf.load(STORED / "probe").save("classifier")
    run(*commands("serving")[0])
    names = {}
    for block in blocks("serving", "python"):
        exec(block, names)
    assert capsys.readouterr().out.endswith("red\n") and names["probabilities"].argmax() == 2


def test_python():
    paths = sorted(Path("photos").rglob("*.png"))
    labels, domains = ([path.parts[level] for path in paths] for level in (2, 1))
    images = np.stack([Image.open(path) for path in paths])
    names = {"paths": paths, "images": images, "labels": labels, "domains": domains}
    names |= {"some_images": images[::4], "their_labels": labels[::4]}
    shutil.copytree(STORED / "probe", "classifier")
    first, second = blocks("python", "python")
    # The page lists calls, and its last would replace the model that an earlier one reads.
    exec(first.replace('save("classifier")', 'save("saved")'), names)
    exec(second.replace("cross_val_score(classifier", "scores = cross_val_score(classifier"), names)
    assert names["scores"].min() > 0.5


def test_training_from_python(capsys):
    (block,) = blocks("training", "python")
    exec(block.replace('method="agg"', 'method="agg", steps=2, probes="none"'), names := {})
    assert 0 < float(capsys.readouterr().out) < 1 and len(names["model"].classes) == 10
