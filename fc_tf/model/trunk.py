"""A pretrained vision transformer in Keras, cut as `views` describes."""

import math
from functools import cached_property

import keras
import tensorflow as tf
from keras import ops

from fc_tf.data.images.graph import resize
from fc_tf.model.extractor import PretrainedExtractor
from fc_tf.model.forward import Forward, Traced, in_turn, variables_of
from fc_tf.model.views import central, middle_block


class Trunk:
    def __init__(self, whole: PretrainedExtractor) -> None:
        self.whole, self.settings = whole, whole.settings
        self.width = whole.settings.entry.width

    @property
    def identity(self) -> str:
        return self.whole.identity and f"{self.whole.identity}/views"

    @property
    def models(self) -> list[keras.Model]:
        return [self.whole.backbone.normalize, *self.whole.backbone.stages]

    @property
    def last_stage(self) -> keras.Model:
        return self.whole.backbone.stages[-1]

    def resized(self, images: tf.Tensor) -> tf.Tensor:
        size = self.settings.image_size
        return images if images.shape[1] == size else resize(images, size)

    def lower(self, pixels: tf.Tensor) -> tf.Tensor:
        """The prefix, [N, rows, width]: the views but the first, then what the last stage takes."""
        blocks = self.settings.entry.shape.blocks  # type: ignore[union-attr]
        normalize, *stages = self.models
        middle = in_turn([normalize, *stages[: middle_block(blocks)]], pixels)
        late = in_turn(stages[middle_block(blocks) : blocks - 1], middle)
        patches = _patches(late)
        centre = central(patches.shape[1])
        views = [
            ops.mean(_patches(middle), [1, 2]),
            ops.mean(patches[:, centre, centre], [1, 2]),
            ops.std(patches, [1, 2]),
        ]
        return ops.concatenate([ops.stack(views, 1), in_turn(stages[blocks - 1 : -1], late)], 1)

    @cached_property
    def run_lower(self) -> Forward:
        size = self.settings.image_size
        takes = tf.TensorSpec([None, size, size, 3], tf.uint8)
        return Forward(Traced(self.lower, takes, variables_of(*self.models)))

    @cached_property
    def run_last(self) -> Forward:
        return Forward.of([self.last_stage])


def unit_length(x: tf.Tensor) -> tf.Tensor:
    """Keras's own would share a name with the backbone's `normalize`, which a model forbids."""
    return x * ops.rsqrt(ops.maximum(ops.sum(ops.square(x), -1, keepdims=True), 1e-12))


def _patches(tokens: tf.Tensor) -> tf.Tensor:
    """[N, side, side, width], each centred and of length 1: a few would else outweigh the rest."""
    _, count, width = tokens.shape
    side = math.isqrt(count)
    patches = ops.reshape(tokens[:, count - side * side :], [-1, side, side, width])
    return unit_length(patches - ops.mean(patches, -1, keepdims=True))
