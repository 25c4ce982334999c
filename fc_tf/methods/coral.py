"""CORAL (Sun and Saenko 2016), as in DomainBed: match the features' means and covariances."""

import tensorflow as tf

from fc_tf.data.stream import Batch
from fc_tf.methods.base import Method, Objective, Parameters
from fc_tf.methods.context import Context


class Coral(Method):
    def objective(self, weights: Parameters, batch: Batch, context: Context) -> Objective:
        features = self.features(weights["extractor"], batch.inputs, context)
        supervised = tf.reduce_mean(self.network.losses(weights["heads"], features, batch))
        whole = context.gather(features)
        means = tf.reduce_mean(whole, axis=1, keepdims=True)
        centred = whole - means
        covariances = tf.matmul(centred, centred, transpose_a=True) / (whole.shape[1] - 1)
        penalty = _pairwise_distance(means) + _pairwise_distance(covariances)
        loss = supervised + self.settings.coral_weight * penalty
        return loss, {"loss/supervised": supervised, "loss/penalty": penalty}


def _pairwise_distance(values: tf.Tensor) -> tf.Tensor:
    """The mean squared difference over pairs of domains, which is twice their sample variance."""
    count = values.shape[0]
    return 2 * count / (count - 1) * tf.reduce_mean(tf.math.reduce_variance(values, axis=0))
