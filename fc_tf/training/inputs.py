"""How a run reads its splits: as images, or through the cache of the frozen stages' outputs."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from fc_tf.backbones.base import Backbone
from fc_tf.data.benchmark import Benchmark, Split
from fc_tf.metrics.targets import FeaturesOf
from fc_tf.training.prefix import PrefixCache, PrefixSettings


class Inputs:
    def __init__(
        self, benchmark: Benchmark, backbone: Backbone, prefix_stages: int, config: PrefixSettings
    ) -> None:
        self.backbone, self.prefix_stages, self.config = backbone, prefix_stages, config
        self.train = [source.train for source in benchmark.sources]
        self.cache = None
        if config.cache_prefix and prefix_stages:
            cache = PrefixCache(backbone, prefix_stages, config)
            splits = [*self.train, *(target.test for target in benchmark.targets)]
            images = sum(len(split.store) for split in splits)
            self.cache = cache if cache.fits(images * (1 + config.cache_views)) else None

    def training_splits(self, draws: int) -> tuple[list[Split], int]:
        """The splits to stream, and how many cached views of each image they hold, if any.

        `draws` is the number of images the run will train on: too few do not repay the cache.
        """
        config = self.config
        views = 0 if config.augment == "none" else config.cache_views
        repays = 2 * draws >= sum(map(len, self.train))
        if self.cache and (views or (config.augment == "none" and repays)):
            return [self.cache.outputs(split, views) for split in self.train], max(views, 1)
        return self.train, 0

    def through(self, stages: Sequence[keras.Model]) -> FeaturesOf:
        """Reads a split through `stages`, which begin with the frozen ones, in float32."""
        layers = stages[self.prefix_stages :] if self.cache else [self.backbone.normalize, *stages]
        shape = self.cache.shape if self.cache else self.backbone.normalize.input_shape[1:]
        batch = int(np.clip(2**20 // np.prod(shape), 16, 256))

        @tf.function(input_signature=[tf.TensorSpec([None, *shape])], autograph=False)
        def forward(outputs: tf.Tensor) -> tf.Tensor:
            for layer in layers:
                outputs = layer(outputs, training=False)
            return outputs

        def features(split: Split) -> NDArray[Any]:
            split = self.cache.outputs(split) if self.cache else split
            chunks = (split.read(slice(i, i + batch)) for i in range(0, len(split), batch))
            return np.concatenate([forward(chunk.astype(np.float32)) for chunk in chunks])

        return features
