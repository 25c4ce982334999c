"""The steps that descend the adaptation critic, and the meta-gradient through them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fc_tf.adapt.inputs import CriticInputs
from fc_tf.adapt.network import WIDTH, Weights, d_kernel, dense, loss
from fc_tf.model.head import Array


class Change(NamedTuple):
    """New logits are `kept` times the old scores, plus a function of the features."""

    kept: float
    coefficients: Array
    """[C, N], on the inner products with the batch's images."""
    bias: Array
    """[C, 1]"""

    def logits(self, scores: Array, products: Array) -> Array:
        return self.kept * scores + self.coefficients @ products + self.bias


def descend(weights: Weights, inputs: CriticInputs) -> Change:
    return descend_with_pullback(weights, inputs)[0]


def descend_with_pullback(
    weights: Weights, inputs: CriticInputs
) -> tuple[Change, Callable[[Change], dict[str, Array]]]:
    """Mirror descent on the batch's predictions, and then the head that gives them.

    The function takes a gradient in that change to the gradient in the weights.
    """
    fixed = dense(inputs.fixed, weights["fixed"]) + weights["first_bias"]
    is_free, rates = 1 - inputs.labels.sum(axis=-2, keepdims=True), np.exp(weights["log_rates"])
    start = logits = np.exp(weights["log_sharpness"]) * inputs.scores
    steps = []
    for rate in rates:
        free = is_free * softmax(logits)
        steps.append((free, at := loss(weights, fixed, inputs.graphs, inputs.labels + free)))
        logits = (logits + start) / 2 - rate * at.d_q

    # Ridge regression, in the dual, of a mixture of the last probabilities and logits.
    last = is_free * softmax(logits)
    terms = -inputs.scores, 5 * (inputs.labels + last), _centred(logits, -2)
    wanted = np.tensordot(weights["head"], terms, axes=1)
    penalty = np.exp(weights["log_penalty"])
    penalised = inputs.variances[..., None, :] + penalty
    along = _centred(wanted, -1) @ inputs.axes / penalised
    change = Change(weights["head"][0], along @ inputs.axes.mT, wanted.mean(-1, keepdims=True))

    def pullback(d: Change) -> dict[str, Array]:
        d_along = d.coefficients @ inputs.axes / penalised
        d_wanted = _centred(d_along @ inputs.axes.mT, -1) + d.bias / wanted.shape[-1]
        d_logits = through_softmax(last, 5 * weights["head"][1] * d_wanted)
        d_logits += weights["head"][2] * _centred(d_wanted, -2)
        d_start, d_rates = np.zeros_like(start), []
        sums = {name: np.zeros_like(one) for name, one in at.d_weights.items()}
        for rate, (free, here) in zip(rates[::-1], steps[::-1], strict=True):
            # The loss's Hessian times a vector, as the difference between two gradients.
            step = 10 * np.finfo(free.dtype).eps ** 0.5 / (np.abs(d_logits).max() + 1e-12)
            near = loss(weights, fixed, inputs.graphs, inputs.labels + free + step * d_logits)
            for name in sums:
                sums[name] += (here.d_weights[name] - near.d_weights[name]) * (rate / step)
            d_rates.append(-rate * np.vdot(d_logits, here.d_q))
            d_start += d_logits / 2
            d_logits = d_logits / 2 + through_softmax(free, (here.d_q - near.d_q) * (rate / step))
        d_head = np.array([np.vdot(d_wanted, term) for term in terms])
        d_head[0] += d.kept
        return sums | {
            "fixed": d_kernel(inputs.fixed, sums["fixed"]),
            "first_bias": sums["fixed"].reshape(-1, WIDTH).sum(axis=0),
            "log_rates": np.array(d_rates[::-1]),
            "log_sharpness": np.vdot(d_start + d_logits, start),
            "head": d_head,
            "log_penalty": -penalty * np.vdot(d_along, along),
        }

    return change, pullback


def softmax(logits: Array) -> Array:
    """Over the classes. Tiny odds are raised, since subnormal numbers are slow."""
    odds = np.exp(np.maximum(logits - logits.max(axis=-2, keepdims=True), -25))
    return odds / odds.sum(axis=-2, keepdims=True)


def through_softmax(probabilities: Array, gradient: Array) -> Array:
    """From a gradient in the probabilities to that in their logits."""
    return probabilities * (gradient - (probabilities * gradient).sum(axis=-2, keepdims=True))


def _centred(values: Array, axis: int) -> Array:
    return values - values.mean(axis=axis, keepdims=True)
