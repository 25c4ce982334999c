"""`model="auto"`. One test runs the real default, and the others a small one of the same make."""

import json

import numpy as np
import pytest
from PIL import Image

import fc_tf
from fc_tf.cli import execute
from fc_tf.fitting import blend, names, shifts
from fc_tf.model.engines.interpreter import Interpreter
from fc_tf.model.load import BUDGETS, Budget, ModelSettings, auto_model


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setitem(BUDGETS, "default", Budget("dinov2_small", 28))
    monkeypatch.setattr(blend, "PAIRS", 16)


def stripes(count, seed=0):
    """Labels 0 and 1 are upright and level stripes, in random colours."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % 2
    bands = rng.integers(0, 256, (count, 1, 7, 3), np.uint8).repeat(4, axis=2).repeat(28, axis=1)
    return np.where(labels[:, None, None, None], bands.swapaxes(1, 2), bands), labels


def test_the_default_goes_from_folders_to_answers(tmp_path, paint, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(blend, "PAIRS", 2)
    for domain in ("shop", "street", "studio"):
        for colour in ("blue", "red"):
            paint(tmp_path / "photos" / domain / colour, colour, 1)
    assert execute(["fit", "--data_dir=photos", "--target=street", "--out=model"]) == 0
    report = json.loads((tmp_path / "model" / "report.json").read_text())
    assert "the class names (--budget=default)" in capsys.readouterr().out
    assert report["targets"]["street"]["accuracy"] == 1
    assert 0.3 < report["expected_accuracy"]["low"] < report["expected_accuracy"]["high"] <= 1
    assert execute(["predict", "--model=model", "--images=photos/street/red"]) == 0
    assert "engine: int8" in capsys.readouterr().err
    assert ",red," in (tmp_path / "predictions.csv").read_text()

    (tmp_path / "classes.csv").write_text("name,description\nSKU-1,red\nSKU-2,blue\n")
    assert execute(["fit", "--classes=classes.csv", "--out=words"]) == 0
    assert capsys.readouterr().out.startswith("No image was seen")
    words = fc_tf.load("words")
    assert words.predict("photos/shop")["label"].tolist() == ["SKU-2", "SKU-1"]
    taught = words.adapt("photos/shop", labelled=(["photos/shop/blue/0.png"], ["SKU-3"]))
    assert taught.predict("photos/shop")["label"].tolist() == ["SKU-3", "SKU-1"]


@pytest.mark.parametrize(("budget", "size"), [("quick", 160), ("default", 192), ("best", 224)])
def test_each_budget_keeps_the_position_embeddings_that_stand_out(budget, size):
    def outliers(model):
        positions = model.encoders[0].weights.read()["embeddings.position_embeddings.weight"]
        lengths = np.linalg.norm(positions.reshape(-1, 768), axis=1)
        return sorted(lengths[lengths > 1.15 * np.median(lengths)])

    model = auto_model(budget, ModelSettings())
    assert model.preprocess.size == size
    assert outliers(model) == outliers(fc_tf.load("siglip2_base")) != []


def test_a_colour_that_marks_a_class_in_one_source_alone_is_ignored(small, monkeypatch):
    def tinted(count, seed, swap):
        images, labels = stripes(count, seed)
        tints = np.array([[1, 0.1, 0.1], [0.1, 0.1, 1]])[labels ^ swap, None, None]
        return ((images.mean(-1, keepdims=True) / 2 + 128) * tints).astype(np.uint8), labels

    def accuracy():
        images, labels = tinted(40, seed=1, swap=1)
        return np.mean(fc_tf.fit(*tinted(20, seed=0, swap=0)).predict(images)["label"] == labels)

    monkeypatch.setattr(blend, "PAIRS", 128)
    with_shifts = accuracy()
    monkeypatch.setattr(shifts, "CHANGES_AT_ONCE", 0)
    assert with_shifts > accuracy() + 0.25


@pytest.mark.parametrize("change", shifts.CHANGES)
def test_each_change_alters_the_image_and_keeps_its_form(change):
    image = Image.fromarray(stripes(1)[0][0]).resize((96, 96))
    changed = np.asarray(change(image, np.random.default_rng(0)))
    assert changed.shape == (96, 96, 3) and changed.dtype == np.uint8
    assert np.abs(changed - np.asarray(image, float)).mean() > 0.5


@pytest.mark.parametrize("sources", [1, 4, 500])
def test_the_number_of_changed_copies_does_not_grow_with_the_sources(sources):
    rows, _ = shifts.originals(np.arange(1000), np.arange(1000) % sources, count=16)
    assert len(set(rows)) == len(rows) == 16


def test_the_order_of_the_images_changes_nothing(small):
    images, labels = stripes(30)
    forwards, backwards = fc_tf.fit(images, labels), fc_tf.fit(images[::-1], labels[::-1])
    kernels = [one.head.kernel / np.linalg.norm(one.head.kernel) for one in (forwards, backwards)]
    np.testing.assert_allclose(*kernels, atol=1e-4)


def test_a_corrected_label_runs_no_image_again(small, tmp_path, monkeypatch):
    images, labels = stripes(12)
    fc_tf.fit(images, labels, cache_dir=tmp_path)
    monkeypatch.delattr(Interpreter, "outputs")
    assert fc_tf.fit(images, [1, *labels[1:10], 2, 2], cache_dir=tmp_path).classes == [0, 1, 2]


def test_one_image_a_class_is_enough(small):
    images = [Image.new("RGB", (30, 30), colour) for colour in ("red", "green", "white")]
    model = fc_tf.fit(images, ["n0153", "n0154", "n0200"])
    assert model.predict(images)["label"].tolist() == ["n0153", "n0154", "n0200"]
    assert model.report["across_images"] is model.report["expected_accuracy"] is None
    assert "mere numbers" in model.report["recipe"]["reason"]


def test_names_are_trusted_as_far_as_they_describe_the_images():
    rng, labels = np.random.default_rng(0), np.arange(600) % 30
    texts = rng.normal(size=(30, 64))
    features = texts[labels] + rng.normal(size=(600, 64))
    assert names.trust(texts, features, labels) > 0.99
    assert names.trust(rng.normal(size=(30, 64)), features, labels) < 0.1
    assert names.trust(-texts, features, labels) == 0


def test_a_class_whose_name_suits_no_image_is_still_found(small, monkeypatch):
    images = [Image.new("RGB", (30, 30), colour) for colour in ("red", "green", "white")]
    # Like real names, two are close to every image, and closest to their own.
    texts = fc_tf.fit(images, [0, 1, 2]).embed(images)[:, :384] * [[1], [1], [0]]
    monkeypatch.setattr(names, "embed", lambda *_: texts)
    assert fc_tf.fit(images, [0, 1, 2]).predict(images)["label"].tolist() == [0, 1, 2]


def test_a_fold_sees_neither_its_own_labels_nor_its_own_shifts(small, monkeypatch):
    seen, fit_head = [], blend.fit_head

    def counting(features, labels, classes, settings, ignored):
        seen.append((len(labels), len(ignored)))
        return fit_head(features, labels, classes, settings, ignored=ignored)

    monkeypatch.setattr(blend, "fit_head", counting)
    fc_tf.fit(*stripes(16))
    assert all(labels == pairs for labels, pairs in seen) and min(seen) < (16, 16)


def test_descriptions_stand_in_for_names(small, monkeypatch, caplog):
    asked = []
    monkeypatch.setattr(names, "embed", lambda words, *_: asked.append(words))
    images, labels = stripes(4)
    described = {"sku-0": "upright stripes", "SKU-9": "dots"}
    model = fc_tf.fit(images, [f"SKU-{label}" for label in labels], classes=described)
    assert asked == [["upright stripes", "SKU-1"]] and model.classes == ["SKU-0", "SKU-1"]
    assert "'SKU-9'" in caplog.text


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"classes": ["cat"]}, "two or more"),
        ({"classes": "cat, Cat"}, "both 'cat' and 'Cat'"),
        ({"classes": ["SKU-1", "SKU-2"]}, "mere numbers"),
        ({"classes": "absent.csv"}, "absent.csv"),
        ({"classes": "cat,dog", "target": "street"}, "`target` needs images"),
        ({"classes": "cat,dog", "model": "resnet18"}, "only `model=auto`"),
        ({"classes": "cat,dog", "images": stripes(2)[0], "labels": [0, 1]}, "already"),
        ({"classes": {"cat": "a cat"}, "images": stripes(2)[0], "labels": [0, 1]}, "none of"),
    ],
)
def test_bad_classes_are_refused(small, keywords, cause):
    with pytest.raises(fc_tf.UserError, match=cause):
        fc_tf.fit(**keywords)


@pytest.mark.parametrize("sources", [["only"], ["one", "other"]])
def test_the_first_line_says_when_nothing_can_be_expected(
    small, sources, tmp_path, paint, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    for source, colours in zip(sources, [("blue", "red"), ("red", "blue")], strict=False):
        for number, colour in enumerate(colours):
            paint(tmp_path / "photos" / source / str(number), colour, 2)
    assert execute(["fit", "--data_dir=photos"]) == 0
    first = capsys.readouterr().out.splitlines()[0]
    assert ("near chance" if sources[1:] else "one source") in first and "--labelled" in first
