"""From any image file to upright 8-bit pixels of a model's size."""

from fc_tf.data.images.decoder import decode

__all__ = ["decode"]
