"""How a run reads its splits: as images, or through the cache of the frozen stages' outputs."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from fc_tf.backbones.base import Backbone
from fc_tf.data.augment import Augmentation, augment
from fc_tf.data.benchmark import Benchmark, Split
from fc_tf.metrics.targets import FeaturesOf
from fc_tf.model.engines.tensorflow import Forward
from fc_tf.utils.cache import Cache
from fc_tf.utils.files import sync
from fc_tf.utils.progress import progress_bar

FORMAT = 2
"""Part of each file's name."""
MAX_BYTES = 20 * 2**30
_BATCH = 32


@dataclass(frozen=True)
class PrefixSettings(Augmentation):
    backbone: str
    cache_prefix: bool
    cache_views: int
    cache_root: Path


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
        forward = Forward.of(layers, shape)

        def features(split: Split) -> NDArray[Any]:
            split = self.cache.outputs(split) if self.cache else split
            return forward(split.store, split.rows)

        return features


class PrefixCache:
    """The frozen stages' outputs on disk, shared by every run that has the same prefix.

    Rows are computed when first asked for. A byte each, at the file's end, marks them.
    """

    def __init__(self, backbone: Backbone, stages: int, config: PrefixSettings) -> None:
        self.config = config
        self.layers = [backbone.normalize, *backbone.stages[:stages]]
        self.shape = self.layers[-1].output_shape[1:]
        self.row_bytes = 4 * math.prod(self.shape)
        self.digest = hashlib.sha256(f"{FORMAT}/{config.backbone}/{self.shape}".encode())
        for layer in self.layers:
            for variable in layer.variables:
                self.digest.update(variable.numpy().tobytes())

    def fits(self, images: int) -> bool:
        return images * self.row_bytes <= MAX_BYTES

    def outputs(self, split: Split, views: int = 0) -> Split:
        """The split with outputs in place of images: of each as it is, or of augmented views."""
        config, length = self.config, len(split.store)
        digest = self.digest.copy()
        digest.update(split.key.encode() or np.ascontiguousarray(split.store).data)
        if views:
            digest.update(f"{views}/{config.augment}/{config.crop_padding}".encode())
        rows = length * max(views, 1)
        flags_start = rows * self.row_bytes
        path = Cache(config.cache_root).folder("prefix") / f"{digest.hexdigest()[:32]}.float32"
        _reserve(path, flags_start + rows)

        wanted = (length * np.arange(max(views, 1))[:, None] + split.rows).ravel()
        missing = np.unique(wanted[np.fromfile(path, np.uint8, offset=flags_start)[wanted] == 0])
        starts = range(0, len(missing), _BATCH)
        # Plain writes, as a full disk kills a process that writes through a memory map.
        with path.open("r+b") as file:
            for start in progress_bar(starts, "caching frozen stages", delay=2):
                chunk = missing[start : start + _BATCH]
                padded = np.resize(chunk, _BATCH)
                outputs = self._compute(split.store[padded % length], padded, bool(views)).numpy()
                for row, output in zip(chunk.tolist(), outputs, strict=False):
                    file.seek(row * self.row_bytes)
                    file.write(output.tobytes())
                # Synced before they are marked, or a power cut could leave zeros for good.
                file.flush()
                sync(path)
                for row in chunk.tolist():
                    file.seek(flags_start + row)
                    file.write(b"\1")
        return replace(split, store=np.memmap(path, np.float32, "r", shape=(rows, *self.shape)))

    @tf.function(autograph=False)
    def _compute(self, images: tf.Tensor, rows: tf.Tensor, augmented: bool) -> tf.Tensor:
        if augmented:
            # Seeded by the row alone, so that a view is the same whichever run computes it.
            images = tf.map_fn(
                lambda pair: augment(pair[0][None], tf.stack([pair[1], pair[1]]), self.config)[0],
                (images, rows),
                fn_output_signature=tf.uint8,
            )
        outputs = tf.cast(images, tf.float32)
        for layer in self.layers:
            outputs = layer(outputs, training=False)
        return outputs


def _reserve(path: Path, size: int) -> None:
    """A sparse file of `size` bytes; one that exists keeps its content."""
    with path.open("ab") as file:
        if file.tell() < size:
            file.truncate(size)
