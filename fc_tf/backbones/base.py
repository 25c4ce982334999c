"""A feature extractor as a chain of stages, and a trained model ready to evaluate or export."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import keras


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


@dataclass(frozen=True)
class Predictor:
    normalize: keras.Model
    stages: Sequence[keras.Model]
    classifier: keras.Model | None = None
    """Features to probabilities. Absent where each source has a head of its own."""
    classes: tuple[str, ...] = ()

    def extractor(self) -> keras.Model:
        """Float pixels in 0-255 to features."""
        pixels = keras.Input(self.normalize.input_shape[1:], name="pixels")
        features = self.normalize(pixels)
        for stage in self.stages:
            features = stage(features)
        return keras.Model(pixels, features, name="extractor")


def in_series(shape: Sequence[int], *layers: keras.Layer, name: str | None = None) -> keras.Model:
    """A functional model that applies `layers` in turn to inputs of one example's `shape`."""
    outputs = inputs = keras.Input(shape)
    for layer in layers:
        outputs = layer(outputs)
    return keras.Model(inputs, outputs, name=name)
