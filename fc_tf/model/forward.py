"""A network as a traced function, and the one loop that runs it a batch at a time."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from fc_tf.model.feature_cache import Floats

FREEZE_FROM = 1000
"""Freezing takes seconds, so it waits until a network has run on this many rows."""
_MAX_FROZEN_WEIGHTS = 30_000_000
"""Freezing copies the weights several times over, and gains little on the large transformers."""
_BATCH_VALUES = 32 * 112 * 112 * 3
_MAX_ROWS = 256


class Traced(tf.Module):
    """A function with its weights. It is traced once, and can be saved again after loading."""

    def __init__(
        self,
        function: Callable[[tf.Tensor], tf.Tensor],
        takes: tf.TensorSpec,
        weights: Sequence[tf.Variable],
    ) -> None:
        super().__init__()
        self.weights = list(weights)
        self.apply = tf.function(function, input_signature=[takes], autograph=False)


def variables_of(*models: keras.Model) -> list[tf.Variable]:
    return [variable.value for model in models for variable in model.variables]


def in_turn(models: Sequence[keras.Model], inputs: tf.Tensor) -> tf.Tensor:
    outputs = keras.ops.cast(inputs, "float32")
    for model in models:
        outputs = model(outputs, training=False)
    return outputs


class Forward:
    """With `is_final`, the weights are not to change any more, and may become constants."""

    def __init__(self, traced: Traced, is_final: bool = False) -> None:
        self._traced = traced  # A function does not keep its variables alive.
        self._function = traced.apply.get_concrete_function()
        self._takes = self._function.inputs[0]
        self.batch = int(np.clip(_BATCH_VALUES // math.prod(self._takes.shape[1:]), 1, _MAX_ROWS))
        weights = sum(math.prod(weight.shape) for weight in traced.weights)
        self._until_frozen = FREEZE_FROM if is_final and weights < _MAX_FROZEN_WEIGHTS else math.inf

    @classmethod
    def of(cls, models: Sequence[keras.Model], shape: Sequence[int] | None = None) -> "Forward":
        """Runs Keras models in turn, in float32. `shape` is one input's, if there may be none."""
        takes = tf.TensorSpec([None, *(shape or models[0].input_shape[1:])])
        return cls(Traced(lambda inputs: in_turn(models, inputs), takes, variables_of(*models)))

    def __call__(self, inputs: NDArray[Any], rows: NDArray[np.integer] | None = None) -> Floats:
        """The outputs for all of `inputs`, or for these rows. It may be mapped from disk."""
        rows = np.arange(len(inputs)) if rows is None else rows
        self._until_frozen -= len(rows)
        if self._until_frozen <= 0:
            # With constant weights, TensorFlow folds each batch-norm into its convolution.
            self._function = convert_variables_to_constants_v2(self._function)
            self._until_frozen = math.inf
        outputs = []
        for start in range(0, len(rows), self.batch):
            batch = np.asarray(inputs[rows[start : start + self.batch]])
            batch = tf.constant(batch.astype(self._takes.dtype.as_numpy_dtype, copy=False))
            outputs.append(tf.nest.flatten(self._function(batch))[0].numpy())
        return np.concatenate(outputs)
