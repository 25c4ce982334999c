"""`model="auto"`. One test runs the real default, and the others a small one of the same make."""

import json

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import fc_tf
from fc_tf.cli import execute
from fc_tf.fitting import blend, names
from fc_tf.model.engines.interpreter import Interpreter
from fc_tf.model.load import BUDGETS, Budget


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setitem(BUDGETS, "default", Budget({"dinov2_small": 28}, tunes=True))
    monkeypatch.setitem(BUDGETS, "quick", Budget({"dinov2_small": 28}, tunes=False))
    monkeypatch.setitem(blend.TUNING, "steps", 3)


def stripes(count, seed=0):
    """Labels 0 and 1 are upright and level stripes, in random colours."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % 2
    bands = rng.integers(0, 256, (count, 1, 7, 3), np.uint8).repeat(4, axis=2).repeat(28, axis=1)
    return np.where(labels[:, None, None, None], bands.swapaxes(1, 2), bands), labels


def test_the_default_goes_from_folders_to_an_export(tmp_path, paint, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(blend.TUNING, "steps", 2)
    for domain in ("shop", "street", "studio"):
        for colour in ("blue", "red"):
            paint(tmp_path / "photos" / domain / colour, colour, 1)
    assert execute(["fit", "--data_dir=photos", "--target=street", "--out=model"]) == 0
    report = json.loads((tmp_path / "model" / "report.json").read_text())
    assert "the class names" in report["recipe"]["name"]
    assert "the class names (--budget=default)" in capsys.readouterr().out
    assert report["targets"]["street"]["accuracy"] == 1
    assert 0.5 < report["expected_accuracy"]["low"] < report["expected_accuracy"]["high"] <= 1

    path = tmp_path / "photos" / "street" / "red" / "0.png"
    serve = tf.saved_model.load("model").signatures["serve_bytes"]
    served = serve(image_bytes=tf.constant([path.read_bytes()]))
    assert served["label"].numpy().tolist() == [b"red"]
    assert execute(["predict", "--model=model", "--images=photos/street/red"]) == 0
    assert "engine: int8" in capsys.readouterr().err
    assert ",red," in (tmp_path / "predictions.csv").read_text()


def test_tuning_moves_a_copy_and_leaves_the_backbone(small, tmp_path):
    images, labels = stripes(60)
    frozen = fc_tf.fit(images[:20], labels[:20], budget="quick", cache_dir=tmp_path / "a")
    before = frozen.embed(images)
    tuned = fc_tf.fit(images[:20], labels[:20], cache_dir=tmp_path / "b")
    *views, last = np.split(tuned.embed(images), 5, axis=1)
    np.testing.assert_allclose(np.hstack(views), before, atol=1e-5)
    assert 1e-3 < np.abs(last - views[0]).max() < 0.2
    assert np.mean(tuned.predict(images[20:])["label"] == labels[20:]) > 0.9


def test_a_corrected_label_and_an_added_class_run_only_the_new_images(small, tmp_path, monkeypatch):
    images, labels = stripes(12)
    fc_tf.fit(images[:10], labels[:10], budget="quick", cache_dir=tmp_path)
    rows, run = [], Interpreter.outputs
    monkeypatch.setattr(Interpreter, "outputs", lambda self, x: rows.append(len(x)) or run(self, x))
    fc_tf.fit(images, [1, *labels[1:10], 2, 2], budget="quick", cache_dir=tmp_path)
    assert set(rows) == {2}


@pytest.mark.parametrize("budget", ["quick", "default"])
def test_one_image_a_class_is_enough(small, budget):
    images = [Image.new("RGB", (30, 30), colour) for colour in ("red", "green", "white")]
    model = fc_tf.fit(images, ["n0153", "n0154", "n0200"], budget=budget)
    assert model.predict(images)["label"].tolist() == ["n0153", "n0154", "n0200"]
    assert model.report["across_images"] is model.report["expected_accuracy"] is None
    assert "mere numbers" in model.report["recipe"]["reason"]


def test_more_classes_than_tuning_can_hold_are_left_frozen(small, monkeypatch):
    monkeypatch.setattr(blend, "MAX_TUNING_IMAGES", 10)
    images, _ = stripes(20)
    model = fc_tf.fit(images, np.arange(20))
    assert "tuned" not in model.report["recipe"]["name"]
    assert np.mean(model.predict(images // 8 * 8)["label"] == np.arange(20)) > 0.9


def test_names_are_trusted_as_far_as_they_describe_the_images():
    rng, labels = np.random.default_rng(0), np.arange(600) % 30
    texts = rng.normal(size=(30, 64))
    features = texts[labels] + rng.normal(size=(600, 64))
    assert names.trust(texts, features, labels) == 1
    assert names.trust(rng.normal(size=(30, 64)), features, labels) < 0.3
    assert names.trust(-texts, features, labels) == 0


def test_a_fold_weighs_the_names_without_its_own_labels(small, monkeypatch):
    weighed, trust = [], names.trust
    monkeypatch.setattr(names, "embed", lambda classes, *_: np.eye(2, 384, dtype=np.float32))
    monkeypatch.setattr(names, "trust", lambda *of: weighed.append(len(of[2])) or trust(*of))
    fc_tf.fit(*stripes(20), budget="quick")
    assert sum(20 - kept for kept in weighed[:5]) == 20 and set(weighed[5:]) == {20}


def test_one_source_gets_the_blend_on_the_command_line_too(small, tmp_path, paint, capsys):
    for number, colour in enumerate(("blue", "red")):
        paint(tmp_path / "few" / str(number), colour, 2)
    flags = [f"--images={tmp_path / 'few'}", f"--out={tmp_path / 'model'}", "--budget=quick"]
    assert execute(["fit", *flags]) == 0
    assert "a blend of" in capsys.readouterr().out
