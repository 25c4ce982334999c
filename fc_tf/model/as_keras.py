"""Any model's extractor as a Keras model. A SavedModel holds none, so there it is built anew."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import keras
from keras import KerasTensor, layers, ops

from fc_tf.backbones import own
from fc_tf.backbones.base import in_series
from fc_tf.backbones.build import BackboneSettings
from fc_tf.model.card import Block, by_branch
from fc_tf.model.extractor import (
    LUMA,
    Extractor,
    KerasExtractor,
    PretrainedExtractor,
    StoredExtractor,
)
from fc_tf.model.joined import Branch, JoinedExtractor
from fc_tf.model.trunk import Trunk
from fc_tf.training.run_folder import RunFolder
from fc_tf.utils.errors import UserError

if TYPE_CHECKING:
    from fc_tf.model.model import Model


@dataclass(frozen=True, eq=False)
class Source:
    """An extractor to convert, with what it takes to build it again."""

    given: Extractor
    blocks: Sequence[Block]
    cache_root: Path | None

    @classmethod
    def of(cls, model: "Model") -> "Source":
        return cls(model.extractor.exact, model.card.blocks, model.cache.root)

    @cached_property
    def extractor(self) -> Any:
        """One that holds Keras models: a `JoinedExtractor`, or else one with a `network`."""
        return _rebuilt(self.given, self) if isinstance(self.given, StoredExtractor) else self.given


def network_of(model: "Model") -> keras.Model:
    """From float pixels, [N, size, size, 3], to features."""
    pixels = keras.Input((model.preprocess.size, model.preprocess.size, 3))
    return keras.Model(pixels, _features(Source.of(model).extractor, pixels), name="network")


def resized(images: KerasTensor, size: int) -> KerasTensor:
    """As `fc_tf.data.images.resize`. Keras does not antialias unless it is told to."""
    return ops.round(layers.Resizing(size, size, antialias=True)(images))


def cannot_convert(reason: str) -> UserError:
    return UserError(f"this model cannot become a Keras model: {reason}; use `format=savedmodel`")


def _features(extractor: Extractor, pixels: KerasTensor) -> KerasTensor:
    if isinstance(extractor, JoinedExtractor):
        branches = enumerate(extractor.branches, start=1)
        return ops.concatenate([_branch(b, f"branch{number}", pixels) for number, b in branches], 1)
    assert isinstance(extractor, KerasExtractor | PretrainedExtractor)
    if extractor.network.input_shape[-1] == 1:
        luma = layers.Rescaling([weight for (weight,) in LUMA])(pixels)
        pixels = ops.round(ops.sum(luma, axis=-1, keepdims=True))
    return extractor.network(pixels)


def _branch(branch: Branch, name: str, pixels: KerasTensor) -> KerasTensor:
    """Backbones name their stages alike, which Keras allows only in models of their own."""
    if tuned := branch.tuned:
        branch = replace(branch, tuned=in_series(tuned.input_shape[1:], tuned, name="tuned"))
    size = branch.trunk.settings.image_size
    inputs = keras.Input((size, size, 3))
    network = keras.Model(inputs, ops.concatenate(branch.at_own_size(inputs), 1), name=name)
    return network(pixels if pixels.shape[1] == size else resized(pixels, size))


def _rebuilt(stored: StoredExtractor, source: Source) -> Extractor:
    run, blocks = RunFolder(stored.export.parent), source.blocks
    if stored.export == run.export and run.extractor.is_file():
        try:
            return KerasExtractor(keras.saving.load_model(run.extractor, compile=False))
        except Exception:  # Keras's, HDF5's and the archive's share no other base.
            raise cannot_convert(f"Keras cannot load {run.extractor}") from None
    if not blocks:
        raise cannot_convert("the release that saved it did not record its backbone")
    weights = stored.traced.weights
    extractor: Extractor
    if len(blocks) > 1:
        extractor = JoinedExtractor([_empty_branch(own, source) for own in by_branch(blocks)])
    else:
        is_grey = blocks[0].backbone == "lenet" and weights[0].shape[2] == 1
        extractor = _empty(blocks[0], source, channels=1 if is_grey else 3)
    places = extractor.traced.weights
    if [place.shape for place in places] != [weight.shape for weight in weights]:
        raise cannot_convert(f"its network is more than {blocks[0].backbone}")
    for place, weight in zip(places, weights, strict=True):
        place.assign(weight)
    return extractor


def _empty_branch(blocks: Sequence[Block], source: Source) -> Branch:
    trunk = Trunk(_empty(blocks[0], source))
    is_tuned = blocks[-1].view == "tuned"
    return Branch(trunk, keras.models.clone_model(trunk.last_stage) if is_tuned else None)


def _empty(block: Block, source: Source, channels: int = 3) -> PretrainedExtractor:
    """The block's backbone, whose published weights are neither needed nor downloaded."""
    name = block.backbone
    if own.is_keras_file(name):
        name = str(own.find_again(name, source.cache_root) or "")
        if not name:
            raise cannot_convert(f"{block.backbone}, its backbone, is not in the current folder")
    extractor = PretrainedExtractor(BackboneSettings(name, block.image_size, channels=channels))
    extractor.backbone = extractor.settings.build_with(None)
    return extractor
