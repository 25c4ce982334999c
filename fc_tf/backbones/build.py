"""A backbone as settings name it. Only `build` imports TensorFlow."""

import hashlib
import pkgutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from fc_tf.backbones import hub, own
from fc_tf.backbones.catalog import find_backbone
from fc_tf.backbones.entry import BackboneEntry
from fc_tf.backbones.weights import locate_weights
from fc_tf.utils.errors import UserError
from fc_tf.utils.isolation import load_tensorflow

if TYPE_CHECKING:
    from fc_tf.backbones.base import Backbone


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

    @cached_property
    def revision(self) -> str:
        """Tells these weights from any others. Empty where they are random."""
        checkpoint = self.entry.checkpoint
        if checkpoint and not self.weights:
            return f"{checkpoint.repository}@{checkpoint.revision}"
        path = locate_weights(self.backbone, self.weights)
        if own.is_keras_file(self.backbone):
            path = Path(self.backbone)
        if path is None:
            return ""
        if self.weights.startswith(hub.PREFIX):
            return f"{hub.parse(self.weights).repository}@{path.parent.name}"
        with path.open("rb") as file:
            return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"

    def build(self) -> "Backbone":
        return self.build_with(locate_weights(self.backbone, self.weights))

    def build_with(self, weights: Path | None) -> "Backbone":
        load_tensorflow()
        builder = pkgutil.resolve_name(f"{__package__}.{self.entry.builder}")
        return builder(self.entry, self.image_size, self.channels, weights)


def check_size(entry: BackboneEntry, size: int) -> None:
    nearest = max(entry.min_size, round(size / entry.size_multiple) * entry.size_multiple)
    nearest = min(nearest, entry.max_size or nearest)
    if nearest != size:
        raise UserError(
            f"{entry.name} cannot take `image_size={size}`; the nearest size it can is {nearest}"
        )
