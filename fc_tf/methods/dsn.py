"""Domain separation networks (Bousmalis et al. 2016), with a private encoder for each source.

Shared and private features together rebuild a thumbnail of the image; only shared ones classify.
"""

import keras
import tensorflow as tf

from fc_tf.backbones.base import in_series
from fc_tf.data.stream import Batch
from fc_tf.methods.adversary import discriminator, domain_losses, reverse
from fc_tf.methods.base import Group, Method, Objective, Parameters, call
from fc_tf.methods.context import Context
from fc_tf.methods.network import pick

_THUMBNAIL = 14


class Dsn(Method):
    earliest_stage = 0

    def build(self) -> None:
        width, domains, size = self.network.width, len(self.sources), self.config.image_size
        dense = keras.layers.Dense
        self.shrink = in_series(
            (size, size, self.config.channels),
            keras.layers.AveragePooling2D(size // _THUMBNAIL),
            keras.layers.Flatten(),
        )
        pixels = self.shrink.output_shape[-1]
        private = keras.initializers.RandomNormal(stddev=pixels**-0.5)((domains, pixels, width))
        self.decoder = in_series([width], dense(256, "relu"), dense(pixels))
        self.discriminator = discriminator(width, domains)
        self.groups["private"] = Group([keras.Variable(private)])
        self.groups["decoder"] = Group(self.decoder.variables)
        self.groups["discriminator"] = Group(self.discriminator.variables)

    def objective(self, weights: Parameters, batch: Batch, context: Context) -> Objective:
        settings = self.settings
        shared = self.features(weights["extractor"], batch.inputs, context)
        supervised = tf.reduce_mean(self.network.losses(weights["heads"], shared, batch))
        thumbnails = call(self.shrink, [], batch.inputs)
        private = tf.nn.relu(thumbnails @ pick(weights["private"][0], batch.domains))

        errors = call(self.decoder, weights["decoder"], shared + private) - thumbnails
        reconstruction = tf.reduce_mean(tf.math.reduce_variance(errors, axis=-1))
        directions = [_centred_unit_rows(context.gather(part)) for part in (private, shared)]
        difference = tf.reduce_mean(tf.square(tf.matmul(*directions, transpose_a=True)))
        opposed = reverse(shared, settings.dsn_similarity, context.step / self.config.steps)
        logits = call(self.discriminator, weights["discriminator"], opposed)
        domain = tf.reduce_mean(domain_losses(logits, batch))

        loss = supervised + domain
        loss += settings.dsn_reconstruction * reconstruction + settings.dsn_difference * difference
        return loss, {
            "loss/supervised": supervised,
            "loss/reconstruction": reconstruction,
            "loss/difference": difference,
            "loss/domain": domain,
        }


def _centred_unit_rows(features: tf.Tensor) -> tf.Tensor:
    return tf.math.l2_normalize(features - tf.reduce_mean(features, 1, keepdims=True), axis=-1)
