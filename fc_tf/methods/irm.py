"""IRMv1 (Arjovsky et al. 2019): no domain should gain from rescaling the logits."""

import tensorflow as tf

from fc_tf.data.stream import Batch
from fc_tf.methods.context import Context
from fc_tf.methods.invariance import DelayedPenalty


class Irm(DelayedPenalty):
    def schedule(self) -> tuple[float, float]:
        return self.settings.irm_delay, self.settings.irm_weight

    def penalty(
        self, logits: tf.Tensor, losses: tf.Tensor, batch: Batch, context: Context
    ) -> tf.Tensor:
        targets = tf.one_hot(batch.labels, logits.shape[-1], dtype=logits.dtype)
        # The derivative of cross-entropy in a factor on the logits, at 1.
        slopes = context.gather(tf.reduce_sum((tf.nn.softmax(logits) - targets) * logits, axis=-1))
        # Two independent halves give an unbiased estimate of its square.
        even, odd = tf.reduce_mean(slopes[:, ::2], axis=1), tf.reduce_mean(slopes[:, 1::2], axis=1)
        return tf.reduce_mean(even * odd)
