"""`--batch_norm=batch`, on a network whose statistics are known in closed form."""

from dataclasses import replace

import keras
import numpy as np
import pytest
import toy

from fc_tf import UserError
from fc_tf.backbones.base import Backbone, in_series
from fc_tf.training.assembly import assemble, set_up_machine
from fc_tf.training.selection import Selector


def test_steps_use_their_own_statistics_and_the_kept_weights_their_sources(tmp_path):
    shape, norm = (toy.SIZE, toy.SIZE, 1), keras.layers.BatchNormalization(epsilon=1e-5)
    stage = in_series(shape, keras.layers.GlobalAveragePooling2D(), norm)
    backbone = Backbone(in_series(shape, keras.layers.Identity()), [stage])
    config, benchmark = replace(toy.config(method="agg"), batch_norm="batch"), toy.benchmark()
    engine, inputs = assemble(config, benchmark, set_up_machine(config), backbone=backbone)
    context, method = engine.context(np.int64(0)), engine.method
    batch = engine._enter(next(toy.batches(engine))["train"], context)
    features = method.features(method.network.weights()[0], batch.inputs, context).numpy()
    assert (features.mean(), features.std()) == pytest.approx((0, 1), abs=1e-3)
    assert norm.moving_mean.numpy() == 0

    selector = Selector(engine, inputs, benchmark.sources, tmp_path / "best.npz", selects=True)
    selector.consider(1)
    norm.moving_mean.assign([-5.0])  # As a later step, which was not the best, would leave it.
    selector.finish(2)
    brightness = np.concatenate([s.train.store.mean(axis=(1, 2, 3)) for s in benchmark.sources])
    assert norm.moving_mean.numpy() == pytest.approx(brightness.mean(), rel=0.01)
    assert norm.moving_variance.numpy() == pytest.approx(brightness.var(), rel=0.02)


def test_it_is_refused_where_there_is_no_batch_norm():
    with pytest.raises(UserError, match="is for ResNets"):
        toy.config(batch_norm="batch")
