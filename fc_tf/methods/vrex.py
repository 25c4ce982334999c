"""VREx (Krueger et al. 2021): penalise the variance of the domains' losses."""

import tensorflow as tf

from fc_tf.data.stream import Batch
from fc_tf.methods.context import Context
from fc_tf.methods.invariance import DelayedPenalty


class Vrex(DelayedPenalty):
    def schedule(self) -> tuple[float, float]:
        return self.settings.vrex_delay, self.settings.vrex_weight

    def penalty(
        self, logits: tf.Tensor, losses: tf.Tensor, batch: Batch, context: Context
    ) -> tf.Tensor:
        return tf.math.reduce_variance(context.mean(losses))
