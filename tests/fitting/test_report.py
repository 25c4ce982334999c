"""What `fit` says of its model."""

import html.parser
import json
import pickle
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import fc_tf
from fc_tf.cli import execute
from fc_tf.fitting.page import summary

SIDE = 4


@pytest.fixture(scope="module")
def pixels():
    """A backbone whose features are the pixels."""
    layers = [keras.layers.Rescaling(1 / 128, -1), keras.layers.Flatten()]
    return fc_tf.load(keras.Sequential([keras.Input((SIDE, SIDE, 3)), *layers]))


def draw(labels, separation, seed=0):
    """Noise, with one value raised by `separation` deviations for each class."""
    values = separation * np.eye(SIDE * SIDE * 3)[labels]
    values += np.random.default_rng(seed).normal(size=values.shape)
    return (128 + 15 * values).clip(0, 255).astype(np.uint8).reshape(-1, SIDE, SIDE, 3)


@pytest.mark.parametrize(("classes", "separation"), [(2, 1.5), (5, 2), (5, 0)])
def test_accuracy_and_probabilities_hold_on_fresh_images(classes, separation, pixels):
    labels = np.arange(2300) % classes
    images = draw(labels, separation)
    model = fc_tf.fit(images[:300], labels[:300], model=pixels)
    answers = model.predict(images[300:])
    accuracy = np.mean(answers["label"] == labels[300:])
    assert model.report["across_images"]["accuracy"] == pytest.approx(accuracy, abs=0.07)
    assert answers["probability"].mean() == pytest.approx(accuracy, abs=0.07)
    assert model.report["expected_accuracy"] is None
    assert (
        "nothing here predicts another" in dict(summary(model.report))["Expected on a new source"]
    )


def test_a_cue_that_each_source_has_to_itself_is_not_trusted(pixels):
    labels, domains = np.arange(300) % 2, np.arange(300) // 100
    model = fc_tf.fit(draw(labels + 2 * domains, 6), labels, domains=domains, model=pixels)
    report, expected = model.report, model.report["expected_accuracy"]
    assert report["across_images"]["accuracy"] > 0.98
    assert expected["low"] < 0.5 < expected["high"] < 0.9
    assert model.predict(draw(labels + 6, 6, seed=1))["probability"].mean() < 0.65


def test_a_lazy_classifier_is_seen_through(pixels):
    labels = np.r_[np.arange(60) % 2, np.zeros(90, int), np.ones(10, int)]
    looks = np.r_[labels[:60], np.zeros(100, int)]
    domains = ["home"] * 60 + ["away"] * 100
    report = fc_tf.fit(draw(looks, 8), labels, domains=domains, target="away", model=pixels).report
    scores = report["targets"]["away"]
    assert (scores["accuracy"], scores["balanced_accuracy"], scores["majority_rate"]) == (
        0.9,
        0.5,
        0.9,
    )
    assert scores["worst_classes"] == [{"class": 1, "accuracy": 0, "taken_for": 0}]


def test_wrong_labels_are_found_and_the_page_stands_alone(pixels):
    names = np.array(["<script>alert(1)</script>", "b & c", "d"])
    truth = np.arange(120) % 3
    labels = names[truth]
    labels[[5, 40]] = names[0]
    model = fc_tf.fit(draw(truth, 8), labels, domains=np.arange(120) // 60, model=pixels)
    doubted = model.report["likely_wrong_labels"]
    assert sorted((one["image"], one["looks_like"]) for one in doubted) == [
        ("image 40", "b & c"),
        ("image 5", "d"),
    ]

    tags = []
    parser = html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(model.review)
    assert "script" not in dict(tags) and {"img", "svg", "table"} <= dict(tags).keys()
    addresses = [one[key] for _, one in tags for key in ("src", "href") if key in one]
    assert all(address.startswith("data:") for address in addresses)


def test_a_weak_backbones_own_mistakes_are_not_called_wrong_labels(pixels):
    labels = np.arange(600) % 5
    report = fc_tf.fit(draw(labels, 2.5), labels, model=pixels).report
    assert report["across_images"]["accuracy"] < 0.9
    assert report["likely_wrong_labels"] == []


def lesions(shots=4):
    """Each lesion has a look of its own, and a label that nothing shows."""
    groups = np.arange(40).repeat(shots)
    return draw(groups, 8), np.random.default_rng(1).permutation(40)[groups] % 3, groups


def test_folds_keep_a_group_together_and_say_so(pixels):
    images, labels, groups = lesions()
    assert fc_tf.fit(images, labels, model=pixels).report["across_images"]["accuracy"] > 0.7
    classifier = fc_tf.ImageClassifier(pixels).fit(images, labels, groups=groups)
    report = classifier.model_.report
    assert report["across_images"]["accuracy"] < 0.55
    assert "40 groups" in dict(summary(report))["  kept together"]


def test_a_held_out_source_is_not_helped_by_its_groups_in_the_others(pixels):
    images, labels, groups = lesions()
    domains = np.where(groups < 30, (groups + np.arange(160) % 2) % 3, groups % 3)
    reports = (
        fc_tf.fit(images, labels, domains=domains, groups=named, model=pixels).report
        for named in (None, groups)
    )
    unaware, aware = (report["across_sources"]["accuracy"] for report in reports)
    assert aware < 0.55 < unaware


def test_folds_keep_copies_together_unasked(pixels):
    images, labels, _ = lesions(shots=1)
    report = fc_tf.fit(images.repeat(4, axis=0), labels.repeat(4), model=pixels).report
    assert report["across_images"]["accuracy"] < 0.55
    assert "near copies (160 images)" in dict(summary(report))["  kept together"]


def test_a_data_frames_group_column_is_found_and_named(pixels, tmp_path):
    images, labels, groups = lesions()
    paths = [str(tmp_path / f"{index}.png") for index in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        Image.fromarray(image).save(path)
    frame = pd.DataFrame({"path": paths, "label": labels, "lesion_id": groups})
    report = fc_tf.fit(frame, model=pixels).report
    assert report["across_images"]["accuracy"] < 0.55
    assert "lesion_id" in dict(summary(report))["  kept together"]
    parted = fc_tf.fit(frame, model=pixels, group_column="none").report
    assert parted["across_images"]["accuracy"] > 0.7


def test_a_few_images_give_a_wide_range(pixels):
    labels = np.arange(12) % 2
    report = fc_tf.fit(draw(labels, 8), labels, domains=np.arange(12) // 6, model=pixels).report
    assert report["across_sources"]["accuracy"] == 1
    assert report["expected_accuracy"]["low"] == pytest.approx(0.758, abs=0.001)


@pytest.fixture
def folders(tmp_path, monkeypatch):
    """Two sources with a wrong label, and a target with a copy of theirs and an unknown class."""
    monkeypatch.chdir(tmp_path)
    layers = [keras.layers.Rescaling(1 / 128, -1), keras.layers.Flatten()]
    keras.Sequential([keras.Input((SIDE, SIDE, 3)), *layers]).save("pixels.keras")
    looks = np.r_[np.arange(96) % 2, 2, 2, 2, 2]
    images, names = draw(looks, 8), np.array(["cat", "dog", "guitar"])[looks]
    names[0], images[80] = "dog", images[2]
    for index, (image, name) in enumerate(zip(images, names, strict=True)):
        folder = tmp_path / "my data" / ("shop", "studio", "street")[index // 40] / name
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"secret{index}.png")
    (tmp_path / "my data" / "shop" / "empty").mkdir()
    return tmp_path / "my data"


def test_an_unknown_class_counts_as_wrong_and_is_named_beside_the_score(folders, capsys):
    assert execute(["fit", "--data_dir=my data", "--target=street", "--model=pixels.keras"]) == 0
    printed = capsys.readouterr()
    assert "computing the features of 80 images" in printed.err
    assert "  but " in printed.out and "flatters the target's scores" in printed.out
    evaluate = ["evaluate", "--model=classifier", "--images=my data/street", "--probes=none"]
    assert execute([*evaluate, "--out=scores.json"]) == 0
    outputs = {"classifier/report.json": printed.out, "scores.json": capsys.readouterr().out}
    for file, text in outputs.items():
        scores = json.loads(Path(file).read_text())["targets"]["street"]
        assert (scores["accuracy"], scores["known_accuracy"]) == (0.8, 1)
        assert "80.0" in text and "4 of 20 images" in text and "(guitar)" in text


def test_only_the_review_page_has_pictures_and_absolute_paths(folders, tmp_path):
    model = fc_tf.fit(folders, target="street", model=tmp_path / "pixels.keras")
    model.save("model")
    doubted = model.report["likely_wrong_labels"]
    assert [one["image"] for one in doubted] == ["shop/dog/secret0.png"]
    assert any("empty" in warning for warning in model.report["warnings"])
    stored = [path.read_bytes() for path in Path("model").rglob("*") if path.is_file()]
    for content in (*stored, pickle.dumps(model)):
        assert b"data:image" not in content and tmp_path.name.encode() not in content
    assert "secret" not in Path("model/report.html").read_text()
    review = Path("model.review.html").read_text()
    assert "data:image" in review and "secret0.png" in review and "secret80.png" in review
