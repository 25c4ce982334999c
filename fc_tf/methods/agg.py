"""AGG (Li et al. 2019, Eq. 1): plain training on the pooled sources."""

import tensorflow as tf

from fc_tf.data.stream import Batches, Draw
from fc_tf.methods.base import Method, Update
from fc_tf.methods.context import Context


class Agg(Method):
    def build(self) -> None:
        domains = self.config.meta_train_domains or self.sources
        self.draws = {"train": Draw(domains, self.config.batch_size)}

    def step(self, batches: Batches, context: Context) -> Update:
        batch = batches["train"]
        theta, phi = self.network.weights()
        with tf.GradientTape() as tape:
            tape.watch([theta, phi])
            features = self.network.features(theta, batch.inputs, context.noise)
            losses = self.network.losses(phi, features, batch)
            supervised = tf.reduce_sum(losses)
        return Update(
            context.gradient(tape, supervised, {"extractor": theta, "heads": phi}),
            metrics={"loss/supervised": tf.reduce_mean(losses)},
        )
