"""AGG, with each image's features pushed away from those of its nearest neighbours in the batch.

A classification loss collapses whatever does not separate the source classes, which new classes may
need. The penalty is a soft form of the KoLeo term that DINOv2 was trained with (Oquab et al. 2023).
"""

import tensorflow as tf

from fc_tf.data.stream import Batch
from fc_tf.methods.agg import Agg
from fc_tf.methods.base import Objective, Parameters
from fc_tf.methods.context import Context

_TEMPERATURE = 0.1
_NEVER = -1e4


class Spread(Agg):
    def objective(self, weights: Parameters, batch: Batch, context: Context) -> Objective:
        features = self.features(weights["extractor"], batch.inputs, context)
        losses = self.network.losses(weights["heads"], features, batch)
        penalty = _crowding(tf.reshape(context.gather(features), [-1, self.network.width]))
        loss = tf.reduce_sum(losses + self.settings.spread_weight * penalty)
        return loss, {"loss/supervised": tf.reduce_mean(losses), "loss/penalty": penalty}


def _crowding(features: tf.Tensor) -> tf.Tensor:
    """The mean over the rows of a soft maximum of their cosines with the other rows."""
    directions = tf.math.l2_normalize(features, axis=1)
    cosines = tf.matmul(directions, directions, transpose_b=True)
    itself = tf.eye(features.shape[0], dtype=features.dtype)
    return tf.reduce_mean(tf.reduce_logsumexp(cosines / _TEMPERATURE + _NEVER * itself, axis=1))
