import json
import math

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import softmax

from fc_tf import TaylorLoss, UserError
from fc_tf.cli import execute
from fc_tf.methods.loss_file import (
    NAMED_LOSSES,
    LearnedLoss,
    brier_coefficients,
    find_learned,
    powers,
)
from fc_tf.methods.losses import can_train, make_loss, taylor

RNG = np.random.default_rng(0)
LOGITS, LABELS = 2 * RNG.normal(size=(9, 5)), RNG.integers(0, 5, 9)
P, Y = softmax(LOGITS, axis=1), np.eye(5)[LABELS]
W = RNG.normal(size=12)
GOOD = {"format": 1, "coefficients": brier_coefficients(4), "dataset": "folder", "domains": ["a"]}


def apply(loss, logits=LOGITS, real=(True,) * 5):
    return loss(tf.constant(logits), tf.constant(LABELS), tf.constant(real))


def apply_taylor(w):
    return apply(lambda *arguments: taylor(*arguments, list(w))).numpy()


def fourth_order(w):
    u, v = P - w[0], Y - w[1]
    terms = [
        *(u, u**2 / 2, u**3 / 6, u**4 / 24),
        *(u * v, u**2 * v / 2, u**3 * v / 6),
        *(u * v**2 / 2, u**2 * v**2 / 4),
        u * v**3 / 6,
    ]
    return np.tensordot(w[2:], terms, 1).mean(axis=1)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ce", -Y * np.log(P)),
        ("label_smoothing", -(0.9 * Y + 0.1 / 5) * np.log(P)),
        ("sce", -0.1 * Y * np.log(P) - P * np.log(np.maximum(Y, 1e-4))),
        ("focal", -Y * (1 - P) ** 2 * np.log(P)),
    ],
)
def test_a_named_loss_is_its_formula(name, expected):
    np.testing.assert_allclose(apply(make_loss(name)), expected.sum(axis=1), rtol=1e-10)


def test_the_taylor_loss_is_its_written_out_polynomial():
    np.testing.assert_allclose(apply_taylor(W), fourth_order(W), rtol=1e-10)


@pytest.mark.parametrize("order", [2, 3, 6])
def test_other_orders_have_every_term_with_a_gradient(order):
    every = [(i, j) for i in range(1, order + 1) for j in range(order + 1) if i + j <= order]
    assert sorted(powers(order)) == every
    w = np.random.default_rng(order).normal(size=2 + len(every))
    terms = [
        (P - w[0]) ** i * (Y - w[1]) ** j / math.factorial(i) / math.factorial(j)
        for i, j in powers(order)
    ]
    np.testing.assert_allclose(apply_taylor(w), np.tensordot(w[2:], terms, 1).mean(1), rtol=1e-9)
    brier = np.mean((P - Y) ** 2, axis=1)
    np.testing.assert_allclose(apply_taylor(brier_coefficients(order)), brier - 1 / 5, atol=1e-12)


@pytest.mark.parametrize("name", NAMED_LOSSES)
def test_padded_classes_change_neither_the_loss_nor_its_gradient(name):
    def value_and_gradient(logits, real):
        logits = tf.constant(logits, tf.float32)
        with tf.GradientTape() as tape:
            tape.watch(logits)
            value = apply(make_loss(name), logits, real)
        return np.column_stack([value, tape.gradient(value, logits)[:, :5]])

    padded = np.pad(LOGITS, ((0, 0), (0, 3)), constant_values=-1e9)
    np.testing.assert_allclose(
        value_and_gradient(padded, np.arange(8) < 5),
        value_and_gradient(LOGITS, np.ones(5, bool)),
        atol=1e-5,
    )


@pytest.mark.parametrize("classes", [2, 10, 1000])
def test_the_shipped_loss_can_train_and_its_negation_cannot(classes):
    loss = make_loss("itl")
    assert can_train(loss, classes)
    assert not can_train(lambda *arguments: -loss(*arguments), classes)


@pytest.mark.parametrize("truth", [LABELS, LABELS[:, None], Y], ids=["flat", "column", "one_hot"])
def test_the_keras_loss_takes_any_labels_and_logits_or_probabilities(truth):
    for outputs, from_logits in ((P, False), (LOGITS, True)):
        loss = TaylorLoss(W, from_logits, reduction=None, dtype="float64")
        np.testing.assert_allclose(loss(truth, outputs), fourth_order(W), rtol=1e-10)


def test_the_keras_loss_refuses_what_it_cannot_mean():
    with pytest.raises(ValueError, match="one output a class"):
        TaylorLoss()(LABELS, P[:, :1])
    with pytest.raises(ValueError, match="11 coefficients"):
        TaylorLoss(W[:11])
    with pytest.raises(ValueError, match="not a learned loss"):
        TaylorLoss.load("focal")


def test_the_keras_loss_fits_a_model_and_is_saved_with_it(tmp_path):
    keras.utils.set_random_seed(0)
    inputs = np.random.default_rng(0).normal(size=(96, 3)).astype(np.float32)
    labels = inputs.argmax(axis=1)
    model = keras.Sequential([keras.Input([3]), keras.layers.Dense(3)])
    model.compile(keras.optimizers.Adam(0.1), TaylorLoss.load(from_logits=True))
    model.fit(inputs, labels, epochs=10, verbose=0)
    assert np.mean(np.argmax(model(inputs), axis=1) == labels) > 0.9

    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.loss.coefficients == find_learned("itl").coefficients
    assert loaded.loss(labels, loaded(inputs)) == model.loss(labels, model(inputs))


def test_a_loss_file_is_read_by_its_path_or_its_folder_however_it_was_saved(tmp_path):
    loss, path = LearnedLoss(W.tolist(), "folder", ["café"]), tmp_path / "loss.json"
    loss.write(path)
    assert find_learned(str(tmp_path)) == loss
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert find_learned(str(path)) == loss


def starting_with(value):
    return json.dumps(GOOD | {"coefficients": [value, *GOOD["coefficients"][1:]]})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "cannot read"),
        (json.dumps(GOOD)[:40], "cannot read"),
        (json.dumps(GOOD["coefficients"]), "no format version"),
        (json.dumps(GOOD | {"format": 2}), "newer"),
        (json.dumps({"format": 1}), "coefficients must be a list of numbers"),
        (json.dumps(GOOD | {"coefficients": [1.0] * 11}), "11 coefficients"),
        (json.dumps(GOOD | {"coefficients": [0] * 12}), "zero"),
        (json.dumps(GOOD | {"domains": "M0"}), "domains must be a list of names"),
        (json.dumps(GOOD | {"dataset": None}), "dataset must be a name"),
        *((starting_with(value), "list of numbers") for value in (None, True, "0.5")),
        *((starting_with(value), "not finite") for value in (math.nan, -math.inf, 1e39, 10**400)),
    ],
    ids=lambda text: text[-24:],
)
def test_a_bad_loss_file_is_refused_by_name_before_training(text, cause, tmp_path, capsys):
    path = tmp_path / "mine.json"
    path.write_text(text)
    assert execute(["train", f"--loss={path}", f"--run_dir={tmp_path / 'run'}"]) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert str(path) in message
    assert cause in message.replace(str(path), "")
    assert not (tmp_path / "run").exists()


def test_a_misspelt_loss_points_to_the_nearest():
    with pytest.raises(UserError, match="did you mean 'focal'"):
        find_learned("fokal")
