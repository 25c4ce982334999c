"""Networks that score a batch of features, whatever the order of its rows."""

from collections.abc import Callable

import keras
import tensorflow as tf

from fc_tf.backbones.base import in_series
from fc_tf.methods.network import Weights

Mean = Callable[[tf.Tensor], tf.Tensor]


class SetCritic:
    """Eq. 6: the mean over the rows of an MLP's score."""

    def __init__(self, inputs: int, hidden: int) -> None:
        dense = keras.layers.Dense
        self.mlp = in_series([inputs], dense(hidden, "relu"), dense(1, "softplus"), name="critic")

    def __call__(self, omega: Weights, features: tf.Tensor, mean: Mean) -> tf.Tensor:
        """Scores each domain of [domains, size, H]; `mean` averages across replicas."""
        rows = tf.reshape(features, [-1, features.shape[-1]])
        scores, _ = self.mlp.stateless_call(omega, [], rows)
        return tf.reduce_mean(tf.reshape(scores, features.shape[:2]), axis=1)


class CovarianceCritic(SetCritic):
    """Eq. 7: an MLP's score of the flattened F'F, here divided by the batch size."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__(inputs * inputs, hidden)

    def __call__(self, omega: Weights, features: tf.Tensor, mean: Mean) -> tf.Tensor:
        domains, size, _ = features.shape
        covariance = mean(tf.matmul(features, features, transpose_a=True) / size)
        return super().__call__(omega, tf.reshape(covariance, [domains, 1, -1]), mean)


CRITICS = {"mlp": SetCritic, "flatten": CovarianceCritic}
