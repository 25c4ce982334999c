"""Ways to predict each image's class from the other images' classes. Each is a matrix."""

import numpy as np

from fc_tf.model.head import Array

GRAPHS = (
    "1_neighbour",
    "3_neighbours",
    "10_neighbours",
    "3_neighbours_by_block",
    "weak_ridge",
    "strong_ridge",
    "cosine",
    "diffusion",
)
_REACH = 0.9
"""The chance that a walk among neighbours takes one more step."""


def graphs_of(products: list[Array], axes: Array, variances: Array) -> dict[str, Array]:
    """From each block's inner products, and the eigenvectors and eigenvalues of their sum."""
    cosines = cosines_of(np.sum(products, axis=0))
    by_block = np.mean([neighbours(cosines_of(block), 3) for block in products], axis=0)
    others = 1 - np.eye(len(cosines), dtype=np.float32)
    reached = diffusion(by_block) * others
    return {
        "1_neighbour": neighbours(cosines, 1),
        "3_neighbours": neighbours(cosines, 3),
        "10_neighbours": neighbours(cosines, 10),
        "3_neighbours_by_block": by_block,
        "weak_ridge": _left_out_ridge(axes, variances, penalty=0.3),
        "strong_ridge": _left_out_ridge(axes, variances, penalty=3),
        "cosine": cosines * others * 8 / len(cosines),
        "diffusion": reached / reached.sum(axis=1, keepdims=True),
    }


def cosines_of(products: Array) -> Array:
    lengths = np.sqrt(np.maximum(products.diagonal(), 1e-12))
    return products / lengths / lengths[:, None]


def neighbours(cosines: Array, count: int) -> Array:
    """Each row averages over an image's nearest others, and over those that it is nearest to."""
    others = np.where(np.eye(len(cosines), dtype=bool), -np.inf, cosines)
    count = min(count, len(cosines) - 1)
    near = np.float32(others >= np.partition(others, -count, axis=1)[:, -count, None])
    return (near + near.T) / (near + near.T).sum(axis=1, keepdims=True)


def diffusion(steps: Array) -> Array:
    """A kernel with a diagonal of 1: how well walks of these steps connect two images."""
    links = steps + steps.T
    roots = np.sqrt(links.sum(axis=1))
    walk = _REACH * links / roots / roots[:, None]
    return cosines_of(np.linalg.inv(np.eye(len(walk), dtype=walk.dtype) - walk))


def _left_out_ridge(axes: Array, variances: Array, penalty: float) -> Array:
    """Each row is the prediction of a ridge regression that is fitted to all the other images."""
    hat = (axes * (variances / (variances + penalty))) @ axes.T + 1 / len(axes)
    own = hat.diagonal()
    return (hat - np.diag(own)) / (1 - own[:, None])
