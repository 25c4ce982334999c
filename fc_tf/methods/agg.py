"""AGG (Li et al. 2019, Eq. 1): plain training on the pooled sources."""

import tensorflow as tf

from fc_tf.data.stream import Batch
from fc_tf.methods.base import Method, Objective, Parameters
from fc_tf.methods.context import Context


class AggOnAllSources(Method):
    def objective(self, weights: Parameters, batch: Batch, context: Context) -> Objective:
        losses = self.supervised(weights, batch, context)
        return tf.reduce_sum(losses), {"loss/supervised": tf.reduce_mean(losses)}


class Agg(AggOnAllSources):
    """It draws exactly the images that Feature-Critic meta-trains on."""

    def build(self) -> None:
        self.draws = {"train": self.split_draws()["train"]}
