"""Draws from a symmetric beta distribution, by ops that XLA can compile."""

import keras
import numpy as np
import tensorflow as tf
from scipy.special import betaincinv

_QUANTILES = 1024


def beta(concentration: float, uniform: tf.Tensor) -> tf.Tensor:
    """Turns uniform noise into Beta(a, a), through a table of its quantiles."""
    table = betaincinv(concentration, concentration, (np.arange(_QUANTILES) + 0.5) / _QUANTILES)
    positions = tf.cast(uniform * _QUANTILES, tf.int32)
    return tf.gather(tf.constant(table, keras.config.floatx()), positions)
