"""Small models of each make, whose every weight is random."""

from dataclasses import replace

import keras
import numpy as np

from fc_tf.backbones.build import BackboneSettings, new_backbone
from fc_tf.backbones.entry import DINOV2, SIGLIP, Architecture, VitShape
from fc_tf.data.images.preprocess import Preprocess
from fc_tf.model.card import Card
from fc_tf.model.encoder import Encoder, Weights
from fc_tf.model.head import LinearHead
from fc_tf.model.model import Model
from fc_tf.utils.cache import NO_CACHE


def with_head(*encoders, seed=0):
    rng, width = np.random.default_rng(seed), sum(b.width for e in encoders for b in e.blocks)
    head = LinearHead(rng.normal(0, 0.1, width), rng.normal(0, 0.3, (width, 3)), np.arange(3) / 9)
    size = max(encoder.image_size for encoder in encoders)
    return Model(Preprocess(size), encoders, head, Card(("a", "b", "c")), cache=NO_CACHE)


def transformer(family, size, seed=0, tuned=False):
    rng = np.random.default_rng(seed)

    def shaken(*stages):
        tensors = Weights.of_stages(*stages).read()
        noise = {name: np.float32(rng.normal(0, 0.1, one.shape)) for name, one in tensors.items()}
        return Weights.of({name: one + noise[name] for name, one in tensors.items()})

    architecture = Architecture("vit", VitShape(32, 2, blocks=2, patch=4, hidden=48, **family))
    stages = new_backbone(architecture, size, 3, blank=True).stages
    encoder = Encoder(f"tiny_{family['pooling']}", "", architecture, size, 3, 32, shaken(*stages))
    return replace(encoder, intermediates=True, tuned=shaken(stages[-1])) if tuned else encoder


def blend():
    """Made as `fit`'s default is."""
    return with_head(transformer(SIGLIP, 32, tuned=True), transformer(DINOV2, 24, tuned=True))


def of_keras(*layers, size=8, channels=3):
    network = keras.Sequential([keras.Input((size, size, channels)), *layers])
    return Encoder.of_keras(BackboneSettings("lenet", size, channels=channels), network)


def convolution():
    first = keras.layers.Conv2D(4, 3, kernel_initializer=keras.initializers.HeNormal(seed=0))
    return of_keras(keras.layers.Rescaling(1 / 255), first, keras.layers.Flatten())


class Doubling(keras.layers.Layer):
    def call(self, inputs):
        return 2 * inputs


MAKES = {
    "blend": blend,
    "transformer": lambda: with_head(transformer(DINOV2, 24)),
    "grey lenet": lambda: with_head(Encoder.pretrained(BackboneSettings("lenet", 16, channels=1))),
    "keras": lambda: with_head(convolution()),
    "own code": lambda: with_head(
        of_keras(keras.layers.Rescaling(1 / 999), Doubling(), keras.layers.Flatten())
    ),
}
