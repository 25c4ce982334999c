"""The adaptation critic's network, and the steps that descend it.

It is written once for NumPy, which adapts without importing TensorFlow, and for TensorFlow,
through which meta-training differentiates. So the loss's gradient is spelled out. In the
subscripts, c is a class, n and m are images, g is a graph, and v and w are units.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fc_tf.adapt.graphs import GRAPHS
from fc_tf.adapt.inputs import FIXED_INPUTS, CriticInputs
from fc_tf.model.head import Array

MOVING_INPUTS = (
    *(f"vote_by_{graph}" for graph in GRAPHS),
    *("probability", "log_class_share", "cosine_vote_per_share"),
)
"""What is known of an image and a class at each step, from the batch's predictions so far."""
STEPS, WIDTH = 5, 24
_COSINE = GRAPHS.index("cosine")
_IS_COSINE = np.eye(len(GRAPHS), dtype=np.float32)[_COSINE]

Weights = Mapping[str, Any]


class Change(NamedTuple):
    """New logits are `kept` times the old scores, plus a function of the features."""

    kept: Any
    coefficients: Any
    """[C, N], on the inner products with the batch's images."""
    bias: Any
    """[C, 1]"""

    def logits(self, scores: Any, products: Any) -> Any:
        return self.kept * scores + self.coefficients @ products + self.bias


def initial_weights(seed: int) -> dict[str, Array]:
    rng = np.random.default_rng(seed)

    def dense(inputs: int, gain: float = 1) -> Array:
        return rng.normal(0, gain / np.sqrt(inputs), (inputs, WIDTH))

    weights = {
        "fixed": dense(len(FIXED_INPUTS), 0.7),
        "moving": dense(len(MOVING_INPUTS)),
        "first_bias": np.zeros(WIDTH),
        "pair": dense(WIDTH),
        "class": dense(WIDTH, 0.3),
        "batch": dense(WIDTH, 0.3),
        "second_bias": np.zeros(WIDTH),
        "cost": rng.normal(0, 0.01, WIDTH),
        "log_rates": np.zeros(STEPS),
        "log_sharpness": np.log(3),
        "head": np.array([1, 1, 0.1]),
        "log_penalty": np.log(0.3),
    }
    return {name: np.asarray(value, np.float32) for name, value in weights.items()}


def descend(weights: Weights, inputs: CriticInputs, xp: Any = np) -> Change:
    """Mirror descent on the batch's predictions, and then the head that gives them."""
    fixed = _dense(inputs.fixed, weights["fixed"], xp) + weights["first_bias"]
    is_free = 1 - xp.sum(inputs.labels, axis=-2, keepdims=True)
    start = logits = xp.exp(weights["log_sharpness"]) * inputs.scores
    for step in range(STEPS):
        q = inputs.labels + is_free * softmax(logits, xp)
        _, gradient = loss_and_gradient(weights, fixed, inputs.graphs, q, xp)
        logits = (logits + start) / 2 - xp.exp(weights["log_rates"][step]) * gradient

    kept, of_probabilities, of_logits = (weights["head"][index] for index in range(3))
    q = inputs.labels + is_free * softmax(logits, xp)
    relative = logits - xp.mean(logits, axis=-2, keepdims=True)
    wanted = 5 * of_probabilities * q + of_logits * relative - kept * inputs.scores
    # Ridge regression, in the dual.
    bias = xp.mean(wanted, axis=-1, keepdims=True)
    penalised = inputs.variances[..., None, :] + xp.exp(weights["log_penalty"])
    along = (wanted - bias) @ inputs.axes / penalised
    return Change(kept, along @ xp.matrix_transpose(inputs.axes), bias)


def loss_and_gradient(
    weights: Weights, fixed: Any, graphs: Any, q: Any, xp: Any = np
) -> tuple[Any, Any]:
    """The expected cost of the classes that images get with the probabilities `q`, [C, N]."""
    mass = xp.sum(q, axis=-1, keepdims=True)
    images = xp.sum(xp.ones_like(q[..., :1, :]), axis=-1, keepdims=True)
    usual = xp.mean(mass + 0.5, axis=-2, keepdims=True)
    shares = (mass + 0.5) / usual
    votes = _einsum("...cm,...mng->...cng", q, graphs, xp)
    per_share = votes[..., _COSINE] / shares / 2
    others = xp.stack([q, xp.ones_like(q) * xp.log(shares) / 2, per_share], axis=-1)
    moving = xp.concatenate([votes, others], axis=-1)

    first = xp.tanh(fixed + _dense(moving, weights["moving"], xp))
    totals = _einsum("...cn,...cnw->...cw", q, first, xp)
    of_class, of_batch = totals / (mass + 1), xp.sum(totals, axis=-2, keepdims=True) / images
    context = _dense(of_class, weights["class"], xp) + _dense(of_batch, weights["batch"], xp)
    context = context + weights["second_bias"]
    second = xp.tanh(_dense(first, weights["pair"], xp) + context[..., None, :])
    costs = _einsum("...w,w->...", second, weights["cost"], xp)

    # Backpropagation: `d_x` is the loss's gradient in x, and `u_x` is that divided by q.
    slopes = 1 - xp.square(second)
    d_context = _einsum("...cn,...cnw->...cw", q, slopes, xp) * weights["cost"]
    d_class = _back(d_context, weights["class"], xp) / (mass + 1)
    d_batch = _back(xp.sum(d_context, axis=-2, keepdims=True), weights["batch"], xp) / images
    d_totals = d_class + d_batch
    u_first = _back(slopes, weights["pair"] * weights["cost"], xp) + d_totals[..., None, :]
    u_before = u_first * (1 - xp.square(first))
    d_votes = q[..., None] * _back(u_before, weights["moving"][: len(GRAPHS)], xp)
    u_others = _back(u_before, weights["moving"][len(GRAPHS) :], xp)
    d_q, d_log_share, d_per_share = (q * u_others[..., index] for index in range(3))
    d_votes = d_votes + (d_per_share / shares / 2)[..., None] * _IS_COSINE
    d_log = xp.sum(d_log_share / 2 - d_per_share * per_share, axis=-1, keepdims=True)
    d_mass = d_log / (mass + 0.5) - xp.mean(d_log, axis=-2, keepdims=True) / usual
    d_mass = d_mass - xp.sum(d_class * of_class, axis=-1, keepdims=True)
    through_totals = _einsum("...cnw,...cw->...cn", first, d_totals, xp)
    through_votes = _einsum("...cng,...mng->...cm", d_votes, graphs, xp)
    return xp.sum(q * costs), costs + through_totals + through_votes + d_q + d_mass


def softmax(logits: Any, xp: Any = np) -> Any:
    """Over the classes."""
    odds = xp.exp(logits - xp.max(logits, axis=-2, keepdims=True))
    return odds / xp.sum(odds, axis=-2, keepdims=True)


def _dense(inputs: Any, kernel: Any, xp: Any) -> Any:
    return _einsum("...v,vw->...w", inputs, kernel, xp)


def _back(gradient: Any, kernel: Any, xp: Any) -> Any:
    return _einsum("...w,vw->...v", gradient, kernel, xp)


def _einsum(subscripts: str, first: Any, second: Any, xp: Any) -> Any:
    return xp.einsum(subscripts, first, second, optimize="greedy")
