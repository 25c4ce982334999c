"""Feature-Critic (Li, Yang, Zhou and Hospedales 2019), Algorithm 2.

A critic with weights omega scores the features. Its score is an auxiliary loss for the extractor,
and it learns to make a step with that loss better, on held-out domains, than a step without.

The default critic departs from the paper's in that no change of scale can satisfy it: it measures
features in units of the logits, and its meta-loss standardises the logits.
"""

import statistics
from collections.abc import Sequence
from dataclasses import replace

import tensorflow as tf

from fc_tf.data.stream import Batch, Batches
from fc_tf.methods.agg import Agg
from fc_tf.methods.base import Group, Method, Phase, Record, Update, add, descend, dot, scaled
from fc_tf.methods.context import Context
from fc_tf.methods.critics import CRITICS
from fc_tf.methods.losses import class_mean, cross_entropy
from fc_tf.methods.network import Weights, read

_RATIO = "gradient/auxiliary_to_supervised"
_VANISHED = 1e-3
_LOGIT_DEVIATION = 2.0


class FeatureCritic(Method):
    def build(self) -> None:
        self.critic = CRITICS[self.settings.critic](self.network.width, self.settings.critic_width)
        self.draws = self.split_draws()
        # Meta-gradients are so small that the usual epsilon, or any weight decay, would swamp them.
        self.groups["critic"] = Group(
            self.critic.mlp.variables,
            learning_rate=self.settings.critic_learning_rate,
            weight_decay=0,
            epsilon=1e-16,
        )

    def step(self, batches: Batches, context: Context) -> Update:
        train, test, alpha = batches["train"], batches["test"], self.virtual_step(context)
        theta, phi = self.network.weights()
        omega = read(self.groups["critic"].variables)
        with tf.GradientTape(watch_accessed_variables=False) as outer:
            outer.watch(omega)
            with tf.GradientTape(persistent=True) as inner:
                inner.watch([theta, phi])
                supervised, auxiliary = self.losses(theta, phi, omega, train, context)
            auxiliary_grad = context.gradient(inner, auxiliary, theta)
        supervised_grad, head_grad = context.gradient(inner, supervised, [theta, phi])
        total_grad = add(supervised_grad, auxiliary_grad)

        theta_old = descend(theta, supervised_grad, alpha)
        theta_new = descend(theta, total_grad, alpha)
        loss_old = self.test_losses(theta_old, phi, test, context)
        with tf.GradientTape() as meta:
            meta.watch(theta_new)
            loss_new = self.test_losses(theta_new, phi, test, context)
            change = context.mean(loss_new - loss_old)
            if context.half_precision:
                # Half precision cannot tell the two sets of weights apart, so the change is noise.
                change -= tf.stop_gradient(change)
            meta_loss = tf.reduce_sum(tf.tanh(change))
        direction = context.gradient(meta, meta_loss, theta_new)
        if context.half_precision:
            meta_loss = -alpha * dot(direction, auxiliary_grad)
        # omega reaches the meta-loss only through theta_new = ... - alpha * auxiliary_grad.
        critic_grad = context.chain(outer, auxiliary_grad, direction, omega)
        critic_grad = scaled(critic_grad, -alpha * self.settings.meta_scale)

        return Update(
            {"extractor": total_grad, "heads": head_grad, "critic": critic_grad},
            metrics=self.metrics(supervised, auxiliary, train)
            | _meta_metrics(meta_loss, supervised_grad, auxiliary_grad),
        )

    def first_order_step(self, batches: Batches, context: Context) -> Update:
        """Linearises the meta-loss about theta, which spares both virtual steps."""
        train, test, alpha = batches["train"], batches["test"], self.virtual_step(context)
        theta, phi = self.network.weights()
        omega = read(self.groups["critic"].variables)
        with tf.GradientTape() as meta:
            meta.watch(theta)
            test_loss = tf.reduce_sum(self.test_losses(theta, phi, test, context))
        direction = context.gradient(meta, test_loss, theta)
        with tf.GradientTape(watch_accessed_variables=False) as outer:
            outer.watch(omega)
            with tf.GradientTape(persistent=True) as inner:
                inner.watch([theta, phi])
                supervised, auxiliary = self.losses(theta, phi, omega, train, context)
                total = supervised + auxiliary
            auxiliary_grad = context.gradient(inner, auxiliary, theta)
        # A sum of two gradients would be fused with weight decay's, in an order that varies.
        total_grad, head_grad = context.gradient(inner, total, [theta, phi])
        supervised_grad = add(total_grad, scaled(auxiliary_grad, -1))

        meta_loss = -alpha * dot(direction, auxiliary_grad)
        critic_grad = context.chain(outer, auxiliary_grad, direction, omega)
        critic_grad = scaled(critic_grad, -alpha * self.settings.meta_scale)
        return Update(
            {"extractor": total_grad, "heads": head_grad, "critic": critic_grad},
            metrics=self.metrics(supervised, auxiliary, train)
            | _meta_metrics(meta_loss, supervised_grad, auxiliary_grad),
        )

    def fixed_critic_step(self, batches: Batches, context: Context) -> Update:
        theta, phi = self.network.weights()
        omega = read(self.groups["critic"].variables)
        with tf.GradientTape() as tape:
            tape.watch([theta, phi])
            supervised, auxiliary = self.losses(theta, phi, omega, batches["train"], context)
            total = supervised + auxiliary
        return Update(
            context.gradient(tape, total, {"extractor": theta, "heads": phi}),
            metrics=self.metrics(supervised, auxiliary, batches["train"]),
        )

    def virtual_step(self, context: Context) -> tf.Tensor | float:
        is_fixed = self.settings.virtual_step == "fixed"
        return self.config.learning_rate if is_fixed else context.learning_rate

    def losses(
        self, theta: Weights, phi: Weights, omega: Weights, batch: Batch, context: Context
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The two terms of Eq. 2, each summed over the domains."""
        features = self.features(theta, batch.inputs, context)
        supervised = self.network.losses(phi, features, batch)
        if self.critic.is_scale_free:
            # Otherwise the extractor would shrink its features, and the head grow to make up.
            features *= tf.stop_gradient(self.network.head_norms(phi, batch.domains))
        auxiliary = self.settings.auxiliary_weight * self.critic(omega, features, context.mean)
        return tf.reduce_sum(supervised), tf.reduce_sum(auxiliary)

    def test_losses(
        self, theta: Weights, phi: Weights, batch: Batch, context: Context
    ) -> tf.Tensor:
        """Eq. 4: cross-entropy on each held-out domain, whatever loss the extractor trains with."""
        features = self.features(theta, batch.inputs, context)
        logits = self.network.logits(phi, features, batch.domains)
        if self.critic.is_scale_free:
            logits = _standardised(logits, self.network.real_classes(batch.domains), context)
        return tf.reduce_mean(cross_entropy(logits, batch.labels), axis=1)

    def metrics(
        self, supervised: tf.Tensor, auxiliary: tf.Tensor, batch: Batch
    ) -> dict[str, tf.Tensor]:
        domains = batch.domains.shape[0]
        return {"loss/supervised": supervised / domains, "loss/auxiliary": auxiliary / domains}

    def phases(self) -> list[Phase]:
        settings, steps = self.settings, self.config.steps
        meta_step = self.step if settings.meta_gradient == "exact" else self.first_order_step

        def critic_step(batches: Batches, context: Context) -> Update:
            update = meta_step(batches, context)
            return replace(update, gradients={"critic": update.gradients["critic"]})

        agg = Agg(self.network, self.sources, self.config)
        pretrain = round(settings.pretrain_share * steps)
        warmup = min(round(settings.warmup_share * steps), steps - pretrain)
        finetune = min(round(settings.finetune_share * steps), steps - pretrain - warmup)
        cycle = [(meta_step, 1), (self.fixed_critic_step, settings.meta_every - 1)]
        every_source = {"train": replace(self.draws["train"], domains=len(self.sources))}
        return [
            Phase(pretrain, [(agg.step, 1)], agg.draws),
            Phase(warmup, [(critic_step, 1)], self.draws),
            Phase(steps - pretrain - warmup - finetune, cycle, self.draws),
            Phase(finetune, [(self.fixed_critic_step, 1)], every_source),
        ]

    def warnings(self, history: Sequence[Record]) -> list[str]:
        def is_low(tag: str, limit: float) -> bool:
            latest = [record[tag] for record in history if tag in record][-5:]
            return bool(latest) and statistics.median(latest) < limit

        # The ratio misses it once the supervised gradient is tiny too, but a low softplus is flat.
        switched_off = is_low("loss/auxiliary", _VANISHED * self.settings.auxiliary_weight)
        if switched_off or is_low(_RATIO, _VANISHED):
            return ["the critic's gradient has vanished, so training ended as AGG's would"]
        return []


def _standardised(logits: tf.Tensor, real: tf.Tensor, context: Context) -> tf.Tensor:
    """Each domain's logits at one fixed deviation.

    Cross-entropy otherwise rewards longer logits, and so teaches a critic to undo its own penalty.
    """
    centred = logits - class_mean(logits, real)[..., None]
    variance = context.mean(tf.reduce_mean(class_mean(tf.square(centred), real), axis=1))
    return _LOGIT_DEVIATION * centred * tf.math.rsqrt(variance + 1e-12)[:, None, None]


def _meta_metrics(
    meta_loss: tf.Tensor, supervised_grad: Weights, auxiliary_grad: Weights
) -> dict[str, tf.Tensor]:
    norms = map(tf.linalg.global_norm, (auxiliary_grad, supervised_grad))
    return {"loss/meta": meta_loss, _RATIO: tf.math.divide_no_nan(*norms)}
