"""GroupDRO (Sagawa et al. 2020): shift weight towards the domains that do worst."""

import numpy as np
import tensorflow as tf

from fc_tf.data.stream import Batches
from fc_tf.methods.base import Method, Update, state
from fc_tf.methods.context import Context
from fc_tf.methods.network import read


class GroupDro(Method):
    def build(self) -> None:
        self.groups["log_shares"] = state([np.zeros(len(self.sources))])

    def step(self, batches: Batches, context: Context) -> Update:
        batch = batches["train"]
        theta, phi = self.network.weights()
        weights = {"extractor": theta, "heads": phi}
        (log_shares,) = read(self.groups["log_shares"].variables)
        with tf.GradientTape() as tape:
            tape.watch(weights)
            losses = self.supervised(weights, batch, context)
            with tape.stop_recording():
                by_source = tf.gather(context.mean(losses), tf.argsort(batch.domains))
                log_shares = tf.nn.log_softmax(log_shares + self.settings.dro_step_size * by_source)
            loss = tf.reduce_sum(tf.gather(tf.exp(log_shares), batch.domains) * losses)
        return Update(
            context.gradient(tape, loss, weights),
            values={"log_shares": [log_shares]},
            metrics={"loss/supervised": tf.reduce_mean(losses), "loss/weighted": loss},
        )
