"""Weight averaging, for any method: a moving average, and SWAD (Cha et al. 2021)."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from fc_tf.models.network import read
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

    def observe(self, interval_mean: Arrays, loss: float) -> None:
        if self.ended:
            return
        self.losses.append(loss)
        self.pending.append(interval_mean)
        if self.threshold is None:
            if len(self.losses) == self.PATIENCE:
                if self.losses[0] == min(self.losses):
                    self.threshold = self.TOLERANCE * float(np.mean(self.losses))
                else:
                    del self.losses[0], self.pending[0]
        elif len(self.losses) == self.OVERFIT_PATIENCE:
            if min(self.losses) > self.threshold:
                self.ended, self.losses, self.pending = True, [], []
            else:
                self.total = _sum([self.total, self.pending[0]])
                self.count += 1
                del self.losses[0], self.pending[0]

    def result(self) -> Arrays:
        if self.threshold is None:
            return self.pending[-1]
        return [x / (self.count + len(self.pending)) for x in _sum([self.total, *self.pending])]


def _sum(lists: Sequence[Arrays]) -> Arrays:
    return [np.sum(arrays, axis=0) for arrays in zip(*filter(None, lists), strict=True)]
