"""What the pretrained backbones have in common."""

from collections.abc import Callable, Iterable
from typing import Any

import keras
import numpy as np
from keras import KerasTensor, layers

from fc_tf.backbones.entry import BackboneEntry


def normalization(entry: BackboneEntry, size: int) -> keras.Model:
    pixels, deviation = keras.Input((size, size, 3)), np.array(entry.deviation)
    scale, offset = 1 / (255 * deviation), -np.array(entry.mean) / deviation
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
