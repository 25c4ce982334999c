"""From features to probabilities. Only tracing a head imports TensorFlow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from fc_tf.model.forward import Traced

Array = NDArray[Any]


def unit(features: Array) -> Array:
    return features / np.maximum(np.linalg.norm(features, axis=-1, keepdims=True), 1e-6)


@dataclass(frozen=True, eq=False)
class LinearHead:
    centre: Array
    kernel: Array
    """[H, classes]"""
    bias: Array
    unit_length: bool = False
    """Whether it first scales each row of features to length 1."""

    def inputs(self, features: Array) -> Array:
        return unit(features) if self.unit_length else features

    def logits(self, features: Array) -> Array:
        return (self.inputs(features) - self.centre) @ self.kernel + self.bias

    def probabilities(self, features: Array) -> Array:
        logits = self.logits(features)
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return (odds / odds.sum(axis=1, keepdims=True)).astype(np.float32)

    def scaled(self, factor: float) -> "LinearHead":
        return replace(self, kernel=factor * self.kernel, bias=factor * self.bias)

    def linear(self) -> "LinearHead":
        return self

    @cached_property
    def traced(self) -> "Traced":
        import tensorflow as tf

        from fc_tf.model.forward import Traced

        centre, kernel, bias = weights = [
            tf.Variable(array.astype(np.float32)) for array in (self.centre, self.kernel, self.bias)
        ]

        def classify(features: tf.Tensor) -> tf.Tensor:
            inputs = tf.nn.l2_normalize(features, axis=1) if self.unit_length else features
            return tf.nn.softmax(tf.matmul(inputs - centre, kernel) + bias)

        return Traced(classify, tf.TensorSpec([None, len(self.kernel)]), weights)


@dataclass(frozen=True, eq=False, kw_only=True)
class AdaptedHead(LinearHead):
    origin: LinearHead
    """What labels alone made it. Adapting again starts there, and not from its own guesses."""

    @classmethod
    def of(cls, head: LinearHead, origin: LinearHead) -> "AdaptedHead":
        return cls(head.centre, head.kernel, head.bias, head.unit_length, origin=origin)


def side_by_side(heads: Sequence[LinearHead]) -> LinearHead:
    """The sum of the heads' logits, where each reads its own run of the features."""
    centre = np.concatenate([head.centre for head in heads])
    kernel = np.concatenate([head.kernel for head in heads], dtype=np.float32)
    return LinearHead(centre.astype(np.float32), kernel, np.sum([h.bias for h in heads], axis=0))


@dataclass(frozen=True, eq=False)
class GraphHead:
    """One that is known only as a function: a method's own, or one of the first release."""

    trace: Callable[[], "Traced"]

    @cached_property
    def traced(self) -> "Traced":
        return self.trace()

    def probabilities(self, features: Array) -> Array:
        return self.traced.apply(features.astype(np.float32)).numpy()

    def linear(self) -> LinearHead | None:
        """The same function as a `LinearHead`, if it is one."""
        weights = [weight.numpy() for weight in self.traced.weights]
        width = self.traced.apply.get_concrete_function().inputs[0].shape[1]
        if len(weights) not in (2, 3) or weights[-2].size != width * weights[-1].size:
            return None
        *centre, kernel, bias = weights
        head = LinearHead(
            centre[0] if centre else np.zeros(width, np.float32),
            kernel.reshape(width, -1),
            bias.ravel(),
            unit_length=bool(centre),
        )
        probe = np.random.default_rng(0).normal(size=(16, width)).astype(np.float32)
        agrees = np.allclose(head.probabilities(probe), self.probabilities(probe), atol=1e-3)
        return head if agrees else None


Head = LinearHead | GraphHead
