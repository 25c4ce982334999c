"""MetaReg (Balaji et al. 2018), and the two forms of it in the Feature-Critic paper.

It learns a penalty sum_i strength_i |w_i| such that one penalised step on some domains helps the
others, then trains afresh under that penalty. Strengths are kept as logarithms, to stay positive.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import keras
import numpy as np
import tensorflow as tf

from fc_tf.data.stream import Batch, Batches
from fc_tf.methods.base import (
    Group,
    Method,
    Parameters,
    Phase,
    Update,
    descend,
    dot,
    is_kernel,
    state,
)
from fc_tf.methods.context import Context
from fc_tf.methods.network import Weights, pick, read


class MetaRegExtractor(Method):
    """MR: the penalty is on every trained weight of the extractor."""

    group = "extractor"

    def penalised(self) -> Sequence[int]:
        """Which variables of the group."""
        return range(len(self.network.extractor_variables))

    def build(self) -> None:
        self.draws = self.split_draws()
        variables, first = (
            self.groups[self.group].variables,
            math.log(self.settings.metareg_strength),
        )
        shapes = [variables[index].shape for index in self.penalised()]
        self.groups["log_strengths"] = Group(
            [keras.Variable(np.full(shape, first, keras.config.floatx())) for shape in shapes],
            optimizer="adam",
            learning_rate=self.settings.metareg_learning_rate,
            weight_decay=0,
            epsilon=1e-16,
        )
        # Kept as state, because a resumed run does not fit its starting heads again.
        for name in ("extractor", "heads"):
            self.groups[f"first_{name}"] = state([v.numpy() for v in self.groups[name].variables])

    def step(self, batches: Batches, context: Context) -> Update:
        loss, gradients = self.gradients(self.current(), batches["train"], context)
        theta, phi = self.network.weights()
        slopes = self.penalty_slopes(theta)
        stepped = descend(theta, self.plus(gradients["extractor"], slopes), context.learning_rate)
        adapted = {"extractor": stepped, "heads": phi}
        meta_loss, direction = self.gradients(adapted, batches["test"], context)
        chosen = [direction["extractor"][index] for index in self.penalised()]
        return Update(
            {**gradients, "log_strengths": self.strength_gradients(slopes, chosen, context)},
            metrics={"loss/supervised": loss, "loss/meta": meta_loss},
        )

    def penalised_step(self, batches: Batches, context: Context) -> Update:
        weights = self.current()
        loss, gradients = self.gradients(weights, batches["train"], context)
        slopes = self.penalty_slopes(weights[self.group])
        penalty = dot(slopes, [weights[self.group][index] for index in self.penalised()])
        return Update(
            {**gradients, self.group: self.plus(gradients[self.group], slopes)},
            metrics={"loss/supervised": loss, "loss/penalty": penalty},
        )

    def phases(self) -> list[Phase]:
        search = round(self.settings.metareg_share * self.config.steps)
        domains = sum(draw.domains for draw in self.draws.values())
        names = ("extractor", "heads")
        afresh = Phase(
            self.config.steps - search,
            [(self.penalised_step, 1)],
            {"train": replace(self.draws["train"], domains=domains)},
            resets=names,
            begin=lambda _: {name: read(self.groups[f"first_{name}"].variables) for name in names},
        )
        return [Phase(search, [(self.step, 1)], self.draws), afresh]

    def current(self) -> Parameters:
        return dict(zip(("extractor", "heads"), self.network.weights(), strict=True))

    def gradients(
        self, weights: Parameters, batch: Batch, context: Context
    ) -> tuple[tf.Tensor, Parameters]:
        with tf.GradientTape() as tape:
            tape.watch(weights)
            loss = tf.reduce_mean(self.supervised(weights, batch, context))
        return loss, context.gradient(tape, loss, weights)

    def penalty_slopes(self, weights: Weights) -> Weights:
        """The penalty's gradient in each penalised variable."""
        logarithms = read(self.groups["log_strengths"].variables)
        pairs = zip(logarithms, self.penalised(), strict=True)
        return [tf.exp(logarithm) * tf.sign(weights[index]) for logarithm, index in pairs]

    def plus(self, gradients: Weights, slopes: Weights) -> Weights:
        extra = dict(zip(self.penalised(), slopes, strict=True))
        return [g + extra[index] if index in extra else g for index, g in enumerate(gradients)]

    def strength_gradients(self, slopes: Weights, direction: Weights, context: Context) -> Weights:
        """A slope is its own derivative in its logarithm, and the step takes `-rate` of it."""
        return [-context.learning_rate * s * d for s, d in zip(slopes, direction, strict=True)]


class MetaRegLastLayer(MetaRegExtractor):
    """MR-FL: the penalty is on the extractor's last kernel."""

    def penalised(self) -> Sequence[int]:
        return [i for i, v in enumerate(self.network.extractor_variables) if is_kernel(v)][-1:]


class MetaReg(MetaRegExtractor):
    """The original: the penalty is on the classifier, and is learned with one head a source."""

    group = "heads"

    def penalised(self) -> Sequence[int]:
        return [0]

    def build(self) -> None:
        super().build()
        copies = [np.repeat(v.numpy(), len(self.sources), 0) for v in self.network.heads.variables]
        self.groups["task_heads"] = Group([keras.Variable(copy) for copy in copies], by_row=True)

    def step(self, batches: Batches, context: Context) -> Update:
        train, test = batches["train"], batches["test"]
        theta, task_heads = self.network.weights()[0], read(self.groups["task_heads"].variables)
        with tf.GradientTape() as tape:
            tape.watch([theta, task_heads])
            heads = [pick(rows, train.domains) for rows in task_heads]
            losses = self.head_losses(heads, self.features(theta, train.inputs, context), train)
            loss = tf.reduce_sum(losses)
        theta_grad, task_grad = context.gradient(tape, loss, [theta, task_heads])

        # Each trained domain's head takes a penalised step, and is scored on the held-out images.
        slopes = self.penalty_slopes(heads)
        own_grad = [pick(rows, train.domains) for rows in task_grad]
        adapted = descend(heads, self.plus(own_grad, slopes), context.learning_rate)
        features = tf.reshape(
            self.features(theta, test.inputs, context), [1, -1, self.network.width]
        )
        pooled = test._replace(labels=tf.reshape(test.labels, [1, -1]))
        with tf.GradientTape() as meta:
            meta.watch(adapted)
            meta_loss = tf.reduce_mean(self.head_losses(adapted, features, pooled))
        (per_head,) = self.strength_gradients(
            slopes, context.gradient(meta, meta_loss, adapted[:1]), context
        )
        strength_grad = [tf.reduce_sum(per_head, axis=0, keepdims=True)]
        return Update(
            {"extractor": theta_grad, "task_heads": task_grad, "log_strengths": strength_grad},
            metrics={"loss/supervised": tf.reduce_mean(losses), "loss/meta": meta_loss},
        )

    def head_losses(self, heads: Weights, features: tf.Tensor, batch: Batch) -> tf.Tensor:
        kernels, biases = heads
        logits = features @ kernels + biases[:, None]
        real = self.network.real_classes(batch.domains)
        return tf.reduce_mean(self.network.loss(logits, batch.labels, real), axis=1)
