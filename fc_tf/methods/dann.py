"""DANN (Ganin et al. 2016): features from which a discriminator cannot tell the source."""

import tensorflow as tf

from fc_tf.data.stream import Batch
from fc_tf.methods.adversary import discriminator, domain_losses, reverse
from fc_tf.methods.base import Group, Method, Objective, Parameters, call
from fc_tf.methods.context import Context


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
