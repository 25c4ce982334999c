"""The search on frozen features, from its maths to `fit --loss`."""

import json
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from scipy.optimize import approx_fprime

from fc_tf.data.benchmark import Source, Split
from fc_tf.methods.itl import SearchConfig
from fc_tf.methods.itl.heads import error_and_gradients, held_out_error
from fc_tf.methods.itl.implicit import conjugate_gradient
from fc_tf.methods.loss_file import brier_coefficients, find_learned
from fc_tf.methods.losses import taylor, taylor_with_slope
from fc_tf.model.head_fitting import Axes, HeadSettings, fit_head
from fc_tf.training.loss_search import search_heads

RNG = np.random.default_rng(0)
BENT = np.array(brier_coefficients(4)) + RNG.normal(0, 0.2, 12)


def clusters(count, seed, spread=1.0, width=6):
    labels = np.arange(count) % 3
    return np.eye(3, width)[labels] + np.random.default_rng(seed).normal(
        0, spread, (count, width)
    ), labels


def test_the_solvers_loss_is_the_trainers():
    logits, labels = clusters(9, seed=1, width=3)
    tensor = tf.constant(logits)
    with tf.GradientTape() as tape:
        tape.watch(tensor)
        expected = 3 * taylor(tensor, labels, tf.ones(3), BENT)
    losses, slopes = taylor_with_slope(BENT)(logits, labels)
    np.testing.assert_allclose(losses, expected, atol=1e-9)
    np.testing.assert_allclose(slopes, tape.gradient(expected, tensor), atol=1e-9)


def test_a_loss_that_wants_little_confidence_is_ridge_regression():
    features, labels = clusters(30, seed=2)
    timid = brier_coefficients(2)
    timid[-1] *= 0.05
    heads = (
        fit_head(features, labels, 3, HeadSettings("ridge", 2.0)),
        fit_head(features, labels, 3, HeadSettings(taylor_with_slope(timid), 2.0)),
    )
    assert np.corrcoef([head.kernel.ravel() for head in heads])[0, 1] > 0.998


def test_the_implicit_gradient_matches_finite_differences_through_the_solver(monkeypatch):
    from fc_tf.model import head_fitting

    monkeypatch.setattr(head_fitting, "minimize", partial(head_fitting.minimize, tol=1e-15))
    (inputs, labels), (others, truth) = clusters(9, seed=3), clusters(30, seed=4)
    axes, truth = Axes.of(inputs), np.eye(3)[truth]
    held_out = np.column_stack([others @ axes.basis, np.full(30, axes.inputs[0, -1])])

    def best(point):
        start = np.zeros((len(axes.costs), 3))
        return axes.solve(taylor_with_slope(point[:12]), labels, point[13:], point[12], start)

    point = np.concatenate([BENT, [0.4], np.linspace(0.5, 2, 9)])
    expected = approx_fprime(
        point, lambda p: float(held_out_error(held_out @ best(p), truth)), 1e-4
    )
    given = best(point), *point[:12][None], point[12], point[13:], axes.inputs, np.eye(3)[labels]
    tensors = map(tf.constant, (*given, axes.costs, held_out, truth))
    _, *slopes = error_and_gradients(partial(conjugate_gradient, terms=25, damping=1e-9), *tensors)
    assert np.abs(expected).max() > 0.01
    np.testing.assert_allclose(np.hstack(slopes), expected, atol=3e-4)


def source(name, seed, wrong=0.0):
    features, labels = clusters(45, seed, spread=0.4, width=40)
    labels = np.where(np.arange(45) < 45 * wrong, (labels + np.arange(45) // 3) % 3, labels)
    split = Split(features.astype(np.float32), np.arange(45), labels.astype(np.int32))
    return Source(name, ("a", "b", "c"), split)


@pytest.mark.parametrize(
    ("shift", "seed", "least"), [("easy", 0, 1.2), ("easy", 6, 1), ("hard", 6, 1)]
)
def test_a_source_with_wrong_labels_gets_the_least_weight(tmp_path, shift, seed, least):
    sources = [source("clean", seed), source("careless", seed + 1, 0.9), source("tidy", seed + 2)]
    learned = search_heads([sources], SearchConfig(steps=12, order=2, shift=shift), seed=0)
    weights = learned.source_weights
    assert weights["careless"] < 0.7 < least < min(weights["clean"], weights["tidy"])
    learned.write(tmp_path / "loss.json")
    assert find_learned(str(tmp_path)) == learned


def test_two_sources_weigh_alike_and_a_wild_step_leaves_a_penalty():
    search = SearchConfig(steps=3, order=2, outer_learning_rate=10)
    learned = search_heads([[source("one", 0), source("other", 1)]], search, seed=0)
    assert learned.source_weights == {"one": 1, "other": 1}
    assert 0.99e-3 < learned.penalty < 1001


@pytest.fixture
def photos(tmp_path, paint, monkeypatch):
    import keras

    monkeypatch.chdir(tmp_path)
    for folder, colours in (("photos", ("blue", "green", "red")), ("more", ("black", "white"))):
        for domain in ("shop", "street", "studio"):
            for colour in colours:
                paint(tmp_path / folder / domain / colour, colour, 2)
    pooled = [keras.layers.Rescaling(1 / 255, -0.5), keras.layers.GlobalAveragePooling2D()]
    keras.Sequential([keras.Input((8, 8, 3)), *pooled]).save("colour.keras")


def run(line):
    from fc_tf.cli import execute

    return execute([*line.split(), "--model=colour.keras", "--engine=float32"])


def test_fit_takes_what_was_learned_and_says_what_it_has_seen(photos, tmp_path, capsys):
    assert run("learn_loss --data_dir=photos --target=street --steps=2") == 0
    learned = json.loads((tmp_path / "loss.json").read_text())
    assert list(learned["source_weights"]) == ["shop", "studio"] and learned["penalty"] != 1
    assert run("fit --data_dir=photos --target=studio --loss=loss.json") == 0
    report = json.loads((tmp_path / "classifier" / "report.json").read_text())
    assert "learned loss" in report["recipe"]["name"]
    assert report["targets"]["studio"]["accuracy"] == 1
    assert sum("`loss` was learned on" in warning for warning in report["warnings"]) == 2


def test_one_loss_is_learned_across_sets_of_other_classes(photos):
    assert run("learn_loss --data_dirs=photos,more --steps=2") == 0
    learned = find_learned("loss.json")
    assert len(learned.domains) == 6 and not learned.source_weights
    assert learned.coefficients != brier_coefficients(4)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("learn_loss", "--data_dir"),
        ("learn_loss --data_dir=photos --sources=shop", "two or more source domains"),
        ("learn_loss --data_dir=photos --out=colour.keras --overwrite", "would replace an input"),
        ("learn_loss --data_dirs=photos,more --target=night", "in photos: unknown --target"),
        ("learn_loss --data_dir=photos --budget=quick", "--budget is for --model=auto"),
        ("fit --data_dir=photos --loss=focal", "a file from learn_loss"),
        ("fit --data_dir=photos --loss=typo", "a file from learn_loss"),
    ],
)
def test_bad_input_gets_one_line(photos, line, cause, capsys):
    assert run(line) == 2
    assert cause in capsys.readouterr().err.splitlines()[-1]


def test_sources_without_common_classes_are_refused(photos, paint, tmp_path, capsys):
    for domain, colour in (("shop", "red"), ("street", "green"), ("street", "blue")):
        paint(tmp_path / "apart" / domain / colour, colour, 2)
    assert run("learn_loss --data_dir=apart") == 2
    assert "share under two classes" in capsys.readouterr().err


def test_a_folder_named_like_a_fixed_loss_does_not_hide_the_refusal(photos, tmp_path, capsys):
    (tmp_path / "focal").mkdir()
    assert run("fit --data_dir=photos --loss=focal") == 2
    assert "a file from learn_loss" in capsys.readouterr().err
