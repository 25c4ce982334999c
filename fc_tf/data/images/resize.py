"""Resizing inside a graph, as exports do it. `squash` gives the same pixels outside one."""

import tensorflow as tf


def resize(images: tf.Tensor, size: int) -> tf.Tensor:
    """Squashes uint8 images, one or a batch, to a square of uint8."""
    resized = tf.image.resize(images, (size, size), antialias=True)
    return tf.saturate_cast(tf.round(resized), tf.uint8)
