"""D-MTAE (Ghifary et al. 2015): from a corrupted image, rebuild its counterpart in every domain."""

from collections.abc import Mapping

import keras
import numpy as np
import tensorflow as tf

from fc_tf.data.stream import Batch
from fc_tf.methods.base import Group, Objective, Parameters, Phase, SampleSources, call
from fc_tf.methods.context import Context
from fc_tf.methods.network import pick
from fc_tf.methods.shallow import Array, Shallow

_MAX_SVM_IMAGES = 1000


class DMtae(Shallow):
    def make_encoder(self, flat: keras.KerasTensor) -> keras.KerasTensor:
        return keras.layers.Dense(self.settings.d_mtae_width, "sigmoid")(flat)

    def build(self) -> None:
        super().build()
        domains, rate = len(self.sources), self.settings.d_mtae_learning_rate
        shapes = (domains, self.settings.d_mtae_width, self.input_size), (domains, self.input_size)
        decoders = [keras.Variable(np.zeros(shape, keras.config.floatx())) for shape in shapes]
        self.groups["encoder"] = Group(self.encoder.variables, "adam", rate, weight_decay=3e-6)
        self.groups["decoders"] = Group(decoders, "adam", rate, weight_decay=3e-6)

    def objective(self, weights: Parameters, batch: Batch, context: Context) -> Objective:
        inputs = tf.cast(batch.inputs, keras.config.floatx())
        kept = context.noise("corruption", inputs.shape) >= self.settings.d_mtae_corruption
        codes = call(self.encoder, weights["encoder"], inputs * tf.cast(kept, inputs.dtype))
        kernels, biases = weights["decoders"]
        # Decoders stay in the sources' order, which spares copying them every step.
        rebuilt = tf.einsum("sih,thp->tsip", codes, kernels) + biases[:, None, None]
        flat = tf.reshape(inputs, [*inputs.shape[:2], -1])
        counterparts, exists = self.counterparts(flat, batch, context)
        errors = tf.reduce_sum(tf.square(pick(rebuilt, batch.domains) - counterparts), axis=-1)
        loss = tf.reduce_mean(exists * errors) / context.mean(tf.reduce_mean(exists))
        return loss, {"loss/reconstruction": loss}

    def counterparts(
        self, flat: tf.Tensor, batch: Batch, context: Context
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """What image i of domain s should become in domain t, as [t, s, i, ...], and if it can.

        In its own domain, itself. Elsewhere, the mean of the batch's images of its class, which
        gives the gradient of drawing one of them at random.
        """
        labels = tf.cast(batch.labels, flat.dtype)
        same = tf.cast(
            labels[None, :, :, None] == context.gather(labels)[:, None, None], flat.dtype
        )
        matches = tf.reduce_sum(same, axis=-1)
        means = tf.einsum("tsij,tjp->tsip", same, context.gather(flat))
        means /= tf.maximum(matches, 1)[..., None]
        is_own = tf.eye(flat.shape[0], dtype=tf.bool)[:, :, None, None]
        return tf.where(is_own, flat[None], means), tf.sign(matches)

    def phases(self) -> list[Phase]:
        return [*super().phases(), Phase(0, begin=self.fit)]

    def fit(self, sample: SampleSources) -> Mapping[str, list[Array]]:
        inputs, labels = map(np.concatenate, zip(*sample(_MAX_SVM_IMAGES), strict=True))
        return {"classifier": self.fit_svm(self.encoder(inputs).numpy(), labels)}
