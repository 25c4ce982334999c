import keras
import numpy as np
import pytest
import tensorflow as tf

from fc_tf.backbones.base import in_series
from fc_tf.methods.compute_copy import compute_copy


def derivatives(model, weights, inputs):
    """The output, the gradient of a function of it, and a Hessian-vector product."""
    point = [tf.constant(inputs), *map(tf.constant, weights)]
    with tf.GradientTape() as outer:
        outer.watch(point)
        with tf.GradientTape() as inner:
            inner.watch(point)
            outputs, _ = model.stateless_call(point[1:], [], point[0])
            loss = tf.reduce_sum(tf.sin(outputs))
        slopes = inner.gradient(loss, point)
        along = tf.add_n([tf.reduce_sum(tf.square(slope)) for slope in slopes])
    return [outputs, *slopes, *outer.gradient(along, point)]


@pytest.mark.parametrize(
    ("shape", "layer", "gpu"),
    [
        ((9, 9, 3), lambda: keras.layers.MaxPooling2D(2), False),
        ((9, 9, 3), lambda: keras.layers.MaxPooling2D(2), True),
        ((9, 9, 3), lambda: keras.layers.MaxPooling2D(3, 2), True),
        (
            (9, 9, 3),
            lambda: keras.layers.Conv2D(4, 3, activation="tanh", bias_initializer="ones"),
            False,
        ),
        *(
            ((n, n, 128), lambda: keras.layers.Conv2D(8, 3, padding="same"), False)
            for n in (2, 3, 5)
        ),
    ],
)
def test_the_copys_layers_have_the_stock_layers_derivatives(shape, layer, gpu):
    stage = in_series(shape, layer())
    copy = compute_copy(stage, "float32", gpu)
    assert type(copy.layers[-1]) is not type(stage.layers[-1])
    inputs = np.random.default_rng(0).normal(size=(2, *shape)).astype(np.float32)
    weights = stage.get_weights()
    found = tf.function(lambda: derivatives(copy, weights, inputs), jit_compile=gpu)()
    for actual, expected in zip(found, derivatives(stage, weights, inputs), strict=True):
        assert np.linalg.norm(actual - expected) < 1e-4 * np.linalg.norm(expected)


@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16"])
def test_no_bias_gradient_is_left_for_onednn_to_merge_into_a_cycle(policy):
    stage = in_series((9, 9, 3), keras.layers.Conv2D(4, 3), keras.layers.Conv2D(4, 3))

    def operations(model):
        weights, inputs = stage.get_weights(), np.ones((2, 9, 9, 3), np.float32)
        traced = tf.function(lambda: derivatives(model, weights, inputs))
        return {one.type for one in traced.get_concrete_function().graph.get_operations()}

    assert "BiasAddGrad" in operations(stage) - operations(compute_copy(stage, policy, gpu=False))
