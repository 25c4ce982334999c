"""A vision transformer that is read at several depths, and cut before its last stage.

Its output is what pretraining kept. Texture, shape and fine parts, which often tell a user's
classes apart, are plainer in the patches of earlier blocks.
"""

import math
from functools import cached_property

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from fc_tf.data.images import Pixels
from fc_tf.data.resize import resize
from fc_tf.inference.extractor import PretrainedExtractor
from fc_tf.inference.feature_cache import FeatureCache, Floats
from fc_tf.inference.forward import Forward, Traced, in_turn, variables_of
from fc_tf.inference.head import unit

VIEWS = ("output", "middle", "centre", "spread")
"""The backbone's own features; the mean patch after two thirds of its blocks; and, before the last
block, the mean of the central patches and the deviation of all.
"""


class Trunk:
    def __init__(self, whole: PretrainedExtractor) -> None:
        self.whole, self.settings = whole, whole.settings
        self.width = whole.settings.entry.width

    @property
    def identity(self) -> str:
        return self.whole.identity and f"{self.whole.identity}/{'+'.join(VIEWS)}"

    @property
    def models(self) -> list[keras.Model]:
        return [self.whole.backbone.normalize, *self.whole.backbone.stages]

    @property
    def last_stage(self) -> keras.Model:
        return self.whole.backbone.stages[-1]

    def resized(self, images: tf.Tensor) -> tf.Tensor:
        size = self.settings.image_size
        return images if images.shape[1] == size else resize(images, size)

    def at_own_size(self, pixels: Pixels) -> Pixels:
        return np.asarray(self.resized(pixels))

    def lower(self, pixels: tf.Tensor) -> tf.Tensor:
        """The prefix, [N, rows, width]: the views but the first, then what the last stage takes."""
        blocks = self.settings.entry.shape.blocks  # type: ignore[union-attr]
        normalize, *stages = self.models
        middle = in_turn([normalize, *stages[: 2 * blocks // 3]], pixels)
        late = in_turn(stages[2 * blocks // 3 : blocks - 1], middle)
        patches = _patches(late)
        side = patches.shape[1]
        central = slice(side // 4, side - side // 4)
        views = [
            ops.mean(_patches(middle), [1, 2]),
            ops.mean(patches[:, central, central], [1, 2]),
            ops.std(patches, [1, 2]),
        ]
        return ops.concatenate([ops.stack(views, 1), in_turn(stages[blocks - 1 : -1], late)], 1)

    def prefix(self, pixels: Pixels, cache: FeatureCache, keep: bool) -> Floats:
        """It is large, so only that of images which will be trained on is kept."""
        name = self.identity and f"{self.identity}/prefix"
        return cache.through(name, lambda rows: self._run_lower(rows), pixels, keep)

    def views(self, prefix: Floats) -> Floats:
        """Side by side, each of length 1."""
        output = self._run_last(tokens_of(prefix))
        views = np.concatenate([output[:, None], views_of(prefix)], axis=1)
        return unit(views).reshape(len(views), -1)

    def features(self, pixels: Pixels, cache: FeatureCache, keep_prefix: bool = False) -> Floats:
        def compute(rows: Pixels) -> Floats:
            return self.views(self.prefix(rows, cache, keep_prefix))

        return cache.through(self.identity, compute, pixels)

    @cached_property
    def _run_lower(self) -> Forward:
        size = self.settings.image_size
        takes = tf.TensorSpec([None, size, size, 3], tf.uint8)
        return Forward(Traced(self.lower, takes, variables_of(*self.models)))

    @cached_property
    def _run_last(self) -> Forward:
        return Forward.of([self.last_stage])


def views_of(prefix: Floats) -> Floats:
    return prefix[:, : len(VIEWS) - 1]


def tokens_of(prefix: Floats) -> Floats:
    return prefix[:, len(VIEWS) - 1 :]


def _patches(tokens: tf.Tensor) -> tf.Tensor:
    """[N, side, side, width], each centred and of length 1: a few would else outweigh the rest."""
    _, count, width = tokens.shape
    side = math.isqrt(count)
    patches = ops.reshape(tokens[:, count - side * side :], [-1, side, side, width])
    return ops.normalize(patches - ops.mean(patches, -1, keepdims=True))
