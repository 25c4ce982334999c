"""What a step needs from the machine, so that a method reads the same on one device or many.

Replicas split each domain's examples. A method computes its loss on its own share; the objective is
the mean of those losses. Anything non-linear in a batch statistic takes `mean` of it first.
"""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from scipy.special import betaincinv

from fc_tf.methods.network import Weights

_QUANTILES = 1024


@dataclass(frozen=True)
class Context:
    """What a step knows besides its batch: its number, its rate, and its random draws.

    Args:
        run_seed: The run's `seed`.
        step: The number of this step, from 0.
        learning_rate: The run's rate at this step.
        loss_scale: What gradients are scaled by, under float16 only.
        half_precision: Whether the network computes in 16 bits.
    """

    run_seed: int
    step: tf.Tensor
    learning_rate: tf.Tensor
    loss_scale: tf.Tensor | None = None
    half_precision: bool = False

    @property
    def replicas(self) -> int:
        return int(tf.distribute.get_strategy().num_replicas_in_sync)

    def gradient(self, tape: tf.GradientTape, loss: tf.Tensor, sources: Any) -> Any:
        """The objective's gradient for any nest of weights: the same on every replica."""
        return self.mean(self.local_gradient(tape, loss, sources))

    def local_gradient(self, tape: tf.GradientTape, loss: tf.Tensor, sources: Any) -> Any:
        """The gradient of this replica's loss, for things that only it has, such as its inputs."""
        seed = tf.ones_like(loss)
        return self._backward(tape, [loss], [seed], sources, self.loss_scale)

    def chain(
        self, tape: tf.GradientTape, gradients: Weights, direction: Weights, sources: Any
    ) -> Any:
        """The second-order step: the gradient of `gradients . direction`, the latter held fixed."""
        scale = self.loss_scale
        if scale is not None:
            # `direction` is itself a gradient, and enters float16 after one unscaling. Bring it to
            # the weights' own size, or it underflows whatever the loss scale.
            scale = scale / (tf.linalg.global_norm(direction) + 1e-20)
        return self.mean(self._backward(tape, gradients, direction, sources, scale))

    def mean(self, values: Any) -> Any:
        """The mean across replicas of any nest of tensors. It is differentiable."""
        if self.replicas == 1 or not tf.nest.flatten(values):
            return values
        reduced = _replica_mean(*tf.nest.flatten(values))
        return tf.nest.pack_sequence_as(values, tf.nest.flatten(reduced))

    def shard(self, whole: tf.Tensor) -> tf.Tensor:
        """This replica's examples of [domains, size, ...]."""
        if self.replicas == 1:
            return whole
        domains, _, *rest = whole.shape
        shares = tf.reshape(whole, [domains, self.replicas, -1, *rest])
        return tf.gather(shares, _replica(), axis=1)

    def gather(self, share: tf.Tensor) -> tf.Tensor:
        """Every replica's examples: the inverse of `shard`."""
        if self.replicas == 1:
            return share
        domains, _, *rest = share.shape
        slot = tf.one_hot(_replica(), self.replicas, dtype=share.dtype) * self.replicas
        spread = share[:, None] * tf.reshape(slot, [-1, 1, *(1 for _ in rest)])
        return tf.reshape(self.mean(spread), [domains, -1, *rest])

    def seed(self, purpose: str) -> tf.Tensor:
        """A seed for stateless random ops, fixed by the run's seed, the step and the purpose."""
        key = zlib.crc32(f"{self.run_seed}/{purpose}".encode())
        return tf.stack([tf.constant(key, tf.int64), self.step])

    def noise(self, purpose: str, shape: Sequence[int]) -> tf.Tensor:
        """Uniform noise for this replica's [domains, size, ...], as one device would draw it."""
        domains, size, *rest = shape
        whole = [domains, size * self.replicas, *rest]
        return self.shard(tf.random.stateless_uniform(whole, self.seed(purpose)))

    def _backward(
        self,
        tape: tf.GradientTape,
        outputs: Weights,
        seeds: Weights,
        sources: Any,
        scale: tf.Tensor | None,
    ) -> Any:
        if scale is not None:
            seeds = [seed * scale for seed in seeds]
        found = tape.gradient(outputs, sources, seeds, unconnected_gradients="zero")
        found = tf.nest.map_structure(tf.convert_to_tensor, found)
        if scale is None:
            return found
        return tf.nest.map_structure(lambda value: tf.cast(value, scale.dtype) / scale, found)


def _replica() -> tf.Tensor:
    return tf.distribute.get_replica_context().replica_id_in_sync_group


@tf.custom_gradient
def _replica_mean(*values: tf.Tensor) -> tuple[Weights, Callable[..., Weights]]:
    reduced = tf.distribute.get_replica_context().all_reduce("mean", list(values))
    return reduced, lambda *upstream: tf.nest.flatten(_replica_mean(*upstream))


def beta(concentration: float, uniform: tf.Tensor) -> tf.Tensor:
    """Turns uniform noise into Beta(a, a) by a table of its quantiles, which XLA can compile."""
    table = betaincinv(concentration, concentration, (np.arange(_QUANTILES) + 0.5) / _QUANTILES)
    positions = tf.cast(uniform * _QUANTILES, tf.int32)
    return tf.gather(tf.constant(table, keras.config.floatx()), positions)
