"""What IRM and VREx share: a penalty that is mild at first, then takes its full weight."""

from dataclasses import replace

import tensorflow as tf

from fc_tf.data.stream import Batch
from fc_tf.methods.base import Method, Objective, Parameters, Phase
from fc_tf.methods.context import Context


class DelayedPenalty(Method):
    def schedule(self) -> tuple[float, float]:
        """The share of the steps with a weight of 1, and the weight after them."""
        raise NotImplementedError

    def penalty(
        self, logits: tf.Tensor, losses: tf.Tensor, batch: Batch, context: Context
    ) -> tf.Tensor:
        raise NotImplementedError

    def build(self) -> None:
        delay, self.full_weight = self.schedule()
        self.switch = round(delay * self.config.steps)

    def objective(self, weights: Parameters, batch: Batch, context: Context) -> Objective:
        features = self.features(weights["extractor"], batch.inputs, context)
        losses = self.network.losses(weights["heads"], features, batch)
        logits = self.network.logits(weights["heads"], features, batch.domains)
        supervised, penalty = tf.reduce_mean(losses), self.penalty(logits, losses, batch, context)
        weighted = tf.where(context.step < self.switch, penalty, self.full_weight * penalty)
        return supervised + weighted, {"loss/supervised": supervised, "loss/penalty": penalty}

    def phases(self) -> list[Phase]:
        # Adam's moments would be of the wrong size after the jump in the weight.
        (whole,) = super().phases()
        rest = replace(whole, length=whole.length - self.switch, resets=("extractor", "heads"))
        return [replace(whole, length=self.switch), rest]
