"""DINOv2's ViT-S/14 (Oquab et al. 2023), with layers named as in Hugging Face's checkpoint.

Inside a block the tokens are the rows of one matrix, [N * tokens, width], so that each dense layer
is a plain matrix product that TensorFlow fuses with its bias and activation.
"""

import math
from functools import partial

import numpy as np
from keras import KerasTensor, layers, ops

from fc_tf.models.backbones.base import Backbone
from fc_tf.models.backbones.parts import as_stages, imagenet_normalize, linear
from fc_tf.models.backbones.weights import Tensors, load_weights, locate_weights

_PATCH, _WIDTH, _HEADS, _BLOCKS = 14, 384, 6, 12
_HEAD_WIDTH = _WIDTH // _HEADS


def dinov2_small(size: int, weights: str) -> Backbone:
    path = locate_weights("dinov2_small", weights)
    init = "zeros" if path else "glorot_uniform"

    def stage(index: int, x: KerasTensor) -> KerasTensor:
        if index == 0:
            x = _embed(x, init)
        tokens, is_last = x.shape[1], index == _BLOCKS - 1
        x = _block(x, f"encoder.layer.{index}", init, class_token_only=is_last)
        return _norm(x, "layernorm") if is_last else ops.reshape(x, (-1, tokens, _WIDTH))

    stages = as_stages(size, [partial(stage, index) for index in range(_BLOCKS)])
    if path:
        load_weights("dinov2_small", path, stages, partial(_adapt, grid=size // _PATCH))
    return Backbone(imagenet_normalize(size), stages)


def _embed(images: KerasTensor, init: str) -> KerasTensor:
    name = "embeddings.patch_embeddings.projection"
    patches = layers.Conv2D(_WIDTH, _PATCH, _PATCH, kernel_initializer=init, name=name)(images)
    patches = layers.Reshape((-1, _WIDTH))(patches)
    tokens = patches.shape[1] + 1
    class_token = _parameter(patches[:, 0], _WIDTH, "embeddings.cls_token", init)
    positions = _parameter(patches[:1, 0], tokens * _WIDTH, "embeddings.position_embeddings", init)
    x = layers.Concatenate(axis=1)([layers.Reshape((1, _WIDTH))(class_token), patches])
    return layers.Add()([x, layers.Reshape((tokens, _WIDTH))(positions)])


def _block(inputs: KerasTensor, name: str, init: str, class_token_only: bool) -> KerasTensor:
    def dense(x: KerasTensor, units: int, part: str, activation: str | None = None) -> KerasTensor:
        return linear(units, f"{name}.{part}", kernel_initializer=init, activation=activation)(x)

    def add_scaled(x: KerasTensor, branch: KerasTensor, part: str) -> KerasTensor:
        scale = _parameter(x[:1, :], _WIDTH, f"{name}.{part}.lambda1", "ones")
        return layers.Add()([x, layers.Multiply()([branch, scale])])

    tokens = inputs.shape[1]
    x = ops.reshape(inputs, (-1, _WIDTH))
    normed = _norm(x, f"{name}.norm1")
    if class_token_only:
        x = inputs[:, 0]
        (query,) = _heads(dense(normed[::tokens, :], _WIDTH, "attention.attention.query"), 1)
        key, value = _heads(dense(normed, 2 * _WIDTH, "attention.attention.key_value"), tokens)
    else:
        fused = dense(normed, 3 * _WIDTH, "attention.attention.query_key_value")
        query, key, value = _heads(fused, tokens)
    attended = dense(_attend(query, key, value), _WIDTH, "attention.output.dense")
    x = add_scaled(x, attended, "layer_scale1")
    hidden = dense(_norm(x, f"{name}.norm2"), 4 * _WIDTH, "mlp.fc1", activation="gelu")
    return add_scaled(x, dense(hidden, _WIDTH, "mlp.fc2"), "layer_scale2")


def _heads(projections: KerasTensor, tokens: int) -> list[KerasTensor]:
    """Projections side by side, [N * tokens, k * width], to k of [N, heads, tokens, head width]."""
    count = projections.shape[-1] // _WIDTH
    x = ops.reshape(projections, (-1, tokens, count, _HEADS, _HEAD_WIDTH))
    return list(ops.unstack(ops.transpose(x, (2, 0, 3, 1, 4))))


def _attend(query: KerasTensor, key: KerasTensor, value: KerasTensor) -> KerasTensor:
    scores = ops.matmul(query, ops.transpose(key, (0, 1, 3, 2))) * _HEAD_WIDTH**-0.5
    mixed = ops.matmul(ops.softmax(scores), value)
    return ops.reshape(ops.transpose(mixed, (0, 2, 1, 3)), (-1, _WIDTH))


def _norm(x: KerasTensor, name: str) -> KerasTensor:
    """Layer norm. Keras's own stops a gradient at the mean, which spoils its second derivative."""
    # Not `mean`: see `training_twin`.
    centred = x - ops.sum(x, axis=-1, keepdims=True) / _WIDTH
    scaled = layers.RMSNormalization(epsilon=1e-6, name=name)(centred)
    return layers.Add()([scaled, _parameter(x[:1, :], _WIDTH, f"{name}.bias", "zeros")])


def _parameter(rows: KerasTensor, width: int, name: str, init: str) -> KerasTensor:
    """A trained vector, once for each of `rows`. No built-in layer is a bare parameter."""
    return linear(width, name, bias_axes=None, kernel_initializer=init)(ops.ones_like(rows[:, :1]))


def _adapt(tensors: Tensors, grid: int) -> None:
    """Rearranges the checkpoint's tensors to suit the layers above."""
    positions = "embeddings.position_embeddings"
    tensors[positions] = _resize_positions(tensors[positions], grid)
    parameters = [positions, "embeddings.cls_token", "layernorm.bias"]
    for index in range(_BLOCKS):
        block = f"encoder.layer.{index}"
        parameters += [f"{block}.norm{n}.bias" for n in (1, 2)]
        parameters += [f"{block}.layer_scale{n}.lambda1" for n in (1, 2)]
        fused = "key_value" if index == _BLOCKS - 1 else "query_key_value"
        for kind in ("weight", "bias"):
            name = f"{block}.attention.attention.{{}}.{kind}".format
            parts = [tensors.pop(name(part)) for part in fused.split("_")]
            tensors[name(fused)] = np.concatenate(parts)
    for parameter in parameters:
        tensors[f"{parameter}.weight"] = tensors.pop(parameter).reshape(-1, 1)


def _resize_positions(positions: np.ndarray, grid: int) -> np.ndarray:
    """[1, 1 + side², width] to [1 + grid², width]; the first row is the class token's."""
    _, tokens, width = positions.shape
    side = math.isqrt(tokens - 1)
    square = positions[0, 1:].reshape(side, side, width)
    bicubic = _bicubic(side, grid)
    resized = np.einsum("yi,xj,ijc->yxc", bicubic, bicubic, square, optimize=True)
    return np.concatenate([positions[0, :1], resized.reshape(-1, width)], dtype=np.float32)


def _bicubic(old: int, new: int) -> np.ndarray:
    """PyTorch's bicubic resize as a matrix, [new, old]: Keys's kernel, with the edges repeated."""
    a = -0.75
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    d = np.abs(centres - taps)
    near, far = (a + 2) * d**3 - (a + 3) * d**2 + 1, a * (d**3 - 5 * d**2 + 8 * d - 4)
    return np.einsum("nt,nto->no", np.where(d <= 1, near, far), np.eye(old)[taps.clip(0, old - 1)])
