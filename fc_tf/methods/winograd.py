"""3x3 convolution of a small map by the Toom-Cook (Winograd) method, with the map as one tile.

A 3x3 map takes 25 products a channel pair in place of 81, and a 5x5 map 49 in place of 225. It is
all matrix products, so derivatives of every order gain as much.
"""

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

# With more points than these and infinity, float32 rounding would pass 1e-5.
_POINTS = (0, 1, -1, 2, -0.5, 0.5)
_MIN_CHANNELS = 128


class SmallMapConv2D(keras.layers.Conv2D):
    @staticmethod
    def suits(layer: keras.Layer) -> bool:
        return (
            type(layer) is keras.layers.Conv2D
            and (layer.kernel_size, layer.strides, layer.padding) == ((3, 3), (1, 1), "same")
            and 1 < layer.input.shape[1] < len(_POINTS)
            and layer.input.shape[-1] >= _MIN_CHANNELS
        )

    def convolution_op(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        side, channels = inputs.shape[1], inputs.shape[-1]
        of_map, of_kernel, back = (tf.constant(m, inputs.dtype) for m in _transforms(side))
        points = (side + 2) ** 2
        maps = of_map @ tf.reshape(tf.transpose(inputs, [1, 2, 0, 3]), [side * side, -1])
        kernels = of_kernel @ tf.reshape(kernel, [9, -1])
        products = tf.matmul(
            tf.reshape(maps, [points, -1, channels]),
            tf.reshape(kernels, [points, channels, self.filters]),
        )
        outputs = back @ tf.reshape(products, [points, -1])
        return tf.transpose(tf.reshape(outputs, [side, side, -1, self.filters]), [2, 0, 1, 3])


def _transforms(side: int) -> list[NDArray[np.float64]]:
    """Convolution multiplies polynomials: evaluate both at some points, multiply, interpolate."""

    def evaluation(terms: int) -> NDArray[np.float64]:
        finite = np.vander(_POINTS[: side + 1], terms, increasing=True)
        return np.vstack([finite, np.eye(terms)[-1]])

    interpolation = np.linalg.inv(evaluation(side + 2))[1:-1]
    return [np.kron(m, m) for m in (evaluation(side), evaluation(3)[:, ::-1], interpolation)]
