"""An extractor of several trunks, each perhaps with a tuned copy of its last stage."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import keras
import tensorflow as tf
from keras import ops

from fc_tf.data.images.decoder import Pixels
from fc_tf.model.card import Block
from fc_tf.model.extractor import Extractor
from fc_tf.model.feature_cache import FeatureCache, Floats
from fc_tf.model.forward import Forward, Traced, variables_of
from fc_tf.model.trunk import Trunk, unit_length
from fc_tf.model.views import VIEWS, Reader, joined_features, tokens_of, views_of


@dataclass(frozen=True)
class Branch:
    """Gives the trunk's views, and then the tuned stage's output, each of length 1."""

    trunk: Trunk
    tuned: keras.Model | None = None

    @property
    def blocks(self) -> list[Block]:
        views = VIEWS if self.tuned is None else (*VIEWS, "tuned")
        return [Block.of(self.trunk.settings, view) for view in views]

    @property
    def models(self) -> list[keras.Model]:
        return self.trunk.models if self.tuned is None else [*self.trunk.models, self.tuned]

    @cached_property
    def identity(self) -> str:
        if self.tuned is None or not self.trunk.identity:
            return self.trunk.identity
        digest = hashlib.sha256(b"".join(weights.tobytes() for weights in self.tuned.get_weights()))
        return f"{self.trunk.identity}+{digest.hexdigest()[:24]}"

    @property
    def reader(self) -> Reader:
        """Nothing is traced until it is run."""
        return Reader(
            self.trunk.identity,
            self.trunk.settings.image_size,
            lambda pixels: self.trunk.run_lower(pixels),
            lambda tokens: self.trunk.run_last(tokens),
            self.tuned and (lambda tokens: self.run_tuned(tokens)),
        )

    def graph(self, images: tf.Tensor) -> list[tf.Tensor]:
        return self.at_own_size(self.trunk.resized(images))

    def at_own_size(self, pixels: tf.Tensor) -> list[tf.Tensor]:
        """In Keras's operations, so that it can make a Keras model too."""
        prefix = self.trunk.lower(pixels)
        blocks = [self.trunk.last_stage(tokens_of(prefix)), *ops.unstack(views_of(prefix), axis=1)]
        if self.tuned is not None:
            blocks.append(self.tuned(tokens_of(prefix)))
        return [unit_length(block) for block in blocks]

    @cached_property
    def run_tuned(self) -> Forward:
        return Forward.of([self.tuned])


class JoinedExtractor(Extractor):
    """It takes one image, at the largest of its backbones' sizes."""

    def __init__(self, branches: Sequence[Branch]) -> None:
        self.branches = branches

    @property
    def blocks(self) -> tuple[Block, ...]:
        return tuple(block for branch in self.branches for block in branch.blocks)

    @property
    def identity(self) -> str:
        names = [branch.identity for branch in self.branches]
        return " ".join(names) if all(names) else ""

    def features(self, pixels: Pixels, cache: FeatureCache) -> Floats:
        readers = [branch.reader for branch in self.branches]
        # Under the name that the saved model has too.
        return cache.through(
            self.identity, lambda rows: joined_features(readers, rows, cache), pixels
        )

    def trace(self) -> Traced:
        def extract(images: tf.Tensor) -> tf.Tensor:
            return tf.concat([x for branch in self.branches for x in branch.graph(images)], axis=1)

        size = max(branch.trunk.settings.image_size for branch in self.branches)
        models = [model for branch in self.branches for model in branch.models]
        return Traced(
            extract, tf.TensorSpec([None, size, size, 3], tf.uint8), variables_of(*models)
        )
