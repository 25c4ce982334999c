"""Supervised losses: from logits, labels and a mask of the real classes to a loss an example."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.polynomial import Polynomial
from scipy.special import softmax

from fc_tf.methods.loss_file import brier_coefficients, find_learned, order_of, powers
from fc_tf.model.head import Array
from fc_tf.model.head_fitting import LossAndSlope

Loss = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor]

PROBABILITIES = np.linspace(0.01, 0.99, 99)


def cross_entropy(logits: tf.Tensor, labels: tf.Tensor, real: tf.Tensor | None = None) -> tf.Tensor:
    return -tf.reduce_sum(_one_hot(labels, logits) * tf.nn.log_softmax(logits), axis=-1)


def label_smoothing(
    logits: tf.Tensor, labels: tf.Tensor, real: tf.Tensor, smoothing: float = 0.1
) -> tf.Tensor:
    uniform = -class_mean(tf.nn.log_softmax(logits), real)
    return (1 - smoothing) * cross_entropy(logits, labels) + smoothing * uniform


def symmetric_cross_entropy(logits: tf.Tensor, labels: tf.Tensor, real: tf.Tensor) -> tf.Tensor:
    """Wang et al. 2019, with their weights for CIFAR-10 and labels clipped at 1e-4."""
    forward = cross_entropy(logits, labels)
    return 0.1 * forward - math.log(1e-4) * (1 - tf.exp(-forward))


def focal(logits: tf.Tensor, labels: tf.Tensor, real: tf.Tensor) -> tf.Tensor:
    """Lin et al. 2017, with gamma 2 and no class weight."""
    plain = cross_entropy(logits, labels)
    return tf.square(1 - tf.exp(-plain)) * plain


def taylor(
    logits: tf.Tensor, labels: tf.Tensor, real: tf.Tensor, coefficients: Sequence[float] | tf.Tensor
) -> tf.Tensor:
    per_class = taylor_polynomial(tf.nn.softmax(logits), _one_hot(labels, logits), coefficients)
    return class_mean(per_class, real)


def taylor_polynomial(
    probabilities: tf.Tensor, targets: tf.Tensor, coefficients: Sequence[float] | tf.Tensor
) -> tf.Tensor:
    """The sum of w u^i v^j / (i! j!), where u and v are the arguments less the centre."""
    values = tf.unstack(tf.convert_to_tensor(coefficients, probabilities.dtype))
    order = order_of(len(values))
    weight = dict(zip(powers(order), values[2:], strict=True))
    u, v = probabilities - values[0], targets - values[1]
    # Horner's rule in both variables: `pow` has no finite second derivative at zero.
    total = 0.0
    for i in range(order, 0, -1):
        factor = weight[i, order - i]
        for j in range(order - i, 0, -1):
            factor = weight[i, j - 1] + factor * v / j
        total = (total + factor) * u / i
    return total


def taylor_with_slope(coefficients: Sequence[float] | Array) -> LossAndSlope:
    """That polynomial summed over the classes, in NumPy, for the head fitter."""
    centre, label_centre, *factors = coefficients
    terms = list(zip(factors, powers(order_of(len(coefficients))), strict=True))
    u = Polynomial([-centre, 1])

    def given_label(v: float) -> Polynomial:
        each = (w * u**i * v**j / (math.factorial(i) * math.factorial(j)) for w, (i, j) in terms)
        return sum(each, Polynomial([0]))

    wrong, right = given_label(-label_centre), given_label(1 - label_centre)
    extra = right - wrong
    wrong_slope, extra_slope = wrong.deriv(), extra.deriv()

    def loss(logits: Array, labels: Array) -> tuple[Array, Array]:
        p, true = softmax(logits, axis=1), (np.arange(len(labels)), labels)
        slopes = wrong_slope(p)
        slopes[true] += extra_slope(p[true])
        through_softmax = p * (slopes - np.sum(p * slopes, axis=1, keepdims=True))
        return wrong(p).sum(axis=1) + extra(p[true]), through_softmax

    return loss


def make_loss(name: str, smoothing: float = 0.1) -> Loss:
    """The loss that `loss` names."""
    if learned := find_learned(name):
        return functools.partial(taylor, coefficients=learned.coefficients)
    formulas: dict[str, Loss] = {
        "ce": cross_entropy,
        "label_smoothing": functools.partial(label_smoothing, smoothing=smoothing),
        "sce": symmetric_cross_entropy,
        "focal": focal,
    }
    return formulas[name]


def loss_curve(loss: Loss, classes: int, dtype: str = "float64") -> tf.Tensor:
    """The loss, less its minimum, at each of `PROBABILITIES` for the true class.

    The other classes share the rest.
    """
    others = np.repeat((1 - PROBABILITIES[:, None]) / (classes - 1), classes - 1, axis=1)
    logits = tf.constant(np.log(np.column_stack([PROBABILITIES, others])), dtype)
    values = loss(logits, tf.zeros(len(PROBABILITIES), tf.int32), tf.ones(classes))
    return values - tf.reduce_min(values)


def can_train(loss: Loss, classes: int) -> tf.Tensor:
    """Whether the loss falls all the way from a guess to a clear win for the true class.

    It must do so in training's precision, where huge coefficients leave only rounding errors.
    """
    guess_to_win = (1 / classes <= PROBABILITIES) & (0.25 + 0.75 / classes >= PROBABILITIES)
    values = loss_curve(loss, classes, "float32")[guess_to_win]
    return tf.reduce_all(values[1:] < values[:-1])


@keras.saving.register_keras_serializable("fc_tf")
class TaylorLoss(keras.losses.Loss):
    """A Taylor-polynomial loss for `model.compile`. Labels are class numbers or one-hot rows.

    `TaylorLoss.load()` is the shipped loss, and `TaylorLoss.load(path)` one from `learn_loss`.

    Args:
        coefficients: The centre and then the terms, as in loss.json. None is the Brier score, up
            to a constant.
        from_logits: Whether the model puts out logits, and not probabilities.
        **options: Those of `keras.losses.Loss`.
    """

    def __init__(
        self, coefficients: Sequence[float] | None = None, from_logits: bool = False, **options: Any
    ) -> None:
        super().__init__(**options)
        given = brier_coefficients(4) if coefficients is None else coefficients
        self.coefficients = [float(value) for value in given]
        self.order = order_of(len(self.coefficients))
        self.from_logits = from_logits

    @classmethod
    def load(cls, path: object = "itl", **options: Any) -> "TaylorLoss":
        """Reads a learned loss.

        Args:
            path: A loss.json or its folder; "itl" is the shipped loss.
            **options: Those of `TaylorLoss`.
        """
        learned = find_learned(str(path))
        if learned is None:
            raise ValueError(f"{path} is not a learned loss")
        return cls(learned.coefficients, **options)

    def call(self, y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
        if y_pred.shape[-1] == 1:
            raise ValueError("TaylorLoss needs one output a class; give a binary model two")
        if y_true.shape.rank == y_pred.shape.rank and y_true.shape[-1] == 1:
            y_true = y_true[..., 0]
        if y_true.shape.rank != y_pred.shape.rank:
            y_true = _one_hot(tf.cast(y_true, tf.int32), y_pred)
        probabilities = tf.nn.softmax(y_pred) if self.from_logits else y_pred
        return tf.reduce_mean(taylor_polynomial(probabilities, y_true, self.coefficients), axis=-1)

    def get_config(self) -> dict[str, Any]:
        own = {"coefficients": self.coefficients, "from_logits": self.from_logits}
        return {**super().get_config(), **own, "dtype": self.dtype}


def _one_hot(labels: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    return tf.one_hot(labels, like.shape[-1], dtype=like.dtype)


def class_mean(values: tf.Tensor, real: tf.Tensor) -> tf.Tensor:
    weights = tf.cast(real, values.dtype)
    return tf.reduce_sum(values * weights, axis=-1) / tf.reduce_sum(weights, axis=-1)
