"""Rearranges the tensors of Hugging Face's DINOv2 and SigLIP to suit the layers of `vit`."""

import math
import re
from collections.abc import Sequence

import numpy as np

from fc_tf.backbones.entry import Tensors, VitShape

_POSITIONS = "embeddings.position_embeddings"
_SIGLIP_NAMES = {
    r"^(vision|text)_model\.": "",
    r"patch_embedding\.": "patch_embeddings.projection.",
    r"position_embedding\.weight": "position_embeddings",
    r"\.layers\.": ".layer.",
    r"\.layer_norm(\d)": r".norm\1",
    r"self_attn\.q_proj": "attention.attention.query",
    r"self_attn\.k_proj": "attention.attention.key",
    r"self_attn\.v_proj": "attention.attention.value",
    r"self_attn\.out_proj": "attention.output.dense",
    r"post_layernorm|final_layer_norm": "layernorm",
}
_BARE_PARAMETER = re.compile(r"norm\d?\.bias$|lambda1$|cls_token$|position_embeddings$|probe$")


def for_images(tensors: Tensors, shape: VitShape, grid: int) -> None:
    if shape.pooling == "attention":
        _rename(tensors)
        _split_pooling(tensors, shape)
    positions = tensors[_POSITIONS].reshape(-1, shape.width)
    own, patches = np.split(positions, [shape.class_tokens])
    tensors[_POSITIONS] = np.concatenate([own, _resized(patches, grid)], dtype=np.float32)
    _lay_out(tensors, shape.blocks, last_is_first_only=shape.pooling == "class_token")


def for_text(tensors: Tensors, shape: VitShape) -> None:
    _rename(tensors)
    _lay_out(tensors, shape.blocks, last_is_first_only=True)


def with_rows(tensors: Tensors, shape: VitShape, rows: Sequence[int]) -> Tensors:
    """Of tensors `for_images`: a copy with the positions of these rows, and of as many columns."""
    name = f"{_POSITIONS}.weight"
    own, patches = np.split(tensors[name].reshape(-1, shape.width), [shape.class_tokens])
    side = math.isqrt(len(patches))
    columns = np.linspace(0, side - 1, len(rows)).round().astype(int)
    kept = patches[np.add.outer(side * np.array(rows), columns).ravel()]
    return {**tensors, name: np.concatenate([own, kept]).reshape(-1, 1)}


def _rename(tensors: Tensors) -> None:
    for stored in list(tensors):
        name = stored
        for pattern, replacement in _SIGLIP_NAMES.items():
            name = re.sub(pattern, replacement, name)
        tensors[name] = tensors.pop(stored)


def _split_pooling(tensors: Tensors, shape: VitShape) -> None:
    """The keys' bias moves every score alike, so it is left out."""
    query, key, value = np.split(tensors.pop("head.attention.in_proj_weight"), 3)
    query_bias, _, value_bias = np.split(tensors.pop("head.attention.in_proj_bias"), 3)
    tensors["head.query.weight"], tensors["head.query.bias"] = query, query_bias
    tensors["head.key.weight"] = key.reshape(shape.heads, -1, shape.width)
    tensors["head.value.weight"] = value.reshape(shape.heads, -1, shape.width)
    tensors["head.value.bias"] = value_bias.reshape(shape.heads, -1)


def _lay_out(tensors: Tensors, blocks: int, last_is_first_only: bool) -> None:
    """Fuses each block's projections, and turns bare parameters into kernels."""
    for index in range(blocks):
        fused = "key_value" if last_is_first_only and index == blocks - 1 else "query_key_value"
        for kind in ("weight", "bias"):
            name = f"encoder.layer.{index}.attention.attention.{{}}.{kind}".format
            parts = [tensors.pop(name(part)) for part in fused.split("_")]
            tensors[name(fused)] = np.concatenate(parts)
    for parameter in list(filter(_BARE_PARAMETER.search, tensors)):
        tensors[f"{parameter}.weight"] = tensors.pop(parameter).reshape(-1, 1)


def _resized(positions: np.ndarray, grid: int) -> np.ndarray:
    """[side², width] to [grid², width]."""
    side, width = math.isqrt(len(positions)), positions.shape[1]
    bicubic, square = _bicubic(side, grid), positions.reshape(side, side, width)
    return np.einsum("yi,xj,ijc->yxc", bicubic, bicubic, square, optimize=True).reshape(-1, width)


def _bicubic(old: int, new: int) -> np.ndarray:
    """PyTorch's bicubic resize as a matrix, [new, old]: Keys's kernel, with the edges repeated."""
    a = -0.75
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    d = np.abs(centres - taps)
    near, far = (a + 2) * d**3 - (a + 3) * d**2 + 1, a * (d**3 - 5 * d**2 + 8 * d - 4)
    return np.einsum("nt,nto->no", np.where(d <= 1, near, far), np.eye(old)[taps.clip(0, old - 1)])
