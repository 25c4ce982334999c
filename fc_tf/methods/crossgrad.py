"""CrossGrad (Shankar et al. 2018): two networks each train on images moved to fool the other."""

from collections.abc import Callable

import keras
import tensorflow as tf

from fc_tf.backbones.base import in_series
from fc_tf.data.stream import Batch
from fc_tf.methods.adversary import domain_losses
from fc_tf.methods.base import Group, Method, Objective, Parameters, call
from fc_tf.methods.context import Context


class CrossGrad(Method):
    earliest_stage = 0

    def build(self) -> None:
        size, layers = self.config.image_size, keras.layers
        self.domain_network = in_series(
            (size, size, self.config.channels),
            layers.Conv2D(16, 5, strides=2, activation="relu"),
            layers.Conv2D(32, 3, strides=2, activation="relu"),
            layers.AveragePooling2D(max(1, size // 28)),
            layers.Flatten(),
            layers.Dense(len(self.sources)),
        )
        self.groups["domain_network"] = Group(self.domain_network.variables)

    def objective(self, weights: Parameters, batch: Batch, context: Context) -> Objective:
        def label_loss(images: tf.Tensor) -> tf.Tensor:
            return tf.reduce_mean(self.supervised(weights, batch._replace(inputs=images), context))

        def domain_loss(images: tf.Tensor) -> tf.Tensor:
            logits = call(self.domain_network, weights["domain_network"], images)
            return tf.reduce_mean(domain_losses(logits, batch))

        label, against_label = self.perturb(label_loss, batch.inputs, context)
        domain, against_domain = self.perturb(domain_loss, batch.inputs, context)
        share = self.settings.crossgrad_share
        perturbed = label_loss(against_domain) + domain_loss(against_label)
        loss = (1 - share) * (label + domain) + share * perturbed
        return loss, {"loss/supervised": label, "loss/domain": domain}

    def perturb(
        self, loss_of: Callable[[tf.Tensor], tf.Tensor], images: tf.Tensor, context: Context
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The loss, and the images after one clipped step up its gradient."""
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(images)
            loss = loss_of(images)
        slope = context.local_gradient(tape, loss, images) / context.replicas
        moved = images + self.settings.crossgrad_step * tf.clip_by_value(slope, -0.1, 0.1)
        return loss, tf.stop_gradient(moved)
