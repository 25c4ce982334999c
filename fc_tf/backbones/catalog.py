"""Every backbone that has a name, and how any other is found. Imports no TensorFlow."""

from fc_tf.backbones import hub, own
from fc_tf.backbones.entry import (
    DINOV2,
    FINE_TUNING,
    SIGLIP,
    Architecture,
    BackboneEntry,
    Checkpoint,
    ResNetShape,
    VitShape,
    resnet,
    vit,
)
from fc_tf.utils.errors import unknown

_APACHE, _BSD = "Apache-2.0", "BSD-3-Clause"
_ENTRIES = (
    BackboneEntry(
        "lenet", Architecture("lenet"), stages=3, width=128, min_size=16, pretrained=False
    ),
    resnet(
        "resnet18",
        Checkpoint("timm/resnet18.tv_in1k", "bbd144b3e5565108aad885f145491d11bc6ce807", _BSD),
        ResNetShape((2, 2, 2, 2)),
        size=112,
    ),
    resnet(
        "resnet50",
        Checkpoint("timm/resnet50.a1_in1k", "767268603ca0cb0bfe326fa87277f19c419566ef", _APACHE),
        ResNetShape((3, 4, 6, 3), bottleneck=True),
        size=112,
    ),
    BackboneEntry(
        "alexnet",
        Architecture("alexnet"),
        stages=7,
        width=4096,
        min_size=63,
        defaults={**FINE_TUNING, "image_size": 224, "frozen_stages": 5},
    ),
    vit(
        "dinov2_small",
        Checkpoint("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056", _APACHE),
        VitShape(width=384, heads=6, blocks=12, patch=14, hidden=1536, **DINOV2),
        size=168,
        # A short, fast pass over the last block alone: see docs/backbones.md.
        frozen_stages=11,
        steps=200,
        learning_rate=1e-4,
        lr_schedule="cosine",
        weight_decay=0,
    ),
    vit(
        "dinov2_base",
        Checkpoint("facebook/dinov2-base", "f9e44c814b77203eaa57a6bdbbd535f21ede1415", _APACHE),
        VitShape(width=768, heads=12, blocks=12, patch=14, hidden=3072, **DINOV2),
        size=168,
    ),
    vit(
        "siglip2_base",
        Checkpoint(
            "google/siglip2-base-patch16-224", "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2", _APACHE
        ),
        VitShape(width=768, heads=12, blocks=12, patch=16, hidden=3072, **SIGLIP),
        size=224,
    ),
)
BACKBONES = {entry.name: entry for entry in _ENTRIES}
PRETRAINED = [entry.name for entry in _ENTRIES if entry.pretrained]


def is_backbone(name: str) -> bool:
    return name in BACKBONES or name.startswith(hub.PREFIX) or own.is_keras_file(name)


def find_backbone(name: str) -> BackboneEntry:
    """By its name, as `hf:OWNER/NAME`, or as the path of a .keras file."""
    if not is_backbone(name):
        raise unknown("`backbone`", name, BACKBONES)
    if name in BACKBONES:
        return BACKBONES[name]
    return hub.describe(name) if name.startswith(hub.PREFIX) else own.describe(name)
