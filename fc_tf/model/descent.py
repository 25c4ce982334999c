"""Solves for a linear head under any smooth loss of its logits. Imports no TensorFlow."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import Polynomial
from scipy.optimize import minimize
from scipy.special import softmax

from fc_tf.methods.loss_file import order_of, powers
from fc_tf.model.head import Array

LossAndSlope = Callable[[Array, Array], tuple[Array, Array]]
"""From logits and labels to each example's loss, and its gradient in the logits."""

_MAX_ITERATIONS = 200


@dataclass(frozen=True, eq=False)
class Axes:
    """The principal axes of some centred inputs, each scaled so that descent is quick along all.

    A head on them has one row for each axis, and then its bias.
    """

    basis: Array
    """[H, axes]. The best kernel lies in its span."""
    inputs: Array
    """[N, axes + 1]"""
    costs: Array
    """What the square of each row adds to that of the kernel."""

    @classmethod
    def of(cls, centred: Array) -> "Axes":
        _, lengths, directions = np.linalg.svd(centred, full_matrices=False)
        scales = (1 + lengths**2) ** -0.5
        basis = directions.T * scales
        constant = np.full(len(centred), len(centred) ** -0.5)
        return cls(basis, np.column_stack([centred @ basis, constant]), np.append(scales**2, 0))

    def kernel_and_bias(self, head: Array) -> tuple[Array, Array]:
        return self.basis @ head[:-1], self.inputs[0, -1] * head[-1]

    def solve(
        self, loss: LossAndSlope, labels: Array, weights: Array, penalty: float, start: Array
    ) -> Array:
        """Minimises the weighted sum of losses, plus `penalty` times the kernel's square."""

        def objective(flat: Array) -> tuple[float, Array]:
            head = flat.reshape(start.shape)
            losses, slopes = loss(self.inputs @ head, labels)
            pull = penalty * self.costs[:, None] * head
            gradient = self.inputs.T @ (weights[:, None] * slopes) + 2 * pull
            return weights @ losses + np.sum(pull * head), gradient.ravel()

        options = {"maxiter": _MAX_ITERATIONS}
        found = minimize(objective, start.ravel(), jac=True, method="L-BFGS-B", options=options)
        return found.x.reshape(start.shape)


def taylor_loss(coefficients: Sequence[float] | Array) -> LossAndSlope:
    """The polynomial of `models.losses.taylor`, summed over the classes."""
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


def per_logit(penalty: float, classes: int) -> float:
    """Near a guess, p moves by 1 / classes of its logit. So 1 acts as ridge regression's does."""
    return penalty / classes**2
