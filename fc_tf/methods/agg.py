"""AGG (Li et al. 2019, Eq. 1): plain training on the pooled sources."""

import tensorflow as tf

from fc_tf.data.stream import Batch, Draw
from fc_tf.methods.base import Method, Objective, Parameters
from fc_tf.methods.context import Context


class Agg(Method):
    def build(self) -> None:
        domains = self.config.meta_train_domains or max(1, len(self.sources) - 1)
        self.draws = {"train": Draw(domains, self.config.batch_size)}

    def objective(self, weights: Parameters, batch: Batch, context: Context) -> Objective:
        losses = self.supervised(weights, batch, context)
        return tf.reduce_sum(losses), {"loss/supervised": tf.reduce_mean(losses)}
