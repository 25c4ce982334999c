"""A stage as training computes it: in any precision, with layers fit to be differentiated twice.

The copy is only ever called with the original's weights, so the original stays a plain float32
Keras model, which is what gets evaluated and saved.
"""

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

WithGradient = tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]
# With more points than these and infinity, float32 rounding would pass 1e-5.
_POINTS = (0, 1, -1, 2, -0.5, 0.5)
_MIN_CHANNELS = 128


def compute_copy(stage: keras.Model, policy: str, gpu: bool) -> keras.Model:
    def clone(layer: keras.Operation) -> keras.Operation:
        if not isinstance(layer, keras.Layer):
            return layer
        config = {**layer.get_config(), "dtype": policy}
        if isinstance(layer, keras.layers.GlobalAveragePooling2D) and policy != "float64":
            # The second derivative of a float16 mean makes XLA take the weights for constants, and
            # compile again at every step.
            config["dtype"] = "float32"
        blank = {key: "zeros" for key in config if key.endswith("_initializer")}
        return _best_kind(layer, policy, gpu).from_config(config | blank)

    dtype = keras.DTypePolicy(policy).compute_dtype
    inputs = keras.Input(stage.input_shape[1:], dtype=dtype)
    return keras.models.clone_model(stage, input_tensors=inputs, clone_function=clone)


def _best_kind(layer: keras.Layer, policy: str, gpu: bool) -> type[keras.Layer]:
    is_pooling = type(layer) is keras.layers.MaxPooling2D
    if gpu:
        return _SlicedMaxPooling if is_pooling else type(layer)
    if policy == "float32" and is_pooling and layer.pool_size == layer.strides:
        return _TiledMaxPooling
    if policy == "float32" and SmallMapConv2D.suits(layer):
        return SmallMapConv2D
    is_biased = type(layer) is keras.layers.Conv2D and layer.use_bias
    return _PlainBiasConv2D if is_biased and layer.data_format == "channels_last" else type(layer)


class _SlicedMaxPooling(keras.layers.MaxPooling2D):
    """XLA gets the second derivative of its own max-pooling wrong, silently."""

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        size, stride = self.pool_size[0], self.strides[0]
        reach = inputs.shape[1] - size + 1
        windows = tf.stack(
            [
                inputs[:, row : row + reach : stride, column : column + reach : stride]
                for row in range(size)
                for column in range(size)
            ]
        )
        largest = tf.one_hot(tf.argmax(windows, axis=0), size * size, axis=0, dtype=inputs.dtype)
        return tf.reduce_sum(windows * largest, axis=0)


class _TiledMaxPooling(keras.layers.MaxPooling2D):
    """Where windows do not overlap, vectorised ops can replace a slow second derivative."""

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        size = self.pool_size[0]
        window = {"ksize": [1, size, size, 1], "strides": [1, size, size, 1], "padding": "VALID"}

        @tf.custom_gradient
        def pool(maps: tf.Tensor) -> WithGradient:
            pooled = tf.raw_ops.MaxPool(input=maps, **window)

            def scatter(values: tf.Tensor) -> tf.Tensor:
                return tf.raw_ops.MaxPoolGrad(
                    orig_input=maps, orig_output=pooled, grad=values, **window
                )

            def pick(values: tf.Tensor) -> tf.Tensor:
                largest = scatter(tf.fill(tf.shape(pooled), float(size * size)))
                return tf.raw_ops.AvgPool(value=values * largest, **window)

            return pooled, tf.custom_gradient(lambda values: (scatter(values), pick))

        return pool(inputs)


class _PlainBiasConv2D(keras.layers.Conv2D):
    """oneDNN merges a `BiasAdd`'s gradient with any kernel gradient that has the same input.

    A second-order step has two of those, and one depends on the bias's gradient. Now and then it
    picks that one, and the step fails with "nodes in a cycle".
    """

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return self.activation(self.convolution_op(inputs, self.kernel) + self.bias)


class SmallMapConv2D(keras.layers.Conv2D):
    """3x3 convolution by the Toom-Cook (Winograd) method, with the whole map as one tile.

    A 3x3 map takes 25 products a channel pair in place of 81, and a 5x5 map 49 in place of 225.
    It is all matrix products, so derivatives of every order gain as much.
    """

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
