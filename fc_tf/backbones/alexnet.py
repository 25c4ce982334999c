"""AlexNet up to fc7 (Krizhevsky 2014), laid out and named as in torchvision."""

import math
from pathlib import Path

from keras import KerasTensor, layers, ops

from fc_tf.backbones.base import Backbone
from fc_tf.backbones.entry import BackboneEntry
from fc_tf.backbones.parts import as_stages, linear, normalization
from fc_tf.backbones.weights import load_weights

_GRID = 6


def alexnet(entry: BackboneEntry, size: int, channels: int, weights: Path | None) -> Backbone:
    common = {"activation": "relu", "kernel_initializer": "zeros" if weights else "he_normal"}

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
    if weights:
        load_weights(entry.name, weights, stages)
    return Backbone(normalization(entry, size), stages, dropout={5: 0.5, 6: 0.5})


def _max_pool(x: KerasTensor) -> KerasTensor:
    return layers.MaxPooling2D(3, strides=2)(x)


def _flatten(x: KerasTensor) -> KerasTensor:
    """Averages down, or repeats up, to the grid that fc6 expects, in PyTorch's channel order."""
    side = x.shape[1]
    if side != _GRID:
        windows = [(i * side // _GRID, math.ceil((i + 1) * side / _GRID)) for i in range(_GRID)]
        x = ops.stack([ops.mean(x[:, start:end], axis=1) for start, end in windows], axis=1)
        x = ops.stack([ops.mean(x[:, :, start:end], axis=2) for start, end in windows], axis=2)
    return layers.Flatten()(layers.Permute((3, 1, 2))(x))
