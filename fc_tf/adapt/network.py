"""The adaptation critic's network: a loss on a batch's predictions, and its gradients.

They are spelled out in NumPy. Importing TensorFlow takes longer than adapting does, and on arrays
this small its second-order gradients are several times slower.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fc_tf.adapt.graphs import GRAPHS
from fc_tf.adapt.inputs import FIXED_INPUTS
from fc_tf.model.head import Array

MOVING_INPUTS = (
    *(f"vote_by_{graph}" for graph in GRAPHS),
    *("probability", "log_class_share", "cosine_vote_per_share"),
)
"""What is known of an image and a class at each step, from the batch's predictions so far."""
STEPS, WIDTH = 5, 24
_COSINE = GRAPHS.index("cosine")

Weights = Mapping[str, Array]


class Loss(NamedTuple):
    value: float
    d_q: Array
    """Here and below, `d_x` is the gradient in x."""
    d_weights: dict[str, Array]
    """Under "fixed", it is that in the first layer's sum over the fixed inputs."""


def initial_weights(seed: int) -> dict[str, Array]:
    rng = np.random.default_rng(seed)

    def drawn(inputs: int, gain: float = 1) -> Array:
        return rng.normal(0, gain / np.sqrt(inputs), (inputs, WIDTH))

    weights = {
        "fixed": drawn(len(FIXED_INPUTS), 0.7),
        "moving": drawn(len(MOVING_INPUTS)),
        "first_bias": np.zeros(WIDTH),
        "pair": drawn(WIDTH),
        "class": drawn(WIDTH, 0.3),
        "batch": drawn(WIDTH, 0.3),
        "second_bias": np.zeros(WIDTH),
        "cost": rng.normal(0, 0.01, WIDTH),
        "log_rates": np.zeros(STEPS),
        "log_sharpness": np.log(3),
        "head": np.array([1, 1, 0.1]),
        "log_penalty": np.log(0.3),
    }
    return {name: np.asarray(value, np.float32) for name, value in weights.items()}


def loss(weights: Weights, fixed: Array, graphs: Array, q: Array) -> Loss:
    """The expected cost of the classes that images get with the probabilities `q`, [..., C, N].

    A pair of a class and an image has two layers. The second also reads the first's means over
    the class's images, and over the batch.
    """
    images, mass = q.shape[-1], q.sum(axis=-1, keepdims=True)
    usual = mass.mean(axis=-2, keepdims=True) + 0.5
    shares, links = (mass + 0.5) / usual, graphs.reshape(*graphs.shape[:-2], -1)
    votes = (q @ links).reshape(*q.shape, -1)
    per_share = votes[..., _COSINE] / shares / 2
    others = np.stack([q, np.broadcast_to(np.log(shares) / 2, q.shape), per_share], axis=-1)
    moving = np.concatenate([votes, others], axis=-1)

    first = np.tanh(fixed + dense(moving, weights["moving"]))
    totals = _weighted_sum(q, first)
    of_class, of_batch = totals / (mass + 1), totals.sum(axis=-2, keepdims=True) / images
    context = of_class @ weights["class"] + of_batch @ weights["batch"] + weights["second_bias"]
    second = np.tanh(dense(first, weights["pair"]) + context[..., None, :])
    costs = dense(second, weights["cost"][:, None])[..., 0]

    # Backpropagation. `d_first` and `d_second` are in the layers' sums, before tanh.
    d_second = (1 - second**2) * q[..., None] * weights["cost"]
    d_context = _weighted_sum(np.ones_like(q), d_second)
    d_batch = d_context.sum(axis=-2, keepdims=True)
    through_class = d_context @ weights["class"].T / (mass + 1)
    d_totals = through_class + d_batch @ weights["batch"].T / images
    d_first = dense(d_second, weights["pair"].T) + q[..., None] * d_totals[..., None, :]
    d_first *= 1 - first**2
    d_moving = dense(d_first, weights["moving"].T)
    d_votes = d_moving[..., : len(GRAPHS)].copy()
    d_probability, d_log_share, d_per_share = (d_moving[..., index] for index in (-3, -2, -1))
    d_votes[..., _COSINE] += d_per_share / shares / 2
    d_log = (d_log_share / 2 - d_per_share * per_share).sum(axis=-1, keepdims=True)
    d_mass = d_log / (mass + 0.5) - d_log.mean(axis=-2, keepdims=True) / usual
    d_mass -= (through_class * of_class).sum(axis=-1, keepdims=True)
    through_totals = (first @ d_totals[..., None])[..., 0]
    through_votes = (links @ d_votes.reshape(*q.shape[:-1], -1).mT).mT
    d_weights = {
        "fixed": d_first,
        "moving": d_kernel(moving, d_first),
        "pair": d_kernel(first, d_second),
        "class": d_kernel(of_class, d_context),
        "batch": d_kernel(of_batch, d_batch),
        "second_bias": d_batch.reshape(-1, WIDTH).sum(axis=0),
        "cost": d_kernel(q[..., None], second)[0],
    }
    d_q = costs + through_totals + through_votes + d_probability + d_mass
    return Loss(float(np.vdot(q, costs)), d_q, d_weights)


def dense(inputs: Array, kernel: Array) -> Array:
    """As one product: NumPy would make one for each leading index."""
    return (inputs.reshape(-1, len(kernel)) @ kernel).reshape(*inputs.shape[:-1], -1)


def d_kernel(inputs: Array, d_outputs: Array) -> Array:
    return inputs.reshape(-1, inputs.shape[-1]).T @ d_outputs.reshape(-1, d_outputs.shape[-1])


def _weighted_sum(q: Array, units: Array) -> Array:
    """Over the images."""
    return (q[..., None, :] @ units)[..., 0, :]
