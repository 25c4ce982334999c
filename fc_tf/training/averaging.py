"""Weight averaging, for any method: a moving average, and SWAD (Cha et al. 2021)."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from fc_tf.methods.network import read
from fc_tf.training.optimizers import assign, blank

Arrays = list[NDArray[Any]]


class MovingAverage:
    """Exponential, corrected for its start. With a decay of 1 it is the plain mean."""

    def __init__(self, weights: Sequence[keras.Variable], decay: float) -> None:
        self.weights = weights
        self.decay = decay
        self.mass = blank(())
        self.means = [blank(weight.shape) for weight in weights]
        self.variables = [self.mass, *self.means]

    def accumulate(self) -> None:
        """Runs inside the compiled step."""
        mass = self.decay * self.mass.value + 1
        assign([self.mass], [mass])
        pairs = zip(read(self.means), read(self.weights), strict=True)
        assign(self.means, [tf.where(mass > 1, m + (w - m) / mass, w) for m, w in pairs])

    def restart(self) -> None:
        self.mass.assign(0.0)

    def result(self) -> Arrays:
        return [v.numpy() for v in (self.means if self.mass.numpy() else self.weights)]


class Swad:
    """Averages the intervals from where the validation loss first bottoms out until it rises."""

    PATIENCE, OVERFIT_PATIENCE, TOLERANCE = 3, 6, 1.3

    def __init__(self) -> None:
        self.threshold: float | None = None
        self.ended = False
        self.losses: list[float] = []
        self.pending: list[Arrays] = []
        """Intervals that may yet be left out, with their `losses`."""
        self.total: Arrays = []
        self.count = 0
        self.steps: list[int] = []
        """At which each interval ended."""
        self.first = -1
        """Where the valley begins in `steps`. The first release's checkpoints do not say."""

    def observe(self, interval_mean: Arrays, loss: float, step: int) -> None:
        if self.ended:
            return
        self.steps.append(step)
        self.losses.append(loss)
        self.pending.append(interval_mean)
        if self.threshold is None:
            self._look_for_valley()
        if len(self.losses) < self.OVERFIT_PATIENCE:
            return
        if self.threshold is not None:
            if min(self.losses) > self.threshold:
                self.ended, self.losses, self.pending = True, [], []
                return
            self.total = _sum([self.total, self.pending[0]])
            self.count += 1
        del self.losses[0], self.pending[0]

    def result(self) -> Arrays:
        if self.threshold is None:
            return self.pending[-1]
        tail = self._sound_tail()
        return [x / (self.count + len(tail)) for x in _sum([self.total, *tail])]

    def window(self) -> dict[str, int] | None:
        """The steps at which the first and the last of the averaged intervals ended."""
        if self.first < 0:
            return None
        count = self.count + len(self._sound_tail())
        first, last = self.steps[self.first], self.steps[self.first + count - 1]
        return {"first": first, "last": last, "intervals": count}

    def _look_for_valley(self) -> None:
        """Once it is found, it begins with any sound intervals that are held from just before."""
        start, latest = len(self.losses) - self.PATIENCE, self.losses[-self.PATIENCE :]
        if start < 0 or latest[0] > min(latest):
            return
        self.threshold = self.TOLERANCE * float(np.mean(latest))
        while start and self.losses[start - 1] <= self.threshold:
            start -= 1
        del self.losses[:start], self.pending[:start]
        self.first = len(self.steps) - len(self.losses)

    def _sound_tail(self) -> list[Arrays]:
        """The pending intervals, up to the first whose loss is above the threshold."""
        assert self.threshold is not None
        above = (index for index, loss in enumerate(self.losses) if loss > self.threshold)
        return self.pending[: next(above, None)]


def _sum(lists: Sequence[Arrays]) -> Arrays:
    return [np.sum(arrays, axis=0) for arrays in zip(*filter(None, lists), strict=True)]
