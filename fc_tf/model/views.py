"""A vision transformer is read at several depths, and cut before its last stage.

Its output is what pretraining kept. Texture, shape and fine parts, which often tell a user's
classes apart, are plainer in the patches of earlier blocks. Imports no TensorFlow.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fc_tf.data.images.decoder import Pixels
from fc_tf.data.images.resize import resize
from fc_tf.model.feature_cache import FeatureCache, Floats
from fc_tf.model.head import unit

VIEWS = ("output", "middle", "centre", "spread")
"""The backbone's own features; the mean patch after two thirds of its blocks; and, before the last
block, the mean of the central patches and the deviation of all.
"""

Run = Callable[[Any], Floats]
"""A network, on a batch."""


def middle_block(blocks: int) -> int:
    return 2 * blocks // 3


def central(side: int) -> slice:
    return slice(side // 4, side - side // 4)


def views_of(prefix: Floats) -> Floats:
    return prefix[:, : len(VIEWS) - 1]


def tokens_of(prefix: Floats) -> Floats:
    return prefix[:, len(VIEWS) - 1 :]


@dataclass(frozen=True)
class Reader:
    """A trunk as one engine runs it, perhaps with a tuned copy of its last stage."""

    name: str
    """Of the trunk and the engine. If it is empty, nothing is cached."""
    size: int
    lower: Run
    """From pixels to the prefix: the views but the first, then what the last stage takes."""
    last: Run
    tuned: Run | None = None

    def prefix(self, images: Pixels, cache: FeatureCache, keep: bool) -> Floats:
        """It is large, so only that of images which will be trained on is kept."""

        def compute(rows: Pixels) -> Floats:
            return self.lower(np.stack([resize(row, self.size) for row in rows]))

        return cache.through(self.name and f"{self.name}/prefix", compute, images, keep)

    def features(self, images: Pixels, cache: FeatureCache, keep_prefix: bool = False) -> Floats:
        """The views and then any tuned output, side by side, each of length 1."""

        def compute(rows: Pixels) -> Floats:
            prefix = self.prefix(rows, cache, keep_prefix)
            blocks = [self.last(tokens_of(prefix)), *views_of(prefix).swapaxes(0, 1)]
            if self.tuned:
                blocks.append(self.tuned(tokens_of(prefix)))
            return np.hstack(list(map(unit, blocks)))

        return cache.through("" if self.tuned else self.name, compute, images)


def joined_features(
    readers: Sequence[Reader], images: Pixels, cache: FeatureCache, keep_prefix: bool = False
) -> Floats:
    return np.hstack([reader.features(images, cache, keep_prefix) for reader in readers])
