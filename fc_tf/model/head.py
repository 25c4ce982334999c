"""From features to probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float32]


def unit(features: Array) -> Array:
    return features / np.maximum(np.linalg.norm(features, axis=-1, keepdims=True), 1e-6)


def in_blocks(features: Array, widths: Sequence[int]) -> list[Array]:
    return np.split(features, np.cumsum(widths)[:-1], axis=-1)


@dataclass(frozen=True, eq=False)
class LinearHead:
    centre: Array
    kernel: Array
    """[H, classes]"""
    bias: Array
    unit_length: bool = False
    """Whether it first scales each row of features to length 1."""

    def inputs(self, features: Array) -> Array:
        return unit(features) if self.unit_length else features

    def logits(self, features: Array) -> Array:
        return (self.inputs(features) - self.centre) @ self.kernel + self.bias

    def probabilities(self, features: Array) -> Array:
        logits = self.logits(features)
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return (odds / odds.sum(axis=1, keepdims=True)).astype(np.float32)

    def scaled(self, factor: float) -> "LinearHead":
        return replace(self, kernel=factor * self.kernel, bias=factor * self.bias)


@dataclass(frozen=True, eq=False, kw_only=True)
class AdaptedHead(LinearHead):
    origin: LinearHead
    """What labels alone made it. Adapting again starts there, and not from its own guesses."""

    @classmethod
    def of(cls, head: LinearHead, origin: LinearHead) -> "AdaptedHead":
        return cls(head.centre, head.kernel, head.bias, head.unit_length, origin=origin)


def side_by_side(heads: Sequence[LinearHead]) -> LinearHead:
    """The sum of the heads' logits, where each reads its own run of the features."""
    centre = np.concatenate([head.centre for head in heads])
    kernel = np.concatenate([head.kernel for head in heads], dtype=np.float32)
    return LinearHead(centre.astype(np.float32), kernel, np.sum([h.bias for h in heads], axis=0))
