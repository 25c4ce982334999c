"""The rules of weight averaging, against the same rules applied to a whole history at once."""

import keras
import numpy as np
import pytest
import toy

from fc_tf.training import checkpoints, pipeline
from fc_tf.training.engine import Engine
from fc_tf.training.optimizers import MovingAverage
from fc_tf.training.run_folder import RunFolder
from fc_tf.training.selection import Swad


@pytest.mark.parametrize("decay", [0, 0.8, 1])
def test_the_moving_average_weighs_each_step_by_its_age(decay):
    history = np.random.default_rng(0).normal(size=(9, 3))
    weight = keras.Variable(np.full(3, 100, np.float32))
    average = MovingAverage([weight], decay)
    for stretch in (history[:6], history[6:]):
        average.restart()
        for value in stretch:
            weight.assign(value)
            average.accumulate()
        ages = np.arange(len(stretch))[::-1]
        expected = np.average(stretch, axis=0, weights=decay**ages)
        np.testing.assert_allclose(average.result()[0], expected, atol=1e-6)


def valley(losses):
    """The intervals that SWAD averages."""
    starts = [i for i in range(len(losses) - 2) if losses[i] == min(losses[i : i + 3])]
    if not starts:
        return [len(losses) - 1]
    threshold = 1.3 * np.mean(losses[starts[0] : starts[0] + 3])
    first = starts[0]
    while first > max(0, starts[0] - 3) and losses[first - 1] <= threshold:
        first -= 1
    ends = [i for i in range(first, len(losses) - 5) if min(losses[i : i + 6]) > threshold]
    tail = [i for i in range(first, len(losses))[-5:] if losses[i] > threshold]
    return list(range(first, min(ends or tail, default=len(losses))))


def averaged(losses):
    """Interval i's weights are the i-th unit vector, so the result shows each one's share."""
    swad = Swad()
    for index, unit in enumerate(np.eye(len(losses))):
        swad.observe([unit], losses[index], step=10 * index)
    (shares,) = swad.result()
    used = 10 * np.flatnonzero(shares)
    window = {"first": used[0], "last": used[-1], "intervals": len(used)}
    assert swad.window() == (None if list(pipeline._no_valley(swad)) else window)
    return shares


@pytest.mark.parametrize(
    ("losses", "intervals"),
    [
        ([5, 4, 3, 2, 1], [4]),
        ([5, 1, 1, 1], [1, 2, 3]),
        ([1, 1, 1, 1, 9, 9, 9, 9, 9], range(4)),
        ([5, 1.2, 1.1, 1, 1, 1], range(1, 6)),
        ([5, 1, 1, 1, 1.29, *[1.31] * 6, 0.1], [1, 2, 3, 4]),
        ([1, 1, 1, *[2] * 5, 1, *[2] * 6], range(9)),
    ],
)
def test_swad_on_curves_worked_by_hand(losses, intervals):
    expected = np.eye(len(losses))[list(intervals)].mean(axis=0)
    np.testing.assert_allclose(averaged(losses), expected)


def test_swad_on_random_curves():
    rng = np.random.default_rng(0)
    for _ in range(300):
        losses = np.exp(rng.normal(0, 0.3, rng.integers(1, 30)).cumsum()).tolist()
        expected = np.eye(len(losses))[valley(losses)].mean(axis=0)
        np.testing.assert_allclose(averaged(losses), expected)


def test_the_swad_method_keeps_the_mean_of_every_step_in_the_valley(tmp_path, monkeypatch):
    history, run = [], Engine.run

    def recording(self, step, batches, start, count):
        totals = run(self, step, batches, start, count)
        if count:
            history.append(toy.flat([v.numpy() for v in self.method.network.extractor_variables]))
        return totals

    losses = iter([5, 1, 1, 1, *[2] * 6])
    observe = Swad.observe
    monkeypatch.setattr(Engine, "run", recording)
    monkeypatch.setattr(
        Swad, "observe", lambda self, mean, _, step: observe(self, mean, next(losses), step)
    )
    config = toy.config(method="swad", steps=20, eval_every=2, steps_per_call=1)
    folder = RunFolder(tmp_path)
    toy.run(config, folder)
    kept = checkpoints.load(folder.checkpoint("best"))["groups"]["extractor"]
    np.testing.assert_allclose(toy.flat(kept), np.mean(history[2:8], axis=0), atol=1e-6)
    assert folder.read_result()["swad_window"] == {"first": 4, "last": 8, "intervals": 3}
