import csv
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from adapt.conftest import CLASSES, World
from PIL import Image

import fc_tf
from fc_tf.cli import execute
from fc_tf.data.fingerprint import Fingerprint
from fc_tf.model.card import TrainingDomain
from fc_tf.utils.errors import UserError

LABELS = np.arange(300) % 4
NAMES = np.array(CLASSES)[LABELS]


@pytest.fixture(scope="module")
def world():
    return World()


@pytest.fixture(scope="module")
def images(world):
    return world.images(LABELS, lean=1.1)


def drawn(model, images, **keywords):
    return np.array([row["position"] for row in model.check(images, **keywords).report["to_check"]])


def test_drift_is_from_the_images_last_fitted_or_adapted_to(world, images):
    model, familiar = world.model, world.images(LABELS[:60] % 2, lean=0)
    assert model.check(familiar).report["drifted"] is False
    checked = model.check(images)
    assert checked.report["drifted"] is True and checked.threshold is None
    assert "What changed" in checked.review and "<img" not in checked.page
    adapted = model.adapt(images)
    assert adapted.check(world.images(LABELS, lean=1.1)).report["drifted"] is False
    assert adapted.check(familiar).report["drifted"] is True
    assert replace(model, exemplars=None).check(images).report["drifted"] is None


def test_a_sample_measures_the_accuracy_and_vouches_for_the_surest(world, images):
    rows = drawn(world.model, images, sample=200)
    assert rows[:100].tolist() == drawn(world.model, images).tolist()
    checked = world.model.check(images, (images[rows], NAMES[rows]), min_accuracy=0.85)
    report, table = checked.report, checked.predict(images)
    is_right = table["label"] == NAMES
    assert report["measured_accuracy"]["estimate"] == pytest.approx(is_right[rows].mean())
    assert 0 < report["accepted_share"] == table["accepted"].mean() < 1
    assert is_right.mean() < 0.85 < is_right[table["accepted"]].mean()
    assert checked.adapt(images, (images[:4], NAMES[:4])).threshold is None


def test_hard_images_that_are_skipped_or_left_out_do_not_flatter(world, images):
    rows, answers = drawn(world.model, images), world.model.predict(images)["label"].to_numpy()
    is_right = (answers == NAMES)[rows]
    skipping = images[rows], np.where(is_right, NAMES[rows], "skip")
    for labelled in skipping, (images[rows[is_right]], NAMES[rows[is_right]]):
        checked = world.model.check(images, labelled)
        assert checked.report["measured_accuracy"]["low"] < is_right.mean()
        assert checked.report["accepted_share"] < 1 and "count them as wrong" in checked.page


def test_a_class_that_the_model_lacks_is_wrong_and_is_named(world):
    familiar = world.images(LABELS[:4], lean=0)
    checked = world.model.check(familiar, (familiar, [*NAMES[:3], "durian"]))
    assert checked.report["measured_accuracy"]["estimate"] == 0.75 and "durian" in checked.page


def test_labels_that_were_chosen_or_learned_from_never_count(world, images):
    adapted = world.model.adapt(images, (images[:30], NAMES[:30]))
    asked = [row["position"] for row in adapted.report["to_label"]]
    used = [*range(30), *asked]
    assert not set(used) & set(drawn(adapted, images, sample=300))
    with pytest.raises(UserError, match="learned from or chosen every"):
        adapted.check(images, (images[used], NAMES[used]))
    counts = adapted.check(images, (images, NAMES)).report["check"]["sample"]
    assert counts["right"] + counts["wrong"] == len(images) - len(used)

    surest = np.argsort(-world.model.predict(images)["probability"].to_numpy())[:40]
    with pytest.raises(UserError, match="not a random sample"):
        world.model.check(images, (images[surest], NAMES[surest]))
    with pytest.raises(UserError, match="not among `images`"):
        world.model.check(images[50:], (images[:50], NAMES[:50]))

    rows = ((digest, "", "") for digest in world.model.embedded(images).digests.tolist())
    card = replace(world.model.card, domains=(TrainingDomain("old", Fingerprint.of(rows)),))
    unlisted = replace(world.model, card=card)
    assert "does not list what it learned from" in unlisted.check(images[:9]).page
    with pytest.raises(UserError, match="was trained on some"):
        unlisted.check(images, (images, NAMES))


def fill(sheet, count, separator=","):
    rows = pd.read_csv(sheet, keep_default_na=False)["path"]
    labels = [NAMES[int(Path(path).stem)].upper() for path in rows[:count]]
    with open(sheet, "w", newline="") as file:
        cells = zip(rows, labels + [""] * len(rows), strict=False)
        csv.writer(file, delimiter=separator).writerows([("Path", "Label"), *cells])


def test_a_report_becomes_a_checked_model_in_rounds(world, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("new").mkdir()
    for position, pixels in enumerate(world.images(LABELS[:80], lean=0)):
        Image.fromarray(pixels).save(f"new/{position}.png")
    world.model.save("model")
    command = ["check", "--model=model", "--images=new", "--sample=20", "--out=out"]
    labelled, sheet = [*command, "--labelled=out/to_check.csv"], Path("out/to_check.csv")

    assert execute(command) == 0 and execute(command) == 2
    report = json.loads(Path("out/report.json").read_text())
    assert (report["measured_accuracy"], report["accepted_share"]) == (None, None)
    assert Path("out/report.html").read_text().count("<img") == 20
    assert execute(labelled) == 2 and "gives no image a class" in capsys.readouterr().err

    fill(sheet, 12, ";")
    assert execute([*command, "--overwrite"]) == 2 and "would be lost" in capsys.readouterr().err
    assert execute(labelled) == 0 and "13 more labels" in capsys.readouterr().out
    assert not fc_tf.load("out").predict("new")["accepted"].any()
    assert pd.read_csv(sheet)["label"].notna().tolist() == [True] * 12 + [False] * 13
    assert execute([*command, "--overwrite"]) == 2 and "is a model" in capsys.readouterr().err

    fill(sheet, 25)
    script = "import sys; from fc_tf.cli import execute; assert not execute(sys.argv[1:]); "
    script += "assert 'tensorflow' not in sys.modules"
    monkeypatch.setenv("PYTHONPATH", str(Path(fc_tf.__file__).parents[1]))
    subprocess.run([sys.executable, "-c", script, *labelled, "--overwrite"], check=True)
    assert fc_tf.load("out").predict("new")["accepted"].all()
    assert "<img" not in Path("out/report.html").read_text() and Path("out.review.html").exists()

    Path("asked.csv").write_text("path,label,predicted\n0.png,apple,apple\n")
    assert execute([*command, "--labelled=asked.csv", "--overwrite"]) == 2
    assert "that a model chose" in capsys.readouterr().err
