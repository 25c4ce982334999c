"""The one resizer. Exports have `graph.resize`, which is TensorFlow's and gives the same pixels.

This repeats TensorFlow's float32 arithmetic step by step, so that both round a tie the same way.
Pillow's filter differs on about a fifth of the pixels.
"""

import functools

import numpy as np
from numpy.typing import NDArray


def resize(image: NDArray[np.uint8], size: int) -> NDArray[np.uint8]:
    """[height, width, channels] to [size, size, channels]."""
    if image.shape[:2] == (size, size):
        return image
    rows = _rows_resized(image, size)
    columns = _rows_resized(np.ascontiguousarray(rows.swapaxes(0, 1)), size)
    return np.rint(columns).swapaxes(0, 1).astype(np.uint8, order="C")


@functools.lru_cache(64)
def taps(old: int, new: int) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    """The old positions that each new one is a weighted sum of, and their weights: [new, taps]."""
    step = 1 / (np.float32(new) / np.float32(old))
    reach = max(step, np.float32(1))
    centres = (np.arange(new, dtype=np.float32)[:, None] + 0.5) * step
    first = np.maximum(np.ceil(centres - reach - 0.5), 0)
    last = np.minimum(np.floor(centres + reach - 0.5), old - 1)
    positions = first + np.arange((last - first).max() + 1, dtype=np.float32)
    weights = np.maximum(1 - abs((positions + 0.5 - centres) * (1 / reach)), 0)
    weights *= positions <= last
    totals = weights.cumsum(axis=1)[:, -1:]  # `sum` would add them in another order.
    return np.minimum(positions, last).astype(np.intp), weights * (1 / totals)


def _rows_resized(image: NDArray[np.uint8] | NDArray[np.float32], size: int) -> NDArray[np.float32]:
    positions, weights = taps(len(image), size)
    resized = np.zeros((size, *image.shape[1:]), np.float32)
    for rows, shares in zip(positions.T, weights.T, strict=True):
        resized += image[rows] * shares[:, None, None]
    return resized
