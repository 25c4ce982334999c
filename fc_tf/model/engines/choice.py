"""`engine`. Imports neither TensorFlow nor LiteRT."""

import importlib.util
from collections.abc import Sequence

from fc_tf.backbones import own
from fc_tf.backbones.catalog import find_backbone
from fc_tf.backbones.entry import VitShape
from fc_tf.model.card import Block
from fc_tf.utils.errors import UserError
from fc_tf.utils.hardware import has_cuda, has_gpu

AUTO, FLOAT32, LITERT, INT8 = ENGINES = "auto", "float32", "litert", "int8"

_FIRST_BACKBONES = ("lenet", "resnet18", "resnet50", "alexnet", "dinov2_small")
"""Their features were exact in the first release, and stay so unless `engine` is given."""


def choose(asked: str, blocks: Sequence[Block]) -> str:
    """The engine for a network of these blocks."""
    if not asked and len(blocks) <= 1 and all(b.backbone in _FIRST_BACKBONES for b in blocks):
        return FLOAT32
    has_litert = importlib.util.find_spec("ai_edge_litert") is not None
    if asked in ("", AUTO):
        if not has_litert or (has_gpu() and has_cuda()):
            return FLOAT32
        return INT8 if are_transformers(blocks) else LITERT
    if asked != FLOAT32 and not has_litert:
        raise UserError(f"`engine={asked}` needs the package ai-edge-litert; use `engine=float32`")
    if asked == INT8 and not are_transformers(blocks):
        raise UserError("`engine=int8` is for DINOv2 and SigLIP; use `engine=litert` or float32")
    return asked


def are_transformers(blocks: Sequence[Block]) -> bool:
    names = {block.backbone for block in blocks}
    if not names or any(map(own.is_keras_file, names)):
        return False
    try:
        return all(isinstance(find_backbone(name).shape, VitShape) for name in names)
    except UserError:  # A saved model must run where its checkpoint's config cannot be had.
        return False
