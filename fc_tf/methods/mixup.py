"""Mixup between domains (Zhang et al. 2018; Yan et al. 2020): train on blends of two domains."""

import tensorflow as tf

from fc_tf.data.stream import Batch
from fc_tf.methods.base import Method, Objective, Parameters
from fc_tf.methods.context import Context, beta


class Mixup(Method):
    earliest_stage = 0

    def objective(self, weights: Parameters, batch: Batch, context: Context) -> Objective:
        # The domains come in random order, so each one's successor is a random partner.
        partner = Batch(*(tf.concat([part[1:], part[:1]], axis=0) for part in batch))
        uniform = tf.random.stateless_uniform(batch.domains.shape, context.seed("mixup"))
        share = beta(self.settings.mixup_alpha, uniform)
        per_pixel = tf.reshape(share, [-1, 1, 1, 1, 1])
        mixed = per_pixel * batch.inputs + (1 - per_pixel) * partner.inputs
        features = self.features(weights["extractor"], mixed, context)
        own, other = (self.network.losses(weights["heads"], features, b) for b in (batch, partner))
        loss = tf.reduce_mean(share * own + (1 - share) * other)
        return loss, {"loss/supervised": loss}
