"""Bringing images of more than 8 bits down to 8, without losing their contrast."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

OUTLIERS = 200
"""Up to one sample in this many, if far from all the rest, is a dead or hot pixel."""
NARROW = 0.25
DIM = 0.5
"""An image uses little of its range if it spans less than NARROW of it, or stays below DIM."""
_ODD_IMAGES = 0.02


@dataclass(frozen=True)
class Deep:
    """An image of 9 bits a sample or more."""

    samples: NDArray[Any]
    """[height, width, 1 or 3]"""
    bits: int | None
    """None for floats."""
    opacity: NDArray[np.float32] | None = None
    profile: bytes | None = None

    def levels(self) -> tuple[float, float]:
        """The darkest and the brightest value, outliers aside."""
        values = self.samples[np.isfinite(self.samples)]
        if not values.size:
            return 0, 0
        skipped = values.size // OUTLIERS
        ends = [skipped, values.size - 1 - skipped]
        low, high = map(float, np.partition(values, ends)[ends])
        least, most, span = float(values.min()), float(values.max()), high - low
        if not span:  # All that it shows is in those few samples.
            return least, most
        return least if least >= low - span else low, most if most <= high + span else high


@dataclass(frozen=True)
class Window:
    """The values that become black and white in every image, so that absolute levels count."""

    low: float
    high: float
    floats: bool = False
    """It applies to floats or to integers, whose units have nothing in common."""

    @classmethod
    def around(cls, levels: Sequence[tuple[float, float]], floats: bool) -> "Window | None":
        """From some images' `Deep.levels`."""
        lows, highs = zip(*levels, strict=True)
        low = float(np.quantile(lows, _ODD_IMAGES, method="nearest"))
        high = float(np.quantile(highs, 1 - _ODD_IMAGES, method="nearest"))
        return cls(low, high, floats) if low < high else None


def to_8_bits(image: Deep, window: Window | None) -> NDArray[np.uint8]:
    """[height, width, 1 or 3], and white where it is transparent."""
    if window and window.floats == (image.bits is None):
        pixels = _stretch(image.samples, window.low, window.high)
    else:
        pixels = _on_its_own(image)
    if image.opacity is not None:
        pixels = np.rint(pixels * image.opacity + 255 * (1 - image.opacity)).astype(np.uint8)
    return pixels


def _on_its_own(image: Deep) -> NDArray[np.uint8]:
    top = 1 if image.bits is None else 2**image.bits
    low, high = image.levels()
    is_within = low >= 0 and high <= top
    uses_little = high - low < NARROW * top or high < DIM * top
    if low < high and (uses_little or not is_within):
        return _stretch(image.samples, low, high)
    if image.bits is None:
        return _stretch(image.samples, 0, 1)
    return (image.samples // (top // 256)).clip(0, 255).astype(np.uint8)


def _stretch(samples: NDArray[Any], low: float, high: float) -> NDArray[np.uint8]:
    values = samples.astype(np.result_type(samples, np.float32))
    scaled = (values.clip(low, high) - low) / (high - low) * 255
    return np.rint(np.nan_to_num(scaled)).astype(np.uint8)
