import os

import keras
import numpy as np
import pytest

from fc_tf import make_config
from fc_tf.backbones.base import Backbone
from fc_tf.data.benchmark import Benchmark, Source, Split
from fc_tf.training.assembly import train_in_memory

TOKENS = (5, 6)


def parts():
    rng = np.random.default_rng(0)
    labels = np.arange(60, dtype=np.int32) % 3
    tokens = (rng.normal(size=(60, *TOKENS)) + 2 * np.eye(6)[labels, None]).astype(np.float16)
    sources = tuple(
        Source(name, ("a", "b", "c"), Split(tokens, rows, labels[rows]))
        for name, rows in (("one", np.arange(30)), ("two", np.arange(30, 60)))
    )
    inputs = keras.Input(TOKENS)
    mixing = keras.layers.Dense(4, kernel_initializer=keras.initializers.GlorotUniform(0))
    stage = keras.Model(inputs, keras.layers.GlobalAveragePooling1D()(mixing(inputs)))
    backbone = Backbone(keras.Model(inputs, keras.layers.Identity()(inputs)), [stage])
    head = rng.normal(size=(4, 3)), np.zeros(3)
    return backbone, Benchmark(sources, (), True), head, tokens, labels


@pytest.mark.parametrize("averaging", ["none", "ema"])
def test_it_trains_the_given_stages_and_head_and_writes_nothing(averaging, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    backbone, benchmark, head, tokens, labels = parts()
    (stage,), start = backbone.stages, backbone.stages[0].get_weights()[0]
    config = make_config(
        method="agg", steps=100, learning_rate=0.03, averaging=averaging, cache_dir=tmp_path
    )
    kernel, bias = train_in_memory(config, backbone, benchmark, head)
    assert np.mean(np.argmax(stage(tokens).numpy() @ kernel + bias, axis=1) == labels) > 0.95
    assert not np.allclose(stage.get_weights()[0], start) and not os.listdir()


def test_it_starts_from_the_given_head():
    backbone, benchmark, head, *_ = parts()
    kernel, _ = train_in_memory(make_config(method="agg", steps=1), backbone, benchmark, head)
    assert 0 < np.abs(kernel - head[0]).max() < 2e-3
