"""What is known of a backbone without importing TensorFlow."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from fc_tf.utils.settings import Settings

Colour = tuple[float, ...]
Tensors = dict[str, np.ndarray]
"""Weights by name, each as its Keras layer holds it."""

FINE_TUNING: Settings = {
    "steps": 400,
    "batch_size": 16,
    "meta_batch_size": 16,
    "meta_train_domains": 0,
    "optimizer": "adam",
    "learning_rate": 3e-5,
    "head_init": "fitted",
    "log_every": 10,
    "eval_every": 100,
    "checkpoint_every": 100,
    "steps_per_call": 2,
}


@dataclass(frozen=True)
class Checkpoint:
    """Weights on Hugging Face."""

    repository: str
    revision: str | None = None
    licence: str = ""


@dataclass(frozen=True)
class ResNetShape:
    depths: tuple[int, ...]
    bottleneck: bool = False


@dataclass(frozen=True)
class VitShape:
    width: int
    heads: int
    blocks: int
    patch: int
    hidden: int
    pooling: Literal["class_token", "attention"]
    """Attention pools in a stage of its own."""
    layer_scale: bool
    activation: Literal["gelu", "gelu_tanh"]
    epsilon: float = 1e-6

    @property
    def class_tokens(self) -> int:
        return int(self.pooling == "class_token")

    @property
    def stages(self) -> int:
        return self.blocks + (self.pooling == "attention")


DINOV2: dict[str, Any] = {"pooling": "class_token", "layer_scale": True, "activation": "gelu"}
SIGLIP: dict[str, Any] = {"pooling": "attention", "layer_scale": False, "activation": "gelu_tanh"}


@dataclass(frozen=True)
class Architecture:
    """All that building a network takes, so that a saved model needs no catalogue."""

    kind: str
    """One of "lenet", "alexnet", "resnet" or "vit". Or "keras" or "graph": see `own`."""
    shape: ResNetShape | VitShape | None = None
    mean: Colour = (0.485, 0.456, 0.406)
    deviation: Colour = (0.229, 0.224, 0.225)
    """Both of pixels from 0 to 1."""
    config: str = ""
    """That of a "keras" network, as JSON."""

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Architecture":
        kind, shape = content["kind"], content["shape"]
        if kind == "resnet":
            shape = ResNetShape(tuple(shape["depths"]), shape["bottleneck"])
        elif kind == "vit":
            shape = VitShape(**shape)
        colours = tuple(content["mean"]), tuple(content["deviation"])
        return cls(kind, shape, *colours, content["config"])


@dataclass(frozen=True)
class BackboneEntry:
    name: str
    architecture: Architecture
    stages: int
    width: int
    """Of the features; 0 where only building the network would tell."""
    min_size: int
    max_size: int | None = None
    size_multiple: int = 1
    pretrained: bool = True
    checkpoint: Checkpoint | None = None
    defaults: Settings = field(default_factory=dict)
    """Settings that suit this backbone, used where the user gives none."""

    @property
    def shape(self) -> ResNetShape | VitShape | None:
        return self.architecture.shape


def resnet(name: str, checkpoint: Checkpoint, shape: ResNetShape, size: int) -> BackboneEntry:
    return BackboneEntry(
        name,
        Architecture("resnet", shape),
        stages=4,
        width=2048 if shape.bottleneck else 512,
        min_size=16,
        checkpoint=checkpoint,
        defaults={**FINE_TUNING, "image_size": size, "frozen_stages": 3 if shape.bottleneck else 2},
    )


def vit(
    name: str, checkpoint: Checkpoint, shape: VitShape, size: int, **training: Any
) -> BackboneEntry:
    architecture = Architecture("vit", shape)
    if shape.pooling == "attention":  # SigLIP takes pixels from -1 to 1.
        architecture = replace(architecture, mean=(0.5, 0.5, 0.5), deviation=(0.5, 0.5, 0.5))
    return BackboneEntry(
        name,
        architecture,
        shape.stages,
        shape.width,
        min_size=shape.patch,
        size_multiple=shape.patch,
        checkpoint=checkpoint,
        defaults={
            **FINE_TUNING,
            "image_size": size,
            "frozen_stages": max(shape.stages - 2, 0),
            **training,
        },
    )
