"""An encoder as Keras models, and the one loop that runs Keras models a batch at a time."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from fc_tf.backbones import own
from fc_tf.backbones.base import Backbone
from fc_tf.backbones.build import new_backbone
from fc_tf.backbones.weights import assign, named_variables
from fc_tf.model.encoder import Encoder, central, middle_block, split_prefix
from fc_tf.model.head import Array, Floats
from fc_tf.utils.errors import UserError
from fc_tf.utils.isolation import seeded

FREEZE_FROM = 1000
"""Freezing takes seconds, so it waits until a network has run on this many rows."""
_MAX_FROZEN_WEIGHTS = 30_000_000
"""Freezing copies the weights several times over, and gains little on the large transformers."""
_BATCH_VALUES = 32 * 112 * 112 * 3
_MAX_BATCH = 256
_LUMA = [0.299, 0.587, 0.114]


class Forward:
    """With `may_freeze`, the weights are not to change any more, and may become constants."""

    def __init__(
        self, function: Callable[[Any], Any], shape: Sequence[int], may_freeze: bool = False
    ) -> None:
        self._source = function  # A traced function does not keep its variables alive.
        traced = tf.function(function, autograph=False)
        self._function = traced.get_concrete_function(tf.TensorSpec([None, *shape]))
        self.batch = int(np.clip(_BATCH_VALUES // math.prod(shape), 1, _MAX_BATCH))
        size = sum(math.prod(weight.shape) for weight in self._function.variables)
        self._until_frozen = FREEZE_FROM if may_freeze and size < _MAX_FROZEN_WEIGHTS else math.inf

    @classmethod
    def of(cls, models: Sequence[keras.Model], shape: Sequence[int] | None = None) -> "Forward":
        """Runs Keras models in turn. `shape` is one input's, if there may be no model."""
        return cls(lambda inputs: in_turn(models, inputs), shape or models[0].input_shape[1:])

    def __call__(self, inputs: Array, rows: Array | None = None) -> Floats:
        """The outputs for all of `inputs`, or for these rows. It may be mapped from disk."""
        rows = np.arange(len(inputs)) if rows is None else rows
        self._until_frozen -= len(rows)
        if self._until_frozen <= 0:
            # With constant weights, TensorFlow folds each batch-norm into its convolution.
            self._function = convert_variables_to_constants_v2(self._function)
            self._until_frozen = math.inf
        outputs = []
        for start in range(0, len(rows), self.batch):
            batch = np.asarray(inputs[rows[start : start + self.batch]], np.float32)
            outputs.append(tf.nest.flatten(self._function(tf.constant(batch)))[0].numpy())
        return np.concatenate(outputs)


def backbone_of(encoder: Encoder) -> Backbone:
    architecture, size, channels = encoder.architecture, encoder.image_size, encoder.channels
    if architecture.kind in own.KINDS:
        return own.from_data(architecture, (size, size, channels), encoder.weights.read())
    backbone = new_backbone(architecture, size, channels, blank=True)
    assign(backbone.stages, encoder.weights.read())
    return backbone


class Network:
    """Its functions take float pixels in colour, at the encoder's size.

    They are in Keras's operations, so that they can make a Keras model too.
    """

    def __init__(self, encoder: Encoder, backbone: Backbone) -> None:
        self.backbone, self.size = backbone, encoder.image_size
        self._is_own, self._is_grey = encoder.architecture.kind in own.KINDS, encoder.channels == 1
        self._shape = encoder.transformer if encoder.intermediates else None
        self._tuned_digest = encoder.tuned and encoder.tuned.digest
        self._read_tuned = encoder.tuned and encoder.tuned.read
        self._digest = encoder.weights.digest

    @cached_property
    def tuned_stage(self) -> keras.Model:
        assert self._read_tuned
        with seeded():
            stage = keras.models.clone_model(self.backbone.stages[-1])
        stage.name = "tuned"  # Keras wants it to differ from the original's.
        assign([stage], self._read_tuned())
        return stage

    @property
    def variables(self) -> dict[str, dict[str, Any]]:
        """By the digest of their `Weights`, and then by name."""
        stages = self.backbone.stages
        named = own.named_variables(*stages) if self._is_own else named_variables(stages)
        if self._tuned_digest:
            return {self._digest: named, self._tuned_digest: named_variables([self.tuned_stage])}
        return {self._digest: named}

    def features(self, pixels: Any) -> Any:
        if self._shape is None:
            return self._through(self.backbone.stages, pixels)
        pooled, tokens = split_prefix(self.prefix(pixels))
        blocks = [self.backbone.stages[-1](tokens), *ops.unstack(pooled, axis=1)]
        if self._tuned_digest:
            blocks.append(self.tuned_stage(tokens))
        return ops.concatenate(list(map(_unit_length, blocks)), axis=1)

    def prefix(self, pixels: Any) -> Any:
        assert self._shape
        stages, halfway, late = self.backbone.stages, middle_block(self._shape), self._shape.blocks
        middle = self._through(stages[:halfway], pixels)
        before_last_block = in_turn(stages[halfway : late - 1], middle)
        patches = _patches(before_last_block)
        centre = central(patches.shape[1])
        pooled = [
            ops.mean(_patches(middle), [1, 2]),
            ops.mean(patches[:, centre, centre], [1, 2]),
            ops.std(patches, [1, 2]),
        ]
        tokens = in_turn(stages[late - 1 : -1], before_last_block)
        return ops.concatenate([ops.stack(pooled, 1), tokens], 1)

    def function(self, part: str) -> Forward:
        if part in ("last", "tuned"):
            return Forward.of([self.tuned_stage if part == "tuned" else self.backbone.stages[-1]])
        run = self.prefix if part == "prefix" else self.features
        return Forward(run, (self.size, self.size, 3), may_freeze=True)

    def up_to(self, stage: int) -> Forward:
        stages = self.backbone.stages
        if not 1 <= stage <= len(stages):
            raise UserError(f"`stage={stage}` is not one of this backbone's, 1 to {len(stages)}")
        return Forward(lambda x: self._through(stages[:stage], x), (self.size, self.size, 3))

    def _through(self, stages: Sequence[keras.Model], pixels: Any) -> Any:
        if self._is_grey:
            pixels = ops.round(ops.sum(keras.layers.Rescaling(_LUMA)(pixels), -1, keepdims=True))
        return in_turn([self.backbone.normalize, *stages], pixels)


def joined_features(networks: Sequence[Network], pixels: Any) -> Any:
    """A model's features, from float pixels of the largest of its networks' sizes."""
    each = [network.features(resized(pixels, network.size)) for network in networks]
    return ops.concatenate(each, axis=1) if len(each) > 1 else each[0]


def resized(pixels: Any, size: int) -> Any:
    """As `data.images` resizes. Keras does not antialias unless it is told to."""
    if tuple(pixels.shape[1:3]) == (size, size):
        return pixels
    return ops.round(keras.layers.Resizing(size, size, antialias=True)(pixels))


def in_turn(models: Sequence[keras.Model], outputs: Any) -> Any:
    for model in models:
        outputs = model(outputs, training=False)
    return outputs


def _unit_length(x: Any) -> Any:
    """Keras's own would share a name with the backbone's `normalize`, which a model forbids."""
    return x * ops.rsqrt(ops.maximum(ops.sum(ops.square(x), -1, keepdims=True), 1e-12))


def _patches(tokens: Any) -> Any:
    """[N, side, side, width], each centred and of length 1: a few would else outweigh the rest."""
    _, count, width = tokens.shape
    side = math.isqrt(count)
    patches = ops.reshape(tokens[:, count - side * side :], [-1, side, side, width])
    return _unit_length(patches - ops.mean(patches, -1, keepdims=True))
