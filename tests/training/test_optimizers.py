import keras
import numpy as np
import pytest
import tensorflow as tf

from fc_tf import make_config
from fc_tf.methods.base import Group
from fc_tf.training.optimizers import Optimizer, rate_factor


def textbook(rule, weight, gradients, rates, decay):
    """PyTorch's documented algorithms, which the papers' code uses."""
    first = second = largest = 0.0
    for count, (gradient, rate) in enumerate(zip(gradients, rates, strict=True), 1):
        gradient = gradient + decay * weight
        if rule == "sgd":
            first = 0.9 * first + gradient
            weight = weight - rate * first
            continue
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        largest = np.maximum(largest, second) if rule == "amsgrad" else second
        root = np.sqrt(largest / (1 - 0.999**count))
        weight = weight - rate * first / (1 - 0.9**count) / (root + 1e-8)
    return weight


@pytest.mark.parametrize("rule", ["sgd", "adam", "amsgrad"])
@pytest.mark.parametrize("path", ["fused", "xla", "by_row"])
def test_rules_match_the_textbook_through_a_drop_in_the_rate(rule, path):
    rng = np.random.default_rng(0)
    # The last column's gradients are near epsilon, and all shrink, which sets AMSGrad apart.
    scales = np.array([1, 1, 1e-8]) * 0.7 ** np.arange(30)[:, None, None]
    start, gradients = rng.normal(size=(2, 3)) * [1, 1, 0], rng.normal(size=(30, 2, 3)) * scales
    decay = 0.01 * (rule == "sgd")
    config = make_config(
        optimizer=rule, learning_rate=0.1, weight_decay=decay, lr_drop_steps=10, lr_drop_factors=5
    )
    weight = keras.Variable(start, dtype="float32")
    optimizer = Optimizer(Group([weight], by_row=path == "by_row"), config, xla=path == "xla")
    for step, gradient in enumerate(gradients):
        factor = rate_factor(tf.constant(step, tf.int64), config)
        optimizer.apply([tf.constant(gradient, tf.float32)], factor)
    expected = textbook(rule, start, gradients, [0.1] * 10 + [0.02] * 20, decay)
    np.testing.assert_allclose(weight.numpy(), expected, atol=2e-5)


def test_the_cosine_schedule_rises_falls_and_keeps_the_drops():
    config = make_config(lr_schedule="cosine", steps=600, lr_drop_steps=400, lr_drop_factors=5)
    expected = {0: 1 / 30, 100: (2 + 3**0.5) / 4, 200: 3 / 4, 300: 1 / 2, 400: 1 / 4 / 5, 599: 0}
    found = [float(rate_factor(tf.constant(step, tf.int64), config)) for step in expected]
    assert found == pytest.approx(list(expected.values()), abs=1e-5)


def test_a_head_without_images_does_not_drift():
    weight = keras.Variable(np.ones((2, 3)), dtype="float32")
    optimizer = Optimizer(Group([weight], by_row=True), make_config(weight_decay=0.1))
    for rows in ([1.0, 1.0], [1.0, 0.0], [1.0, 0.0], [1.0, 1.0]):
        optimizer.apply([tf.constant(rows)[:, None] * tf.ones((2, 3))], tf.constant(1.0))
    expected = [textbook("amsgrad", 1.0, [1.0] * n, [1e-3] * n, 0.1) for n in (4, 2)]
    np.testing.assert_allclose(weight.numpy()[:, 0], expected, atol=1e-6)
