"""A backbone as settings name it. Only building it imports TensorFlow."""

import hashlib
import pkgutil
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from fc_tf.backbones import hub, own, vit_tensors
from fc_tf.backbones.catalog import find_backbone
from fc_tf.backbones.entry import Architecture, BackboneEntry, Checkpoint, Tensors, VitShape
from fc_tf.backbones.weights import assign, blaming, locate_weights, read_checkpoint
from fc_tf.utils.errors import UserError
from fc_tf.utils.isolation import seeded

if TYPE_CHECKING:
    from fc_tf.backbones.base import Backbone

_BUILDERS = {
    "lenet": "convnets:lenet",
    "alexnet": "convnets:alexnet",
    "resnet": "convnets:resnet",
    "vit": "vit:vit",
}


@dataclass(frozen=True)
class BackboneSettings:
    backbone: str
    image_size: int
    weights: str = ""
    channels: int = 3

    @classmethod
    def choose(cls, backbone: str, image_size: int = 0, weights: str = "") -> "BackboneSettings":
        """Checks them, short of a download. A size of 0 is the backbone's own."""
        entry = find_backbone(backbone)
        size = image_size or entry.defaults["image_size"]
        check_size(entry, size)
        if not entry.checkpoint or (weights and not weights.startswith(hub.PREFIX)):
            locate_weights(entry.name, weights)
        return cls(entry.name, size, weights)

    @property
    def entry(self) -> BackboneEntry:
        return find_backbone(self.backbone)

    @property
    def checkpoint(self) -> Checkpoint | None:
        """Where the weights are published, unless they are local or random."""
        if self.weights.startswith(hub.PREFIX):
            return hub.parse(self.weights)
        return None if self.weights else self.entry.checkpoint

    @property
    def architecture(self) -> Architecture:
        """Another checkpoint's weights take pixels as that checkpoint says."""
        named, checkpoint, usual = self.entry.architecture, self.checkpoint, self.entry.checkpoint
        # Asking only about a stranger's spares an offline run the download of a config.
        if not checkpoint or (usual and _family(checkpoint) == _family(usual)):
            return named
        told = hub.describe(self.weights).architecture
        return replace(named, mean=told.mean, deviation=told.deviation)

    @cached_property
    def revision(self) -> str:
        """Tells these weights from any others. Empty where they are random."""
        checkpoint = self.checkpoint
        if checkpoint and not self.weights:
            return f"{checkpoint.repository}@{checkpoint.revision}"
        path = locate_weights(self.backbone, self.weights)
        if own.is_keras_file(self.backbone):
            path = Path(self.backbone)
        if path is None:
            return ""
        if checkpoint:
            return f"{checkpoint.repository}@{path.parent.name}"
        with path.open("rb") as file:
            return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"

    def tensors(self) -> Tensors:
        """The pretrained weights, laid out for this size."""
        path = locate_weights(self.backbone, self.weights)
        assert path
        with blaming(path, self.backbone):
            tensors = read_checkpoint(path, skip=("text_model.", "logit_"))
            if isinstance(shape := self.entry.shape, VitShape):
                vit_tensors.for_images(tensors, shape, self.image_size // shape.patch)
        return tensors

    def build(self) -> "Backbone":
        path = locate_weights(self.backbone, self.weights)
        if own.is_keras_file(self.backbone):
            return own.load(self.entry, self.image_size)
        backbone = new_backbone(self.architecture, self.image_size, self.channels, bool(path))
        if path:
            with blaming(path, self.backbone):
                assign(backbone.stages, self.tensors())
        return backbone


def _family(checkpoint: Checkpoint) -> str:
    """timm names a network's several trainings by a tag after a dot, and prepares pixels alike."""
    return checkpoint.repository.partition(".")[0]


@seeded()
def new_backbone(architecture: Architecture, size: int, channels: int, blank: bool) -> "Backbone":
    """A catalogued network with random weights or, to save time, `blank` ones to be filled."""
    builder = pkgutil.resolve_name(f"{__package__}.{_BUILDERS[architecture.kind]}")
    return builder(architecture, size, channels, blank)


def check_size(entry: BackboneEntry, size: int) -> None:
    nearest = max(entry.min_size, round(size / entry.size_multiple) * entry.size_multiple)
    nearest = min(nearest, entry.max_size or nearest)
    if nearest != size:
        raise UserError(
            f"{entry.name} cannot take `image_size={size}`; the nearest size it can is {nearest}"
        )
