"""A stage as training computes it: in any precision, with layers fit to be differentiated twice.

The twin is only ever called with the original's weights, so the original stays a plain float32
Keras model, which is what gets evaluated and saved.
"""

from collections.abc import Callable

import keras
import tensorflow as tf

from fc_tf.methods.winograd import SmallMapConv2D

WithGradient = tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]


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
    if gpu or policy != "float32":
        return _SlicedMaxPooling if is_pooling and gpu else type(layer)
    if is_pooling and layer.pool_size == layer.strides:
        return _TiledMaxPooling
    return SmallMapConv2D if SmallMapConv2D.suits(layer) else type(layer)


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
