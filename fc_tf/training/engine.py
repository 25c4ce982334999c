"""The inner loop: many steps in one compiled call. It alone applies a method's updates."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from fc_tf.data.stream import Batch, Batches
from fc_tf.methods.base import Method, Step, Update
from fc_tf.methods.config import TrainingConfig
from fc_tf.methods.context import Context
from fc_tf.training.devices import Machine
from fc_tf.training.optimizers import MovingAverage, Optimizer, assign, blank, rate_factor

_MAX_METRICS = 32
_FIRST_LOSS_SCALE = 2.0**12
_MAX_LOSS_SCALE = 2.0**24
_STEPS_TO_DOUBLE_SCALE = 200


class Engine:
    def __init__(
        self,
        method: Method,
        prefix_stages: int,
        machine: Machine,
        config: TrainingConfig,
        seed: int,
    ) -> None:
        self.method, self.prefix_stages, self.machine = method, prefix_stages, machine
        self.config, self.seed = config, seed
        self.optimizers = {
            name: Optimizer(group, self.config, machine.xla)
            for name, group in method.groups.items()
        }
        self.average = None
        if self.config.averaging != "none":
            weights = [*method.network.extractor_variables, *method.network.heads.variables]
            decay = self.config.ema_decay if self.config.averaging == "ema" else 1.0
            self.average = MovingAverage(weights, decay)
        self.scale, self.steady_steps = blank(()), blank(())
        self.scale.assign(_FIRST_LOSS_SCALE)
        self.scales_loss = machine.policy == "mixed_float16"
        self._loops: dict[Step, Any] = {}
        self._metric_names: dict[Step, list[str]] = {}

    @property
    def variables(self) -> dict[str, list[keras.Variable]]:
        """Everything that a step changes."""
        return {
            **{f"weights/{name}": list(g.variables) for name, g in self.method.groups.items()},
            **{f"optimizer/{name}": o.variables for name, o in self.optimizers.items()},
            "average": self.average.variables if self.average else [],
            "loss_scale": [self.scale, self.steady_steps],
        }

    def run(
        self, step: Step, batches: tf.data.Iterator | None, start: int, count: int
    ) -> dict[str, float]:
        """Takes `count` steps, and returns the sum of each metric over those that were applied."""
        if step not in self._loops:
            self._loops[step] = self._compile(step)
        totals = self._loops[step](batches, *(tf.constant(n, tf.int64) for n in (start, count)))
        return dict(zip(self._metric_names[step], totals.numpy().tolist(), strict=False))

    def _compile(self, step: Step) -> Callable[..., tf.Tensor]:
        def on_replica(batches: Batches, number: tf.Tensor) -> tf.Tensor:
            return self.apply_step(step, batches, number)

        if self.machine.xla:
            on_replica = tf.function(on_replica, jit_compile=True, autograph=False)
        strategy = self.machine.strategy

        @tf.function(autograph=False)
        def loop(batches: tf.data.Iterator | None, start: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
            def body(number: tf.Tensor, totals: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
                drawn = {} if batches is None else next(batches)
                if self.machine.replicas == 1:
                    return number + 1, totals + on_replica(drawn, number)
                metrics = strategy.run(on_replica, (drawn, number))
                return number + 1, totals + strategy.experimental_local_results(metrics)[0]

            initial = start, tf.zeros([_MAX_METRICS])
            return tf.while_loop(
                lambda number, _: number < start + count, body, initial, parallel_iterations=1
            )[1]

        return loop

    def context(self, number: tf.Tensor) -> Context:
        return Context(
            self.seed,
            number,
            self.config.learning_rate * rate_factor(number, self.config),
            tf.convert_to_tensor(self.scale.value) if self.scales_loss else None,
            half_precision=self.machine.policy.startswith("mixed"),
        )

    def propose(self, step: Step, batches: Batches, context: Context) -> Update:
        """A step's update from the stream's batches, not yet applied."""
        return step({name: self._enter(batch, context) for name, batch in batches.items()}, context)

    def apply_step(self, step: Step, batches: Batches, number: tf.Tensor) -> tf.Tensor:
        """One whole step on one replica. Returns its metrics, in a vector of fixed length."""
        context = self.context(number)
        update = self.propose(step, batches, context)
        metrics = {"applied": 1.0, "learning_rate": context.learning_rate, **update.metrics}
        self._metric_names[step] = list(metrics)
        values = context.mean(tf.stack([tf.cast(v, tf.float32) for v in metrics.values()]))

        def apply() -> None:
            for name, gradients in update.gradients.items():
                self.optimizers[name].apply(gradients, rate_factor(number, self.config))
            for name, new_values in update.values.items():
                assign(self.method.groups[name].variables, new_values)
            if self.average:
                self.average.accumulate()

        if context.loss_scale is not None:
            # Gradients are already reduced, so every replica comes to the same decision.
            checked = tf.nest.flatten([values, update.gradients, update.values])
            finite = tf.reduce_all([tf.reduce_all(tf.math.is_finite(x)) for x in checked])
            tf.cond(finite, apply, lambda: None)
            self._adapt_scale(finite)
            # An overflow at the smallest scale is a real one, and is let through to stop the run.
            skipped = tf.where(context.loss_scale > 1, 0.0, float("nan"))
            values = tf.where(finite, values, skipped)
        else:
            apply()
        return tf.pad(values, [[0, _MAX_METRICS - len(metrics)]])

    def _enter(self, batch: Batch, context: Context) -> Batch:
        inputs, labels = context.shard(batch.inputs), context.shard(batch.labels)
        if inputs.dtype == tf.uint8:  # Otherwise they are the prefix's outputs already.
            flat = tf.reshape(inputs, [-1, *inputs.shape[2:]])
            flat = self.method.network.prefix(flat, self.prefix_stages)
            inputs = tf.reshape(flat, [*labels.shape, *flat.shape[1:]])
        return Batch(inputs, labels, batch.domains)

    def _adapt_scale(self, finite: tf.Tensor) -> None:
        steady = tf.where(finite, self.steady_steps.value + 1, 0) % _STEPS_TO_DOUBLE_SCALE
        change = tf.where(finite, tf.where(steady == 0, 2.0, 1.0), 0.5)
        scale = tf.clip_by_value(self.scale.value * change, 1, _MAX_LOSS_SCALE)
        assign([self.scale, self.steady_steps], [scale, steady])
