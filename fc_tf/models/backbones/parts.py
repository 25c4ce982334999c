"""What the pretrained backbones have in common."""

from collections.abc import Callable, Iterable
from typing import Any

import keras
import numpy as np
from keras import KerasTensor, layers

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406])
_IMAGENET_STD = np.array([0.229, 0.224, 0.225])


def imagenet_normalize(size: int) -> keras.Model:
    pixels = keras.Input((size, size, 3))
    scale, offset = 1 / (255 * _IMAGENET_STD), -_IMAGENET_MEAN / _IMAGENET_STD
    normalized = layers.Rescaling(scale.tolist(), offset.tolist())(pixels)
    return keras.Model(pixels, normalized, name="normalize")


def linear(units: int, name: str, bias_axes: str | None = "c", **options: Any) -> keras.Layer:
    """A dense layer with PyTorch's kernel layout, [out, in], which oneDNN multiplies faster."""
    return layers.EinsumDense("ab,cb->ac", units, bias_axes=bias_axes, name=name, **options)


def as_stages(
    size: int, bodies: Iterable[Callable[[KerasTensor], KerasTensor]]
) -> list[keras.Model]:
    """Makes each function a model that takes the output of the one before."""
    stages, shape = [], (size, size, 3)
    for number, body in enumerate(bodies, start=1):
        inputs = keras.Input(shape)
        stages.append(keras.Model(inputs, body(inputs), name=f"stage{number}"))
        shape = stages[-1].output_shape[1:]
    return stages
