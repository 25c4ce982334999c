"""The small convolutional network of the Rotated MNIST experiments."""

import keras
from keras import layers

from fc_tf.models.backbones.base import Backbone, chain


def lenet(size: int, channels: int) -> Backbone:
    normalize = chain((size, size, channels), layers.Rescaling(1 / 255), name="normalize")
    first = chain(normalize.output_shape[1:], *_convolution(16), name="stage1")
    second = chain(first.output_shape[1:], *_convolution(32), name="stage2")
    dense = layers.Flatten(), layers.Dense(128, activation="relu")
    return Backbone(
        normalize, [first, second, chain(second.output_shape[1:], *dense, name="stage3")]
    )


def _convolution(channels: int) -> list[keras.Layer]:
    # ReLU and max-pooling commute, and after pooling there is a quarter as much to rectify.
    return [layers.Conv2D(channels, 5), layers.MaxPooling2D(), layers.ReLU()]
