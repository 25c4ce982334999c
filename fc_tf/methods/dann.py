"""DANN (Ganin et al. 2016): features from which a discriminator cannot tell the source."""

import keras
import tensorflow as tf

from fc_tf.backbones.base import in_series
from fc_tf.data.stream import Batch
from fc_tf.methods.base import Group, Method, Objective, Parameters, call
from fc_tf.methods.context import Context
from fc_tf.methods.losses import cross_entropy


class Dann(Method):
    def build(self) -> None:
        self.discriminator = discriminator(self.network.width, len(self.sources))
        self.groups["discriminator"] = Group(self.discriminator.variables)

    def objective(self, weights: Parameters, batch: Batch, context: Context) -> Objective:
        features = self.features(weights["extractor"], batch.inputs, context)
        supervised = tf.reduce_mean(self.network.losses(weights["heads"], features, batch))
        opposed = reverse(features, self.settings.dann_weight, context.step / self.config.steps)
        logits = call(self.discriminator, weights["discriminator"], opposed)
        domain = tf.reduce_mean(domain_losses(logits, batch))
        return supervised + domain, {"loss/supervised": supervised, "loss/domain": domain}


def discriminator(inputs: int, domains: int) -> keras.Model:
    dense = keras.layers.Dense
    return in_series([inputs], dense(256, "relu"), dense(256, "relu"), dense(domains))


def domain_losses(logits: tf.Tensor, batch: Batch) -> tf.Tensor:
    """[domains, size]: the cross-entropy of naming each example's source."""
    return cross_entropy(logits, tf.broadcast_to(batch.domains[:, None], batch.labels.shape))


def reverse(features: tf.Tensor, weight: float, progress: tf.Tensor) -> tf.Tensor:
    """The same values, with their gradient times `-weight`, ramped up as in Ganin et al. 2016."""
    ramp = tf.cast(2 / (1 + tf.exp(-10 * progress)) - 1, features.dtype)
    fixed = tf.stop_gradient(features)
    return fixed - weight * ramp * (features - fixed)
