"""What a step does to the weights: Adam, AMSGrad or momentum SGD, and then their moving average.

The rules are the papers', each in one fused kernel. Keras's differ: weight decay is decoupled,
epsilon enters elsewhere, and momentum holds the rate.
"""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from fc_tf.methods.base import Group
from fc_tf.methods.config import TrainingConfig
from fc_tf.methods.network import Weights, read

_BETA2 = 0.999
_RISING_SHARE = 0.05
_SLOTS = {"none": 0, "sgd": 1, "adam": 2, "amsgrad": 3}
Arrays = list[NDArray[Any]]


def rate_factor(step: tf.Tensor, config: TrainingConfig) -> tf.Tensor:
    """What every learning rate is multiplied by at a step."""
    factors = tf.constant([1.0, *config.lr_drop_factors], keras.config.floatx())
    passed = tf.cast(step >= tf.constant(config.lr_drop_steps, tf.int64), tf.int32)
    # Not an index: XLA takes that as a constant, and would compile again for every step.
    factor = 1 / tf.gather(factors, tf.reduce_sum(passed))
    if config.lr_schedule == "cosine":
        taken = tf.cast(step, factor.dtype)
        rise = tf.minimum((taken + 1) / (_RISING_SHARE * config.steps), 1)
        factor *= rise * (1 + tf.cos(np.pi * taken / config.steps)) / 2
    return factor


def assign(variables: Sequence[keras.Variable], values: Weights) -> None:
    """Sets this replica's copies. Every replica holds the same values, so none need be sent."""
    for variable, value in zip(variables, values, strict=True):
        tf.raw_ops.AssignVariableOp(resource=variable.value.handle, value=value)


def blank(shape: Sequence[int]) -> keras.Variable:
    return keras.Variable(np.zeros(shape, keras.config.floatx()), trainable=False)


class Optimizer:
    def __init__(self, group: Group, config: TrainingConfig, xla: bool = False) -> None:
        self.group = group
        self.xla = xla
        self.rule = group.optimizer or config.optimizer
        self.momentum = config.momentum
        self.rate = config.learning_rate if group.learning_rate is None else group.learning_rate
        self.decay = config.weight_decay if group.weight_decay is None else group.weight_decay
        self.count = blank(group.variables[0].shape[:1] if group.by_row else ())
        self.slots = [[blank(v.shape) for _ in range(_SLOTS[self.rule])] for v in group.variables]
        self.variables = [self.count, *(slot for slots in self.slots for slot in slots)]

    def reset(self) -> None:
        for variable in self.variables:
            variable.assign(np.zeros(variable.shape, variable.dtype))

    def apply(self, gradients: Weights, factor: tf.Tensor) -> None:
        rate = self.rate * factor
        if self.group.by_row:
            self._apply_by_row(gradients, rate)
            return
        count = self.count.value + 1
        assign([self.count], [count])
        rate, epsilon = self._corrected(rate, count)
        for weight, slots, gradient in zip(
            self.group.variables, self.slots, gradients, strict=True
        ):
            if self.decay:
                gradient = gradient + self.decay * weight.value
            variables = [weight, *slots]
            if self.xla:  # It has no AMSGrad kernel, and fuses the written-out rule by itself.
                assign(variables, self._stepped(read(variables), gradient, rate, epsilon))
            else:
                self._fused(variables, gradient, rate, epsilon)

    def _corrected(self, rate: tf.Tensor, count: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The rate and epsilon that fold in Adam's bias corrections."""
        root = tf.sqrt(-tf.math.expm1(count * np.log(_BETA2)))
        if self.rule != "sgd":
            rate *= root / (1 - self.group.beta1**count)
        return rate, self.group.epsilon * root

    def _fused(
        self,
        variables: Sequence[keras.Variable],
        gradient: tf.Tensor,
        rate: tf.Tensor,
        epsilon: tf.Tensor,
    ) -> None:
        weight, *slots = (variable.value.handle for variable in variables)
        if self.rule == "sgd":
            tf.raw_ops.ResourceApplyMomentum(
                var=weight, accum=slots[0], lr=rate, grad=gradient, momentum=self.momentum
            )
            return
        adam = tf.raw_ops.ResourceApplyAdam
        if self.rule == "amsgrad":
            adam = tf.raw_ops.ResourceApplyAdamWithAmsgrad
        adam(
            **dict(zip(("var", "m", "v", "vhat"), (weight, *slots), strict=False)),
            grad=gradient,
            lr=rate,
            epsilon=epsilon,
            beta1=self.group.beta1,
            beta2=_BETA2,
            beta1_power=0.0,
            beta2_power=0.0,
        )

    def _apply_by_row(self, gradients: Weights, rate: tf.Tensor) -> None:
        """Leaves out rows with no gradient, so that a head which got no images does not drift."""
        moved = tf.concat([tf.reshape(g, [g.shape[0], -1]) for g in gradients], axis=1) != 0
        active = tf.reduce_any(moved, axis=1)
        count = self.count.value + tf.cast(active, self.count.dtype)
        assign([self.count], [count])
        for weight, slots, gradient in zip(
            self.group.variables, self.slots, gradients, strict=True
        ):
            rows = [-1] + [1] * (weight.ndim - 1)
            before = read([weight, *slots])
            corrected = self._corrected(rate, tf.reshape(tf.maximum(count, 1), rows))
            after = self._stepped(before, gradient + self.decay * before[0], *corrected)
            pairs = zip(after, before, strict=True)
            assign([weight, *slots], [tf.where(tf.reshape(active, rows), *pair) for pair in pairs])

    def _stepped(
        self, values: Weights, gradient: tf.Tensor, rate: tf.Tensor, epsilon: tf.Tensor
    ) -> Weights:
        weight, first, *squares = values
        if self.rule == "sgd":
            first = self.momentum * first + gradient
            return [weight - rate * first, first]
        first += (1 - self.group.beta1) * (gradient - first)
        second = squares[0] + (1 - _BETA2) * (tf.square(gradient) - squares[0])
        squares = [second, *(tf.maximum(largest, second) for largest in squares[1:])]
        return [weight - rate * first / (tf.sqrt(squares[-1]) + epsilon), first, *squares]


class MovingAverage:
    """Exponential, corrected for its start. With a decay of 1 it is the plain mean."""

    def __init__(self, weights: Sequence[keras.Variable], decay: float) -> None:
        self.weights = weights
        self.decay = decay
        self.mass = blank(())
        self.means = [blank(weight.shape) for weight in weights]
        self.variables = [self.mass, *self.means]

    def accumulate(self) -> None:
        """Runs inside the compiled step."""
        mass = self.decay * self.mass.value + 1
        assign([self.mass], [mass])
        pairs = zip(read(self.means), read(self.weights), strict=True)
        assign(self.means, [tf.where(mass > 1, m + (w - m) / mass, w) for m, w in pairs])

    def restart(self) -> None:
        self.mass.assign(0.0)

    def result(self) -> Arrays:
        return [v.numpy() for v in (self.means if self.mass.numpy() else self.weights)]
