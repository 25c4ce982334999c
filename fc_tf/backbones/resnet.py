"""ResNets (He et al. 2016), laid out and named as in timm and torchvision."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from keras import KerasTensor, layers

from fc_tf.backbones.base import Backbone
from fc_tf.backbones.entry import BackboneEntry, ResNetShape
from fc_tf.backbones.parts import as_stages, normalization
from fc_tf.backbones.weights import load_weights

Branch = Sequence[tuple[int, int, int]]
"""The filters, kernel size and stride of each convolution in a block."""


def _basic(width: int, stride: int) -> Branch:
    return [(width, 3, stride), (width, 3, 1)]


def _bottleneck(width: int, stride: int) -> Branch:
    return [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]


def resnet(entry: BackboneEntry, size: int, channels: int, weights: Path | None) -> Backbone:
    assert isinstance(entry.shape, ResNetShape)
    depths, branch = entry.shape.depths, _bottleneck if entry.shape.bottleneck else _basic
    init = "zeros" if weights else "he_normal"

    def stage(index: int, x: KerasTensor) -> KerasTensor:
        if index == 0:
            x = _stem(x, init)
        for block in range(depths[index]):
            stride = 2 if index > 0 and block == 0 else 1
            x = _block(x, branch(64 * 2**index, stride), f"layer{index + 1}.{block}", init)
        return layers.GlobalAveragePooling2D()(x) if index == 3 else x

    stages = as_stages(size, [partial(stage, index) for index in range(4)])
    if weights:
        load_weights(entry.name, weights, stages)
    return Backbone(normalization(entry, size), stages)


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
