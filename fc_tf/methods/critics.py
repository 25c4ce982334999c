"""Networks that score a batch of features, without labels and whatever the order of its rows."""

import math
from collections.abc import Callable

import keras
import tensorflow as tf

from fc_tf.backbones.base import in_series
from fc_tf.methods.network import Weights

Mean = Callable[[tf.Tensor], tf.Tensor]

_FIRST_GAIN = 4.0
_GAIN_RANGE = 4.0


class SetCritic:
    """Eq. 6: the mean over the rows of an MLP's score."""

    is_scale_free = False
    """Whether it takes features in units of the logits, and is judged on standardised logits."""

    def __init__(self, inputs: int, hidden: int) -> None:
        dense = keras.layers.Dense
        self.mlp = in_series([inputs], dense(hidden, "relu"), dense(1, "softplus"), name="critic")

    def __call__(self, omega: Weights, features: tf.Tensor, mean: Mean) -> tf.Tensor:
        """Scores each domain of [domains, size, H]; `mean` averages across replicas."""
        rows = tf.reshape(features, [-1, features.shape[-1]])
        return tf.reduce_mean(tf.reshape(self.scores(omega, rows), features.shape[:2]), axis=1)

    def scores(self, omega: Weights, rows: tf.Tensor) -> tf.Tensor:
        return self.mlp.stateless_call(omega, [], rows)[0]


class CovarianceCritic(SetCritic):
    """Eq. 7: an MLP's score of the flattened F'F, here divided by the batch size."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__(inputs * inputs, hidden)

    def __call__(self, omega: Weights, features: tf.Tensor, mean: Mean) -> tf.Tensor:
        domains, size, _ = features.shape
        covariance = mean(tf.matmul(features, features, transpose_a=True) / size)
        return super().__call__(omega, tf.reshape(covariance, [domains, 1, -1]), mean)


class NormCritic(SetCritic):
    """A row's score is the mean of its squares, each times a gain that an MLP gives it.

    The paper's critics end in a softplus, and the extractor moves its features to where that is
    flat. These gains are bounded, so the score has no flat region, whatever the MLP learns.
    """

    is_scale_free = True

    def __init__(self, inputs: int, hidden: int) -> None:
        dense = keras.layers.Dense
        exponents = dense(inputs, "tanh", kernel_initializer="zeros")
        self.mlp = in_series([inputs], dense(hidden, "relu"), exponents, name="critic")

    def scores(self, omega: Weights, rows: tf.Tensor) -> tf.Tensor:
        gains = _FIRST_GAIN * tf.exp(math.log(_GAIN_RANGE) * super().scores(omega, rows))
        return tf.reduce_mean(gains * tf.square(rows), axis=1)


CRITICS = {"norm": NormCritic, "mlp": SetCritic, "flatten": CovarianceCritic}
