"""Domain discriminators, and the gradient reversal that turns them against the features."""

import keras
import tensorflow as tf

from fc_tf.backbones.base import in_series
from fc_tf.data.stream import Batch
from fc_tf.methods.losses import cross_entropy


def discriminator(inputs: int, domains: int) -> keras.Model:
    dense = keras.layers.Dense
    return in_series([inputs], dense(256, "relu"), dense(256, "relu"), dense(domains))


def domain_losses(logits: tf.Tensor, batch: Batch) -> tf.Tensor:
    """[domains, size]: the cross-entropy of naming each example's source."""
    return cross_entropy(logits, tf.broadcast_to(batch.domains[:, None], batch.labels.shape))


def reverse(features: tf.Tensor, weight: float, progress: tf.Tensor) -> tf.Tensor:
    """The same values, with their gradient times `-weight`, ramped up as in Ganin et al. 2016."""
    ramp = tf.cast(2 / (1 + tf.exp(-10 * progress)) - 1, features.dtype)
    fixed = tf.stop_gradient(features)
    return fixed - weight * ramp * (features - fixed)
