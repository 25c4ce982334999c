"""A model as it is served, whether it came from Keras or from a SavedModel."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import keras
import tensorflow as tf

from fc_tf.errors import UserError
from fc_tf.models.backbone import Predictor
from fc_tf.serving.description import Description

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


def _weights(model: keras.Model) -> list[tf.Variable]:
    return [variable.value for variable in model.variables]
