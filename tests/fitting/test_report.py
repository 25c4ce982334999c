"""What `fit` says of its model."""

import html.parser

import keras
import numpy as np
import pytest

import fc_tf
from fc_tf.fitting.summary import summary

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
    parser.feed(model.page)
    assert "script" not in dict(tags) and {"img", "svg", "table"} <= dict(tags).keys()
    addresses = [one[key] for _, one in tags for key in ("src", "href") if key in one]
    assert all(address.startswith("data:") for address in addresses)
