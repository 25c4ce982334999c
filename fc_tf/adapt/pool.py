"""The images of a new source, as features."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fc_tf.model.head import Array
from fc_tf.utils.errors import UserError

_ROWS_AT_ONCE = 1024


@dataclass(frozen=True, eq=False)
class Pool:
    """Distinct images, in the order of their digests: shuffled, yet reproducible."""

    positions: Array
    """Of each one's first copy, among those given."""
    digests: Array
    features: Array
    """In half precision, so that tens of thousands of images fit."""

    @classmethod
    def of(cls, digests: Array, features: Array) -> "Pool":
        distinct, positions = np.unique(np.asarray(digests, np.uint64), return_index=True)
        halved = features[positions].astype(np.float16, copy=False)
        if not np.isfinite(halved).all():
            raise UserError("the model's features are not finite; give another `model`")
        return cls(positions, distinct, halved)

    def __len__(self) -> int:
        return len(self.digests)

    def through(self, function: Callable[[Array], Array]) -> Array:
        parts = np.split(self.features, range(_ROWS_AT_ONCE, len(self), _ROWS_AT_ONCE))
        return np.concatenate([function(part.astype(np.float32)) for part in parts])
