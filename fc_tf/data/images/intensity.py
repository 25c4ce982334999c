"""Bringing images of more than 8 bits down to 8, without losing their contrast."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[Any]
"""Of any type of number. NaN stands where there is no data."""
Levels = tuple[float, float]

OUTLIERS = 200
"""Up to one sample in this many, if far from all the rest, is a dead or hot pixel."""
NARROW = 0.25
DIM = 0.5
"""An image uses little of its range if it spans less than NARROW of it, or stays below DIM."""
MAX_CLIPPED = 0.25
"""The share of an image's samples that a window may clip before it is in doubt."""
DEPTH_STEP = 3.5
"""The usual depths are two bits apart, so levels this many times another's are of another depth."""
_ODD_IMAGES = 0.02


@dataclass(frozen=True)
class Window:
    """The values that become black and white in every image, so that absolute levels count."""

    low: float
    high: float
    floats: bool = False
    """It applies to floats or to integers, whose units have nothing in common."""
    min_peak: float | None = None
    """An image with nothing as bright as this is of a lesser depth, and not merely dark."""

    @classmethod
    def around(cls, levels: Sequence[Levels], floats: bool) -> "Window | None":
        """From some images' `own_levels`."""
        lows, highs = zip(*levels, strict=True)
        low = float(np.quantile(lows, _ODD_IMAGES, method="nearest"))
        high = float(np.quantile(highs, 1 - _ODD_IMAGES, method="nearest"))
        dimmest = float(np.quantile(highs, _ODD_IMAGES, method="lower"))
        min_peak = min(dimmest / 2, high / DEPTH_STEP) if dimmest > 0 else None
        return cls(low, high, floats, min_peak) if low < high else None

    def widened(self, spans: float) -> Levels:
        margin = spans * (self.high - self.low)
        return self.low - margin, self.high + margin

    @property
    def near(self) -> Levels:
        """Clipping a sample between these loses next to nothing."""
        return self.widened(1 / 16)

    def agrees_with(self, other: "Window") -> bool:
        """Whether the two could be of one depth and one unit."""
        overlap = self.low < other.high and other.low < self.high
        lower, higher = sorted((self.high, other.high))
        return overlap and not 0 < DEPTH_STEP * lower < higher

    def clips(self, samples: Samples) -> bool:
        low, high = self.near
        outside = np.count_nonzero((samples < low) | (samples > high))
        return bool(outside > MAX_CLIPPED * np.count_nonzero(~np.isnan(samples)))

    def suits(self, samples: Samples) -> bool:
        """False for an image of another depth or unit, which would come out nearly blank."""
        if self.clips(samples):
            (low, high), (lowest, highest) = own_levels(samples), self.widened(1)
            if low < lowest or high > highest:
                return False
        return self.min_peak is None or bool((samples >= self.min_peak).any())


def own_levels(samples: Samples) -> Levels:
    """The darkest and the brightest value, outliers aside."""
    values = samples[np.isfinite(samples)]
    if not values.size:
        return 0, 0
    skipped = values.size // OUTLIERS
    ends = [skipped, values.size - 1 - skipped]
    low, high = map(float, np.partition(values, ends)[ends])
    least, most, span = float(values.min()), float(values.max()), high - low
    if not span:  # All that it shows is in those few samples.
        return least, most
    return least if least >= low - span else low, most if most <= high + span else high


def on_its_own(samples: Samples, bits: int | None) -> NDArray[np.uint8]:
    """Scaled by its depth (None for floats), or stretched if it uses little of that range."""
    top = 1 if bits is None else 2**bits
    low, high = own_levels(samples)
    is_within = low >= 0 and high <= top
    uses_little = high - low < NARROW * top or high < DIM * top
    if low < high and (uses_little or not is_within):
        return stretch(samples, low, high)
    if bits is None:
        return stretch(samples, 0, 1)
    return (np.nan_to_num(samples) // (top // 256)).clip(0, 255).astype(np.uint8)


def stretch(samples: Samples, low: float, high: float) -> NDArray[np.uint8]:
    """Where there is no data it is black."""
    values = samples.astype(np.result_type(samples, np.float32))
    scaled = (values.clip(low, high) - low) / (high - low) * 255
    return np.rint(np.nan_to_num(scaled)).astype(np.uint8)
