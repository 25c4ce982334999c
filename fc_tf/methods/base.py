"""What a method is: parameter groups, and steps that return updates and change nothing."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import keras
import tensorflow as tf

from fc_tf.backbones.base import Predictor
from fc_tf.data.benchmark import Source
from fc_tf.data.stream import Batch, Batches, Draw
from fc_tf.methods.config import RunConfig
from fc_tf.methods.context import Context
from fc_tf.methods.network import Hook, Network, Weights, read


@dataclass(frozen=True)
class Group:
    """Variables that one optimizer updates. What is left as None follows the run's settings.

    Args:
        variables: Keras variables, in an order that checkpoints rely on.
        optimizer: "amsgrad", "adam" or "sgd"; or "none", if only `Update.values` sets them.
        learning_rate: The step size, before the run's schedule.
        weight_decay: The L2 penalty, which is added to the gradient.
        beta1: The decay of Adam's mean gradient.
        epsilon: What Adam adds to its divisor.
        by_row: Whether each row is a model of its own, to be left alone when it has no gradient.
    """

    variables: Sequence[keras.Variable]
    optimizer: str | None = None
    learning_rate: float | None = None
    weight_decay: float | None = None
    beta1: float = 0.9
    epsilon: float = 1e-8
    by_row: bool = False


@dataclass(frozen=True)
class Update:
    """What a step would change. All of it is applied, or none.

    Args:
        gradients: By group, the gradients for its optimizer.
        values: By group, new values for its variables.
        metrics: Scalars for the curves, by their tags.
    """

    gradients: Mapping[str, Weights] = field(default_factory=dict)
    values: Mapping[str, Weights] = field(default_factory=dict)
    metrics: Mapping[str, tf.Tensor] = field(default_factory=dict)


Record = dict[str, float]
"""One line of the metrics log: the step, and values by their TensorBoard tags."""
Parameters = Mapping[str, Weights]
Objective = tuple[tf.Tensor, dict[str, tf.Tensor]]
Step = Callable[[Batches, Context], Update]
SampleSources = Callable[[int], Sequence[tuple[Any, Any]]]
"""For each source, the inputs and labels of at most this many training images."""


@dataclass(frozen=True)
class Phase:
    """A stretch of training. Selection and weight averaging look at the last phase only.

    Args:
        length: The number of steps.
        cycle: Steps, and how many times in a row each is taken; the cycle repeats.
        draws: The batches that each step gets, by name.
        resets: Groups whose optimizers start afresh.
        begin: Runs eagerly before the first step, and returns new values by group.
    """

    length: int
    cycle: Sequence[tuple[Step, int]] = ()
    draws: Mapping[str, Draw] = field(default_factory=dict)
    resets: Sequence[str] = ()
    begin: Callable[[SampleSources], Mapping[str, Sequence[Any]]] | None = None


class Method:
    """A subclass writes `objective`, or `step` if one loss is not enough.

    Unless `build` says otherwise, a step gets one draw, "train", from every source.

    Args:
        network: The extractor and the heads.
        sources: The source domains, in the order that `Batch.domains` counts them.
        config: The run's settings. The method's own are `self.settings`.
    """

    earliest_stage: ClassVar[int | None] = None
    """How many stages in it needs to reach, if into the frozen ones; 0 is the pixels."""

    def __init__(self, network: Network, sources: Sequence[Source], config: RunConfig) -> None:
        self.network = network
        self.sources = sources
        self.config = config
        self.settings = config.method_settings
        self.draws = {"train": Draw(len(sources), config.batch_size)}
        self.groups = {
            "extractor": Group(network.extractor_variables),
            "heads": Group(network.heads.variables, by_row=len(network.head_classes) > 1),
        }
        self.build()

    @classmethod
    def prefix_stages(cls, config: RunConfig) -> int:
        """How many frozen stages have run by the time a step sees its batch."""
        frozen = config.frozen_stages
        return frozen if cls.earliest_stage is None else min(cls.earliest_stage, frozen)

    def build(self) -> None:
        """Makes the method's own networks and state, and adds to `groups` and `draws`."""

    def objective(self, weights: Parameters, batch: Batch, context: Context) -> Objective:
        """The loss that every trained group descends, and metrics to log."""
        raise NotImplementedError

    def step(self, batches: Batches, context: Context) -> Update:
        weights = {n: read(g.variables) for n, g in self.groups.items() if g.optimizer != "none"}
        with tf.GradientTape() as tape:
            tape.watch(weights)
            loss, metrics = self.objective(weights, batches["train"], context)
        return Update(context.gradient(tape, loss, weights), metrics=metrics)

    def features(
        self, theta: Weights, inputs: tf.Tensor, context: Context, hook: Hook | None = None
    ) -> tf.Tensor:
        """[domains, size, H], from a batch's inputs."""
        start = self.prefix_stages(self.config)
        return self.network.features(theta, inputs, start, context.noise, hook)

    def supervised(self, weights: Parameters, batch: Batch, context: Context) -> tf.Tensor:
        """The supervised loss of each domain."""
        features = self.features(weights["extractor"], batch.inputs, context)
        return self.network.losses(weights["heads"], features, batch)

    def phases(self) -> list[Phase]:
        return [Phase(self.config.steps, [(self.step, 1)], self.draws)]

    def has_given_up(self) -> bool:
        """Whether to end the training early. It is asked between steps."""
        return False

    def predictor(self) -> Predictor:
        """The model to evaluate and export. It must begin with the network's frozen stages."""
        return self.network.predictor()

    def warnings(self, history: Sequence[Record]) -> list[str]:
        """What the user should know about a finished run, from its curves."""
        return []

    def split_draws(self) -> dict[str, Draw]:
        """The draws of a method that holds some sources out of every step."""
        config = self.config
        trained = config.meta_train_domains or max(1, len(self.sources) - config.meta_test_domains)
        return {
            "train": Draw(trained, config.batch_size),
            "test": Draw(config.meta_test_domains, config.meta_batch_size, held_out=True),
        }


def state(initial: Sequence[Any]) -> Group:
    """A group that steps set through `Update.values`, with no optimizer."""
    dtype = keras.config.floatx()
    return Group([keras.Variable(value, dtype=dtype, trainable=False) for value in initial], "none")


def add(weights: Weights, others: Weights) -> Weights:
    return [weight + other for weight, other in zip(weights, others, strict=True)]


def scaled(weights: Weights, factor: tf.Tensor | float) -> Weights:
    return [factor * weight for weight in weights]


def descend(weights: Weights, gradients: Weights, step_size: tf.Tensor | float) -> Weights:
    return add(weights, scaled(gradients, -step_size))


def dot(weights: Weights, others: Weights) -> tf.Tensor:
    return tf.add_n([tf.reduce_sum(a * b) for a, b in zip(weights, others, strict=True)])


def call(model: keras.Model, weights: Weights, inputs: tf.Tensor) -> tf.Tensor:
    """Applies a Keras model with substituted weights to [domains, size, ...]."""
    flat = tf.reshape(tf.cast(inputs, keras.config.floatx()), [-1, *inputs.shape[2:]])
    outputs, _ = model.stateless_call(weights, [], flat)
    return tf.reshape(outputs, [*inputs.shape[:2], *outputs.shape[1:]])


def is_kernel(variable: keras.Variable) -> bool:
    """DINOv2 holds its shifts, scales and embeddings as matrices of one column; those are not."""
    return variable.ndim > 1 and variable.shape[-1] > 1
