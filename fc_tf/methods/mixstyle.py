"""MixStyle (Zhou et al. 2021): blend each image's channel statistics with another's."""

import keras
import tensorflow as tf

from fc_tf.data.stream import Batch
from fc_tf.methods.base import Method, Objective, Parameters
from fc_tf.methods.context import Context, beta

_AFTER_STAGES = (1, 2)


class MixStyle(Method):
    earliest_stage = 1

    def objective(self, weights: Parameters, batch: Batch, context: Context) -> Objective:
        def hook(stage: int, maps: tf.Tensor) -> tf.Tensor:
            return self.mix(maps, context, f"stage{stage}") if stage in _AFTER_STAGES else maps

        features = self.features(weights["extractor"], batch.inputs, context, hook)
        loss = tf.reduce_mean(self.network.losses(weights["heads"], features, batch))
        return loss, {"loss/supervised": loss}

    def mix(self, maps: tf.Tensor, context: Context, place: str) -> tf.Tensor:
        maps = tf.cast(maps, keras.config.floatx())
        positions = list(range(2, maps.shape.rank - 1))
        mean, variance = tf.nn.moments(tf.stop_gradient(maps), positions, keepdims=True)
        own = tf.stack([mean, tf.sqrt(variance + 1e-6)], axis=2)

        whole = context.gather(own)
        flat = tf.reshape(whole, [-1, *own.shape[2:]])
        keys = tf.random.stateless_uniform(flat.shape[:1], context.seed(f"{place}/partner"))
        partner = context.shard(tf.reshape(tf.gather(flat, tf.argsort(keys)), whole.shape))

        per_image = [*own.shape[:2], *(1 for _ in own.shape[2:])]
        share = beta(self.settings.mixstyle_alpha, context.noise(f"{place}/share", per_image))
        chance = tf.random.stateless_uniform([], context.seed(f"{place}/apply"))
        share = tf.where(chance < self.settings.mixstyle_probability, share, tf.ones_like(share))
        new_mean, new_deviation = tf.unstack(share * own + (1 - share) * partner, axis=2)
        return (maps - mean) * (new_deviation / own[:, :, 1]) + new_mean
