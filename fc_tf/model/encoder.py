"""One backbone's part of a model, as plain data: its architecture, where it is read, its weights.

A vision transformer's output is what pretraining kept. Texture, shape and fine parts, which often
tell a user's classes apart, are plainer in the patches of earlier blocks. Imports no TensorFlow.
"""

import functools
import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fc_tf.backbones import own, vit_tensors
from fc_tf.backbones.build import BackboneSettings
from fc_tf.backbones.entry import Architecture, Tensors, VitShape
from fc_tf.backbones.weights import named_variables
from fc_tf.utils.errors import UserError

if TYPE_CHECKING:
    from fc_tf.backbones.base import Backbone

POOLINGS = ("output", "middle", "centre", "spread")
"""A transformer's own features; the mean patch after two thirds of its blocks; and, before the last
block, the mean of the central patches and the deviation of all.
"""
TUNED = "tuned"
"""The output of a fine-tuned copy of the last stage."""


@dataclass(frozen=True, eq=False)
class Weights:
    """Arrays by name. They stay where they are, on disk or on the Hub, until they are read."""

    digest: str
    """Tells them from any others."""
    read: Callable[[], Tensors]

    @classmethod
    def of(cls, tensors: Tensors) -> "Weights":
        digest = hashlib.sha256()
        for name, tensor in tensors.items():
            digest.update(name.encode())
            digest.update(np.ascontiguousarray(tensor).data)
        return cls(digest.hexdigest()[:32], tensors.copy)

    @classmethod
    def of_stages(cls, *stages: Any) -> "Weights":
        return cls.of({name: one.numpy() for name, one in named_variables(stages).items()})


class Block(NamedTuple):
    """A run of a model's features."""

    backbone: str
    pooling: str
    width: int


@dataclass(frozen=True)
class Encoder:
    backbone: str
    revision: str
    """Of the published weights that it has, or that its training started from."""
    architecture: Architecture
    image_size: int
    channels: int
    width: int
    weights: Weights
    intermediates: bool = False
    """Whether it gives all of `POOLINGS`, each of length 1, and not its output as it is."""
    tuned: Weights | None = None
    """With `intermediates`: a second last stage."""

    @classmethod
    def pretrained(cls, settings: BackboneSettings) -> "Encoder":
        return _pretrained(settings, settings.revision)

    @classmethod
    def trained(cls, settings: BackboneSettings, backbone: "Backbone") -> "Encoder":
        """A snapshot of a backbone that was built from `settings`, whatever was done to it."""
        if own.is_keras_file(settings.backbone):
            return cls.of_keras(settings, backbone.extractor())
        weights, width = Weights.of_stages(*backbone.stages), backbone.stages[-1].output_shape[-1]
        return _described(settings, settings.architecture, width, weights)

    @classmethod
    def of_keras(cls, settings: BackboneSettings, network: Any) -> "Encoder":
        """A snapshot of any Keras model from pixels to features."""
        architecture, tensors = own.as_data(network)
        digest = hashlib.sha256(f"{architecture.config} {Weights.of(tensors).digest}".encode())
        weights = Weights(digest.hexdigest()[:32], tensors.copy)
        return _described(settings, architecture, network.output_shape[-1], weights)

    @property
    def transformer(self) -> VitShape | None:
        shape = self.architecture.shape
        return shape if isinstance(shape, VitShape) else None

    @property
    def blocks(self) -> list[Block]:
        poolings = POOLINGS if self.intermediates else POOLINGS[:1]
        tuned = [TUNED] if self.tuned else []
        return [Block(self.backbone, name, self.width) for name in (*poolings, *tuned)]

    @functools.cached_property
    def key(self) -> str:
        """Equal for encoders that compute the same, but for any tuned stage."""
        architecture = {**asdict(self.architecture), "config": ""}  # The digest covers that.
        return json.dumps([architecture, self.image_size, self.intermediates, self.weights.digest])

    def thinned(self, rows: tuple[int, ...]) -> "Encoder":
        """A transformer for smaller images, with these rows of its position embeddings.

        Columns are evenly spaced. Interpolation would blur the few embeddings that stand out.
        """
        assert self.transformer
        weights = _thinned(self.weights, self.transformer, rows)
        return replace(self, image_size=len(rows) * self.transformer.patch, weights=weights)

    def to_json(self) -> dict[str, Any]:
        digests = {"weights": self.weights.digest, "tuned": self.tuned and self.tuned.digest}
        names = "backbone", "revision", "image_size", "channels", "width", "intermediates"
        plain = {name: getattr(self, name) for name in names}
        return {**plain, "architecture": asdict(self.architecture), **digests}

    @classmethod
    def from_json(cls, content: Mapping[str, Any], find: Callable[[Any], Weights]) -> "Encoder":
        parts = {
            "architecture": Architecture.from_json(content["architecture"]),
            "weights": find(content["weights"]),
            "tuned": content["tuned"] and find(content["tuned"]),
        }
        return cls(**{**content, **parts})


def middle_block(shape: VitShape) -> int:
    return 2 * shape.blocks // 3


def central(side: int) -> slice:
    return slice(side // 4, side - side // 4)


def split_prefix(prefix: Any) -> tuple[Any, Any]:
    """A prefix is what all stages but the last give: three pooled rows, and then the tokens."""
    return prefix[:, : len(POOLINGS) - 1], prefix[:, len(POOLINGS) - 1 :]


@functools.lru_cache(2)
def _pretrained(settings: BackboneSettings, revision: str) -> Encoder:
    """The last two are kept: a search over a head's settings should not build them every time."""
    if not revision:
        return Encoder.trained(settings, settings.build())
    digest = f"{revision}/{settings.image_size}"
    if own.is_keras_file(settings.backbone):
        network = settings.build().extractor()
        architecture, tensors = own.as_data(network)
        weights = Weights(digest, tensors.copy)
        return _described(settings, architecture, network.output_shape[-1], weights)

    def read() -> Tensors:
        if not settings.weights:
            return settings.tensors()
        # Only building the network shows whether the user's file fits it.
        tensors = Weights.of_stages(*settings.build().stages).read()
        if replace(settings).revision != revision:  # A copy looks at the file again.
            raise UserError(f"`weights={settings.weights}` has changed since; load the model again")
        return tensors

    return _described(settings, settings.architecture, settings.entry.width, Weights(digest, read))


@functools.lru_cache(2)
def _thinned(whole: Weights, shape: VitShape, rows: tuple[int, ...]) -> Weights:
    """The same object each time, since engines keep what they built by that."""
    digest = f"{whole.digest}/{'-'.join(map(str, rows))}"
    return Weights(digest, lambda: vit_tensors.with_rows(whole.read(), shape, rows))


def _described(
    settings: BackboneSettings, architecture: Architecture, width: int, weights: Weights
) -> Encoder:
    name = settings.backbone
    name = Path(name).name if own.is_keras_file(name) else name  # A model holds no path.
    size, channels = settings.image_size, settings.channels
    return Encoder(name, settings.revision, architecture, size, channels, width, weights)
