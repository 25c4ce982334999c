"""ITL's search on small models (Gao et al. 2022): one for each fold, all trained at once.

A fold trains on some sources with the Taylor loss, and is scored by cross-entropy on the others.
A step moves the loss by the implicit gradient of that score, and trains the models on under it.
"""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from fc_tf.data.stream import Batches
from fc_tf.methods.base import Method, Phase, Record, SampleSources, Update, state
from fc_tf.methods.context import Context
from fc_tf.methods.itl.implicit import SOLVERS, hypergradient, without_linear_term
from fc_tf.methods.loss_file import brier_coefficients
from fc_tf.methods.losses import can_train, cross_entropy, taylor
from fc_tf.methods.network import Weights, read
from fc_tf.utils.errors import RunFailed

FoldBatch = tuple[tf.Tensor, tf.Tensor]
"""Inputs [folds, n, size] and labels [folds, n]."""

_OUTER_BATCH = 512
_MAX_SETBACKS = 4
_COLLAPSE = 0.7
"""The share of their accuracy after the burn-in that the models must keep."""
_NEAR_CHANCE = 0.1
"""Of the way from guessing to being always right."""


class Adam(NamedTuple):
    """A value with its optimizer's state, so that a step can be tried and then dropped."""

    value: tf.Tensor
    steps: tf.Tensor
    mean: tf.Tensor
    square: tf.Tensor

    @classmethod
    def start(cls, value: np.ndarray) -> "Adam":
        return cls(value, 0, np.zeros_like(value), np.zeros_like(value))

    def stepped(self, gradient: tf.Tensor, rate: tf.Tensor | float) -> "Adam":
        steps = self.steps + 1
        mean = self.mean + 0.1 * (gradient - self.mean)
        square = self.square + 0.001 * (tf.square(gradient) - self.square)
        root = tf.sqrt(1 - 0.999**steps)
        change = rate * root / (1 - 0.9**steps) * mean / (tf.sqrt(square) + 1e-8 * root)
        return Adam(self.value - change, steps, mean, square)


class SmallModelSearch(Method):
    """Its sources hold flat inputs, which each fold samples for itself."""

    def build(self) -> None:
        self.search, self.folds, self.draws = self.settings.search, len(self.sources), {}
        splits = [source.train for source in self.sources]
        labels = np.concatenate([split.labels for split in splits])
        self.inputs = tf.constant(np.concatenate([split.read() for split in splits]), tf.float32)
        self.labels, self.classes = tf.constant(labels, tf.int32), int(labels.max()) + 1
        self.counts = tf.constant(list(map(len, splits)))
        sizes = filter(None, [self.inputs.shape[1], self.search.hidden_units, self.classes])
        self.layers = list(itertools.pairwise(sizes))

        rng = np.random.default_rng(self.config.seed)
        theta = [
            rng.uniform(-1, 1, (self.folds, (inputs + 1) * outputs)) / math.sqrt(inputs)
            for inputs, outputs in self.layers
        ]
        self.groups = {
            "models": state(Adam.start(np.concatenate(theta, axis=1))),
            "loss": state(Adam.start(np.array(brier_coefficients(self.search.order)))),
            "setbacks": state([0]),
            "first_accuracy": state([0]),
        }

    def phases(self) -> list[Phase]:
        return [Phase(0, begin=self.burn_in), *super().phases()]

    def burn_in(self, sample: SampleSources) -> Mapping[str, Weights]:
        models, loss = self._adam("models"), self._adam("loss")
        models = self.trained(models, loss.value, tf.constant(0), self.search.burn_in_steps)
        if not _is_finite(models):
            raise RunFailed("the inner problem diverged at once; lower `inner_learning_rate`")
        accuracy = self.measure(models.value)["accuracy/trained"]
        return {"models": list(models), "first_accuracy": [accuracy]}

    def step(self, batches: Batches, context: Context) -> Update:
        """A step that goes wrong is dropped, and halves the later ones."""
        search, step = self.search, tf.cast(context.step, tf.int32)
        models, loss, setbacks = self._adam("models"), self._adam("loss"), self._value("setbacks")
        gradient = self.loss_gradient(models.value, loss.value, step)
        new_loss = loss.stepped(gradient, search.outer_learning_rate * 0.5**setbacks)
        first = search.burn_in_steps + step * search.inner_steps
        new_models = self.trained(models, new_loss.value, first, search.inner_steps)

        accuracy = self.measure(new_models.value)["accuracy/trained"]
        is_sound = (
            _is_finite([*new_models, *new_loss])
            & (accuracy >= _COLLAPSE * self._value("first_accuracy"))
            & can_train(functools.partial(taylor, coefficients=new_loss.value), self.classes)
        )
        taken = {"models": list(new_models), "loss": list(new_loss), "setbacks": [setbacks]}
        dropped = {"models": list(models), "loss": list(loss), "setbacks": [setbacks + 1]}
        return Update(values=tf.cond(is_sound, lambda: taken, lambda: dropped))

    def has_given_up(self) -> bool:
        return bool(self._value("setbacks") >= _MAX_SETBACKS)

    def loss_gradient(self, theta: tf.Tensor, omega: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
        search = self.search
        trained = self.draw(_OUTER_BATCH, False, self._seed(step, 1))
        scored = self.draw(_OUTER_BATCH, True, self._seed(step, 2))
        per_fold = hypergradient(
            functools.partial(self.inner_loss, trained),
            functools.partial(self.outer_loss, scored),
            theta,
            tf.tile(omega[None], [self.folds, 1]),
            functools.partial(
                SOLVERS[search.solver], terms=search.solver_terms, damping=search.damping
            ),
        )
        gradient = tf.reduce_mean(per_fold, axis=0)
        if search.sign_agreement:
            votes = tf.abs(tf.reduce_sum(tf.sign(per_fold), axis=0))
            gradient *= tf.cast(votes == self.folds, gradient.dtype)
        return without_linear_term(gradient)

    @tf.function(autograph=False)
    def trained(self, models: Adam, omega: tf.Tensor, first: tf.Tensor, count: int) -> Adam:
        """After `count` inner steps, of which the first has the number `first`."""

        def inner_step(step: tf.Tensor, models: Adam) -> tuple[tf.Tensor, Adam]:
            batch = self.draw(self.search.inner_batch_size, False, self._seed(step, 0))
            with tf.GradientTape() as tape:
                tape.watch(models.value)
                loss = self.inner_loss(batch, models.value, omega[None])
            gradient = tape.gradient(loss, models.value)
            return step + 1, models.stepped(gradient, self.search.inner_learning_rate)

        return tf.while_loop(lambda step, _: step < first + count, inner_step, (first, models))[1]

    def logits(self, theta: tf.Tensor, inputs: tf.Tensor) -> tf.Tensor:
        outputs = inputs
        parts = tf.split(theta, [n for i, o in self.layers for n in (i * o, o)], axis=1)
        for index, shape in enumerate(self.layers):
            kernel, bias = tf.reshape(parts[2 * index], [-1, *shape]), parts[2 * index + 1]
            outputs = (tf.nn.relu(outputs) if index else outputs) @ kernel + bias[:, None]
        return outputs

    def inner_loss(self, batch: FoldBatch, theta: tf.Tensor, omega: tf.Tensor) -> tf.Tensor:
        """Of each fold, with its own row of `omega`, so that each has its own hypergradient."""
        inputs, labels = batch
        coefficients = tf.transpose(omega)[:, :, None, None]
        losses = taylor(self.logits(theta, inputs), labels, tf.ones(self.classes), coefficients)
        decay = self.search.inner_weight_decay / 2 * tf.reduce_sum(tf.square(theta), axis=1)
        return tf.reduce_mean(losses, axis=1) + decay

    def outer_loss(self, batch: FoldBatch, theta: tf.Tensor) -> tf.Tensor:
        inputs, labels = batch
        return tf.reduce_mean(cross_entropy(self.logits(theta, inputs), labels), axis=1)

    def draw(self, size: int, held_out: bool, seed: tf.Tensor) -> FoldBatch:
        """Fold k's side of the split is source k alone, or all the others evenly."""
        shape = [self.folds, size]
        hops, positions = tf.unstack(
            tf.random.stateless_uniform([2, *shape], seed, 0, 2**30, tf.int32)
        )
        alone = held_out == (self.search.shift == "easy")
        hops = tf.zeros_like(hops) if alone else 1 + hops % (self.folds - 1)
        domains = (tf.range(self.folds)[:, None] + hops) % self.folds
        starts = tf.gather(tf.cumsum(self.counts, exclusive=True), domains)
        rows = starts + positions % tf.gather(self.counts, domains)
        return tf.gather(self.inputs, rows), tf.gather(self.labels, rows)

    @tf.function(autograph=False)
    def measure(self, theta: tf.Tensor) -> dict[str, tf.Tensor]:
        """Always on the same examples, so that steps can be compared."""
        metrics = {}
        for side, held_out in (("trained", False), ("held_out", True)):
            inputs, labels = self.draw(2 * _OUTER_BATCH, held_out, self._seed(tf.constant(0), 3))
            logits = self.logits(theta, inputs)
            right = tf.argmax(logits, axis=-1, output_type=tf.int32) == labels
            metrics[f"accuracy/{side}"] = tf.reduce_mean(tf.cast(right, tf.float32))
            metrics[f"cross_entropy/{side}"] = tf.reduce_mean(cross_entropy(logits, labels))
        return metrics

    @property
    def coefficients(self) -> list[float]:
        return list(self._value("loss").numpy().tolist())

    def scores(self) -> Record:
        values = self.measure(self._value("models"))
        values |= {f"coefficient/w{i}": w for i, w in enumerate(self.coefficients)}
        return {name: round(float(value), 5) for name, value in values.items()}

    def warnings(self, history: Sequence[Record]) -> list[str]:
        found, chance = [], 1 / self.classes
        if self.has_given_up():
            found.append(
                f"the search kept diverging, and stopped at step {history[-1]['step']} with its "
                "last good loss; lower `outer_learning_rate` or raise `damping`"
            )
        if history[-1]["accuracy/trained"] < chance + _NEAR_CHANCE * (1 - chance):
            found.append(
                "the inner models are near chance on their own sources, so the search had little "
                "to go by; try another `inner_learning_rate` or a pretrained `backbone`"
            )
        return found

    def _adam(self, group: str) -> Adam:
        return Adam(*read(self.groups[group].variables))

    def _value(self, group: str) -> tf.Tensor:
        return read(self.groups[group].variables)[0]

    def _seed(self, step: tf.Tensor, purpose: int) -> tf.Tensor:
        seed = tf.constant(self.config.seed, tf.int64)
        return tf.stack([seed, 4 * tf.cast(step, tf.int64) + purpose])


def _is_finite(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.reduce_all([tf.reduce_all(tf.math.is_finite(tensor)) for tensor in tensors])
