"""A loss as a curve: what it is when the true class has probability p, and the rest share 1 - p."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image

from fc_tf.methods.losses import Loss

PROBABILITIES = np.linspace(0.01, 0.99, 99)


def curve(loss: Loss, classes: int, dtype: str = "float64") -> NDArray[Any]:
    """The loss at each of `PROBABILITIES`, less its minimum."""
    others = np.repeat((1 - PROBABILITIES[:, None]) / (classes - 1), classes - 1, axis=1)
    logits = tf.constant(np.log(np.column_stack([PROBABILITIES, others])), dtype)
    values = loss(logits, tf.zeros(len(PROBABILITIES), tf.int32), tf.ones(classes)).numpy()
    return values - values.min()


def can_train(loss: Loss, classes: int) -> bool:
    """Whether the loss falls all the way from a guess to a clear win for the true class.

    It must do so in training's precision, where huge coefficients leave only rounding errors.
    """
    guess_to_win = (1 / classes <= PROBABILITIES) & (0.25 + 0.75 / classes >= PROBABILITIES)
    return bool(np.all(np.diff(curve(loss, classes, "float32")[guess_to_win]) < 0))


def picture(curves: Mapping[str, NDArray[Any]]) -> NDArray[np.uint8]:
    figure = Figure(figsize=(4, 3), layout="constrained")
    axes = figure.subplots()
    for name, values in curves.items():
        axes.plot(PROBABILITIES, values, label=name)
    axes.set(xlabel="probability of the true class", ylabel="loss")
    axes.legend()
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=100)
    return np.asarray(Image.open(png))
