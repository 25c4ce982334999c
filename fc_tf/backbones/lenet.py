"""The small convolutional network of the Rotated MNIST experiments."""

from pathlib import Path

import keras
from keras import layers

from fc_tf.backbones.base import Backbone, in_series
from fc_tf.backbones.entry import BackboneEntry


def lenet(entry: BackboneEntry, size: int, channels: int, weights: Path | None) -> Backbone:
    normalize = in_series((size, size, channels), layers.Rescaling(1 / 255), name="normalize")
    first = in_series(normalize.output_shape[1:], *_convolution(16), name="stage1")
    second = in_series(first.output_shape[1:], *_convolution(32), name="stage2")
    dense = layers.Flatten(), layers.Dense(128, activation="relu")
    return Backbone(
        normalize, [first, second, in_series(second.output_shape[1:], *dense, name="stage3")]
    )


def _convolution(channels: int) -> list[keras.Layer]:
    # ReLU and max-pooling commute, and after pooling there is a quarter as much to rectify.
    return [layers.Conv2D(channels, 5), layers.MaxPooling2D(), layers.ReLU()]
