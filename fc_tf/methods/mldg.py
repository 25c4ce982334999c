"""MLDG (Li et al. 2018): a step on some domains should also lower the loss on the others."""

import tensorflow as tf

from fc_tf.data.stream import Batch, Batches
from fc_tf.methods.base import Method, Update, add, descend, scaled
from fc_tf.methods.context import Context
from fc_tf.methods.network import Weights


class Mldg(Method):
    def build(self) -> None:
        self.draws = self.split_draws()

    def step(self, batches: Batches, context: Context) -> Update:
        theta, phi = self.network.weights()
        weights, cut = [*theta, *phi], len(theta)
        alpha = self.settings.mldg_step_ratio * context.learning_rate

        def loss(values: Weights, batch: Batch) -> tf.Tensor:
            named = {"extractor": values[:cut], "heads": values[cut:]}
            return tf.reduce_mean(self.supervised(named, batch, context))

        with tf.GradientTape() as outer:
            outer.watch(weights)
            with tf.GradientTape() as inner:
                inner.watch(weights)
                train_loss = loss(weights, batches["train"])
            train_grad = context.gradient(inner, train_loss, weights)
        adapted = descend(weights, train_grad, alpha)
        with tf.GradientTape() as meta:
            meta.watch(adapted)
            test_loss = loss(adapted, batches["test"])
        direction = context.gradient(meta, test_loss, adapted)
        # Back through the virtual step: (I - alpha * Hessian) direction.
        test_grad = descend(direction, context.chain(outer, train_grad, direction, weights), alpha)
        total = add(train_grad, scaled(test_grad, self.settings.mldg_weight))
        return Update(
            {"extractor": total[:cut], "heads": total[cut:]},
            metrics={"loss/supervised": train_loss, "loss/meta": test_loss},
        )
