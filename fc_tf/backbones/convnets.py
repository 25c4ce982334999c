"""The convolutional backbones. The pretrained ones are laid out and named as in torchvision."""

import math
from collections.abc import Sequence
from functools import partial

import keras
from keras import KerasTensor, layers, ops

from fc_tf.backbones.base import Backbone, as_stages, in_series, linear, normalization
from fc_tf.backbones.entry import Architecture, ResNetShape

_ALEXNET_GRID = 6

Branch = Sequence[tuple[int, int, int]]
"""The filters, kernel size and stride of each convolution in a block."""


def lenet(architecture: Architecture, size: int, channels: int, blank: bool) -> Backbone:
    """That of the Rotated MNIST experiments."""
    normalize = in_series((size, size, channels), layers.Rescaling(1 / 255), name="normalize")
    first = in_series(normalize.output_shape[1:], *_convolution(16, "conv1"), name="stage1")
    second = in_series(first.output_shape[1:], *_convolution(32, "conv2"), name="stage2")
    dense = layers.Flatten(), layers.Dense(128, activation="relu", name="fc")
    return Backbone(
        normalize, [first, second, in_series(second.output_shape[1:], *dense, name="stage3")]
    )


def _convolution(channels: int, name: str) -> list[keras.Layer]:
    # ReLU and max-pooling commute, and after pooling there is a quarter as much to rectify.
    return [layers.Conv2D(channels, 5, name=name), layers.MaxPooling2D(), layers.ReLU()]


def alexnet(architecture: Architecture, size: int, channels: int, blank: bool) -> Backbone:
    """Up to fc7 (Krizhevsky 2014)."""
    common = {"activation": "relu", "kernel_initializer": "zeros" if blank else "he_normal"}

    def conv(x: KerasTensor, index: int, filters: int, kernel: int) -> KerasTensor:
        return layers.Conv2D(filters, kernel, padding="same", name=f"features.{index}", **common)(x)

    def stem(x: KerasTensor) -> KerasTensor:
        x = layers.ZeroPadding2D(2)(x)
        return layers.Conv2D(64, 11, strides=4, name="features.0", **common)(x)

    stages = as_stages(
        size,
        [
            lambda x: _max_pool(stem(x)),
            lambda x: _max_pool(conv(x, 3, 192, 5)),
            lambda x: conv(x, 6, 384, 3),
            lambda x: conv(x, 8, 256, 3),
            lambda x: _flatten(_max_pool(conv(x, 10, 256, 3))),
            linear(4096, "classifier.1", **common),
            linear(4096, "classifier.4", **common),
        ],
    )
    return Backbone(normalization(architecture, size), stages, dropout={5: 0.5, 6: 0.5})


def _max_pool(x: KerasTensor) -> KerasTensor:
    return layers.MaxPooling2D(3, strides=2)(x)


def _flatten(x: KerasTensor) -> KerasTensor:
    """Averages down, or repeats up, to the grid that fc6 expects, in PyTorch's channel order."""
    side = x.shape[1]
    if side != _ALEXNET_GRID:
        windows = [
            (i * side // _ALEXNET_GRID, math.ceil((i + 1) * side / _ALEXNET_GRID))
            for i in range(_ALEXNET_GRID)
        ]
        x = ops.stack([ops.mean(x[:, start:end], axis=1) for start, end in windows], axis=1)
        x = ops.stack([ops.mean(x[:, :, start:end], axis=2) for start, end in windows], axis=2)
    return layers.Flatten()(layers.Permute((3, 1, 2))(x))


def resnet(architecture: Architecture, size: int, channels: int, blank: bool) -> Backbone:
    """He et al. 2016."""
    assert isinstance(architecture.shape, ResNetShape)
    depths, branch = (
        architecture.shape.depths,
        _bottleneck if architecture.shape.bottleneck else _basic,
    )
    init = "zeros" if blank else "he_normal"

    def stage(index: int, x: KerasTensor) -> KerasTensor:
        if index == 0:
            x = _stem(x, init)
        for block in range(depths[index]):
            stride = 2 if index > 0 and block == 0 else 1
            x = _block(x, branch(64 * 2**index, stride), f"layer{index + 1}.{block}", init)
        return layers.GlobalAveragePooling2D()(x) if index == 3 else x

    stages = as_stages(size, [partial(stage, index) for index in range(4)])
    return Backbone(normalization(architecture, size), stages)


def _basic(width: int, stride: int) -> Branch:
    return [(width, 3, stride), (width, 3, 1)]


def _bottleneck(width: int, stride: int) -> Branch:
    return [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]


def _stem(x: KerasTensor, init: str) -> KerasTensor:
    x = layers.ReLU()(_norm(_conv(x, 64, 7, 2, "conv1", init), "bn1"))
    # After a ReLU, padding with zeros is as good as padding with minus infinity.
    return layers.MaxPooling2D(3, strides=2)(layers.ZeroPadding2D(1)(x))


def _block(shortcut: KerasTensor, branch: Branch, name: str, init: str) -> KerasTensor:
    x = shortcut
    for number, (filters, kernel, stride) in enumerate(branch, start=1):
        x = _conv(x, filters, kernel, stride, f"{name}.conv{number}", init)
        if number < len(branch):
            x = layers.ReLU()(_norm(x, f"{name}.bn{number}"))
    # Frozen statistics would let a random network's variance double in each block, so the
    # branch starts silent.
    x = _norm(x, f"{name}.bn{len(branch)}", gamma="zeros")
    if x.shape[-1] != shortcut.shape[-1]:
        stride = max(stride for _, _, stride in branch)
        shortcut = _conv(shortcut, x.shape[-1], 1, stride, f"{name}.downsample.0", init)
        shortcut = _norm(shortcut, f"{name}.downsample.1")
    return layers.ReLU()(layers.Add()([x, shortcut]))


def _conv(
    x: KerasTensor, filters: int, kernel: int, stride: int, name: str, init: str
) -> KerasTensor:
    padding = "same"
    # Only here does "same" pad unevenly, where PyTorch pads both sides alike.
    if kernel > 1 and stride == 2 and x.shape[1] % 2 == 0:
        x, padding = layers.ZeroPadding2D(kernel // 2)(x), "valid"
    return layers.Conv2D(
        filters, kernel, stride, padding, use_bias=False, kernel_initializer=init, name=name
    )(x)


def _norm(x: KerasTensor, name: str, gamma: str = "ones") -> KerasTensor:
    norm = layers.BatchNormalization(epsilon=1e-5, gamma_initializer=gamma, name=name)
    return norm(x, training=False)
