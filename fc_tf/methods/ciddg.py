"""CIDDG (Li et al. 2018): features that hide the source within each class, and across classes."""

import keras
import numpy as np
import tensorflow as tf

from fc_tf.backbones.base import in_series
from fc_tf.data.stream import Batch
from fc_tf.methods.adversary import discriminator, domain_losses, reverse
from fc_tf.methods.base import Group, Method, Objective, Parameters, call
from fc_tf.methods.context import Context


class Ciddg(Method):
    def build(self) -> None:
        width, classes, domains = self.network.width, self.network.classes, len(self.sources)
        self.overall = discriminator(width, domains)
        self.per_class = in_series(
            [width],
            keras.layers.EinsumDense("nh,chk->nck", (classes, 64), "relu", bias_axes="ck"),
            keras.layers.EinsumDense("nck,ckd->ncd", (classes, domains), bias_axes="cd"),
        )
        self.groups["overall"] = Group(self.overall.variables)
        self.groups["per_class"] = Group(self.per_class.variables)
        counts = np.array([np.bincount(s.train.labels, minlength=classes) for s in self.sources])
        self.inverse_priors = counts.sum(axis=1, keepdims=True) / np.maximum(counts, 1)

    def objective(self, weights: Parameters, batch: Batch, context: Context) -> Objective:
        features = self.features(weights["extractor"], batch.inputs, context)
        supervised = tf.reduce_mean(self.network.losses(weights["heads"], features, batch))
        opposed = reverse(features, self.settings.ciddg_weight, context.step / self.config.steps)
        is_class = tf.one_hot(batch.labels, self.network.classes, dtype=features.dtype)

        # Each class's discriminator is scored on that class's examples alone.
        every_logit = call(self.per_class, weights["per_class"], opposed)
        losses = domain_losses(tf.reduce_sum(every_logit * is_class[..., None], axis=2), batch)
        shares = context.mean(tf.reduce_mean(is_class, axis=[0, 1]))
        conditional = tf.reduce_mean(losses / tf.gather(shares, batch.labels))

        # Weighting by 1 / P(class | domain) keeps unequal class priors from giving the source away.
        priors = tf.gather(tf.constant(self.inverse_priors, features.dtype), batch.domains)
        importance = tf.reduce_sum(is_class * priors[:, None], axis=-1)
        losses = domain_losses(call(self.overall, weights["overall"], opposed), batch)
        overall = tf.reduce_mean(importance * losses) / context.mean(tf.reduce_mean(importance))

        metrics = {"loss/supervised": supervised, "loss/domain": overall + conditional}
        return supervised + overall + conditional, metrics
