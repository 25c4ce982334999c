"""`Preprocess` as TensorFlow operations, for exports that take encoded images."""

import tensorflow as tf

from fc_tf.data.preprocess import Preprocess
from fc_tf.data.resize import resize


def prepare(image_bytes: tf.Tensor, preprocess: Preprocess) -> tf.Tensor:
    """JPEG or PNG files, [N], to uint8 [N, size, size, 3]."""
    size = preprocess.size
    square = tf.TensorSpec([size, size, 3], tf.uint8)
    return tf.map_fn(
        lambda one: resize(_decode(one), size), image_bytes, fn_output_signature=square
    )


def _decode(image_bytes: tf.Tensor) -> tf.Tensor:
    """Gives the pixels that `fc_tf.data.images.decode` gives: transparency lies on white."""

    def jpeg() -> tf.Tensor:
        return tf.io.decode_jpeg(image_bytes, channels=3, dct_method="INTEGER_ACCURATE")

    def png() -> tf.Tensor:
        rgba = tf.cast(tf.io.decode_png(image_bytes, channels=4), tf.float32)
        opacity = rgba[..., 3:] / 255
        return tf.cast(tf.round(rgba[..., :3] * opacity + 255 * (1 - opacity)), tf.uint8)

    return tf.cond(tf.io.is_jpeg(image_bytes), jpeg, png)
