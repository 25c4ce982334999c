"""Reptile (Nichol et al. 2018) over domains: walk through them by SGD, then move that way.

The walk's mean gradient is (start - end) / (steps * rate), and goes to the run's optimizer.
"""

import tensorflow as tf

from fc_tf.data.stream import Batch, Batches
from fc_tf.methods.base import Method, Update, descend
from fc_tf.methods.context import Context


class Reptile(Method):
    def step(self, batches: Batches, context: Context) -> Update:
        theta, phi = self.network.weights()
        weights = {"extractor": theta, "heads": phi}
        rate = self.settings.reptile_step_ratio * context.learning_rate
        losses, gradients = [], []
        for index in range(len(self.sources)):
            batch = Batch(*(part[index : index + 1] for part in batches["train"]))
            with tf.GradientTape() as tape:
                tape.watch(weights)
                losses.append(tf.reduce_mean(self.supervised(weights, batch, context)))
            gradients.append(context.gradient(tape, losses[-1], weights))
            weights = {name: descend(weights[name], gradients[-1][name], rate) for name in weights}
        mean = tf.nest.map_structure(lambda *each: tf.add_n(each) / len(each), *gradients)
        return Update(mean, metrics={"loss/supervised": tf.reduce_mean(losses)})
