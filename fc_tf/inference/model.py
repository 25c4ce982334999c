"""A model as it is served, whether it came from Keras or from a SavedModel."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from fc_tf.core.errors import UserError
from fc_tf.inference.description import Description
from fc_tf.models.backbones.base import Predictor

Floats = NDArray[np.floating]

FREEZE_FROM = 2000
"""Freezing a model takes seconds, so it is not done for fewer images than this."""
_BATCH_PIXELS = 32 * 112**2
_LUMA = [[0.299], [0.587], [0.114]]


class Part(tf.Module):
    """A function with its weights. It is traced once, and can be saved again after loading."""

    def __init__(
        self,
        function: Callable[[tf.Tensor], tf.Tensor],
        takes: tf.TensorSpec,
        weights: list[tf.Variable],
    ) -> None:
        super().__init__()
        self.weights = weights
        self.apply = tf.function(function, input_signature=[takes], autograph=False)


@dataclass(frozen=True)
class Model:
    description: Description
    extractor: Part
    """From uint8 [N, image_size, image_size, 3] to features."""
    classifier: Part | None = None
    """From features to probabilities."""

    @classmethod
    def from_predictor(cls, predictor: Predictor) -> "Model":
        network = predictor.extractor()
        _, size, _, channels = network.input_shape

        def extract(images: tf.Tensor) -> tf.Tensor:
            pixels = tf.cast(images, tf.float32)
            return network(tf.round(pixels @ _LUMA) if channels == 1 else pixels)

        extractor = Part(extract, tf.TensorSpec([None, size, size, 3], tf.uint8), _weights(network))
        head = predictor.classifier
        if head is None:
            return cls(Description(size), extractor)
        takes = tf.TensorSpec(network.output_shape, tf.float32)
        classifier = Part(lambda features: head(features), takes, _weights(head))
        return cls(Description(size, predictor.classes), extractor, classifier)

    @classmethod
    def load(cls, export: Path) -> "Model":
        description = Description.read(export)
        try:
            saved = tf.saved_model.load(str(export))
        except (OSError, IndexError, ValueError, tf.errors.OpError) as error:
            raise UserError(
                f"{export} is incomplete or damaged; copy or export it again"
            ) from error
        return cls(description, saved.extractor, getattr(saved, "classifier", None))

    @property
    def batch_size(self) -> int:
        return max(1, _BATCH_PIXELS // self.description.image_size**2)

    def extraction(self, images: int) -> Callable[[NDArray[np.generic]], Floats]:
        """A function from a batch to its features, to be used on about that many images."""
        function = self.extractor.apply.get_concrete_function()
        if images >= FREEZE_FROM:
            # With constant weights, TensorFlow folds each batch-norm into its convolution.
            function = convert_variables_to_constants_v2(function)
        return lambda batch: tf.nest.flatten(function(tf.constant(batch)))[0].numpy()

    def probabilities(self, features: Floats) -> Floats:
        assert self.classifier is not None
        return self.classifier.apply(features).numpy()


def _weights(model: keras.Model) -> list[tf.Variable]:
    return [variable.value for variable in model.variables]
