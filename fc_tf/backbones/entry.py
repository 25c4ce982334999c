"""What is known of a backbone without importing TensorFlow."""

from dataclasses import dataclass, field

from fc_tf.utils.settings import Settings

Colour = tuple[float, float, float]

FINE_TUNING: Settings = {
    "steps": 400,
    "batch_size": 16,
    "meta_batch_size": 16,
    "meta_train_domains": 0,
    "optimizer": "adam",
    "learning_rate": 3e-5,
    "head_init": "fitted",
    # The authors' weight for photographs. At 1, a new critic outweighs the supervised loss.
    "auxiliary_weight": 0.01,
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
    class_token: bool
    """DINOv2 has one, and scales its branches. SigLIP pools by attention, in a stage of its own."""


@dataclass(frozen=True)
class BackboneEntry:
    name: str
    builder: str
    """A function in this package, as "module:function", imported only when it is needed."""
    stages: int
    width: int
    """Of the features; 0 where only building the network would tell."""
    min_size: int
    max_size: int | None = None
    size_multiple: int = 1
    pretrained: bool = True
    checkpoint: Checkpoint | None = None
    shape: ResNetShape | VitShape | None = None
    mean: Colour = (0.485, 0.456, 0.406)
    deviation: Colour = (0.229, 0.224, 0.225)
    defaults: Settings = field(default_factory=dict)
    """Settings that suit this backbone, used where the user gives none."""


def resnet(name: str, checkpoint: Checkpoint, shape: ResNetShape) -> BackboneEntry:
    return BackboneEntry(
        name,
        "resnet:resnet",
        stages=4,
        width=2048 if shape.bottleneck else 512,
        min_size=16,
        checkpoint=checkpoint,
        shape=shape,
        defaults={**FINE_TUNING, "image_size": 112, "frozen_stages": 3 if shape.bottleneck else 2},
    )


def vit(name: str, checkpoint: Checkpoint, shape: VitShape, size: int) -> BackboneEntry:
    stages = shape.blocks if shape.class_token else shape.blocks + 1
    half = (0.5, 0.5, 0.5)
    return BackboneEntry(
        name,
        "vit:vit",
        stages,
        shape.width,
        min_size=shape.patch,
        size_multiple=shape.patch,
        checkpoint=checkpoint,
        shape=shape,
        mean=BackboneEntry.mean if shape.class_token else half,
        deviation=BackboneEntry.deviation if shape.class_token else half,
        defaults={**FINE_TUNING, "image_size": size, "frozen_stages": max(stages - 2, 0)},
    )
