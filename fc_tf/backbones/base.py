"""A feature extractor as a chain of stages, and the parts that stages are made of."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import KerasTensor, layers

from fc_tf.backbones.entry import Architecture


@dataclass(frozen=True)
class Backbone:
    """Float32 functional models of built-in layers, so that Keras loads them without fc_tf."""

    normalize: keras.Model
    """Float pixels in 0-255, [N, size, size, channels], to what the first stage takes."""
    stages: Sequence[keras.Model]
    """Each takes the output of the one before; the last returns features, [N, H]."""
    dropout: Mapping[int, float] = field(default_factory=dict)
    """The rate at which training drops a stage's inputs, by its position in `stages`."""
    has_compute_copies: bool = True
    """Whether training may rebuild its layers. A user's own model trains as it is."""

    def extractor(self) -> keras.Model:
        """Float pixels in 0-255 to features."""
        features = pixels = keras.Input(self.normalize.input_shape[1:], name="pixels")
        for stage in (self.normalize, *self.stages):
            features = stage(features)
        return keras.Model(pixels, features, name="extractor")


@dataclass(frozen=True)
class Predictor:
    normalize: keras.Model
    stages: Sequence[keras.Model]
    classifier: keras.Model | None = None
    """One dense layer and a softmax. Absent where each source has a head of its own."""
    classes: tuple[str, ...] = ()

    def extractor(self) -> keras.Model:
        return Backbone(self.normalize, self.stages).extractor()


class GraphLayer(keras.Layer):
    """Runs what `own.frozen` made. The graph is a weight too, so that saving keeps it."""

    def __init__(self, graph: np.ndarray) -> None:
        super().__init__()
        self._definition = tf.compat.v1.GraphDef.FromString(graph.tobytes())
        self.add_weight(graph.shape, "zeros", "uint8", trainable=False, name="graph").assign(graph)

    def call(self, pixels: tf.Tensor) -> tf.Tensor:
        def imported(inputs: tf.Tensor) -> tf.Tensor:
            return tf.import_graph_def(self._definition, {"pixels": inputs}, ["Identity:0"])[0]

        return tf.function(imported, autograph=False)(pixels)


def in_series(shape: Sequence[int], *steps: keras.Layer, name: str | None = None) -> keras.Model:
    """A functional model that applies `steps` in turn to inputs of one example's `shape`."""
    outputs = inputs = keras.Input(shape)
    for layer in steps:
        outputs = layer(outputs)
    return keras.Model(inputs, outputs, name=name)


def normalization(architecture: Architecture, size: int) -> keras.Model:
    pixels, deviation = keras.Input((size, size, 3)), np.array(architecture.deviation)
    scale, offset = 1 / (255 * deviation), -np.array(architecture.mean) / deviation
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
