"""One vision transformer for DINOv2 (Oquab et al. 2023) and SigLIP (Zhai et al. 2023).

Layers are named as in Hugging Face's DINOv2, and `vit_tensors` renames SigLIP's weights to suit.
Inside a block the tokens are the rows of one matrix, [N * tokens, width], so that each dense layer
is a plain matrix product that TensorFlow fuses with its bias and activation.
"""

from dataclasses import dataclass
from functools import partial

from keras import KerasTensor, layers, ops

from fc_tf.backbones.base import Backbone, as_stages, linear, normalization
from fc_tf.backbones.entry import Architecture, VitShape


def vit(architecture: Architecture, size: int, channels: int, blank: bool) -> Backbone:
    shape = architecture.shape
    assert isinstance(shape, VitShape)
    transformer = Transformer(shape, "zeros" if blank else "glorot_uniform")

    def stage(index: int, x: KerasTensor) -> KerasTensor:
        if index == shape.blocks:
            return transformer.pool(x)
        if index == 0:
            x = transformer.embed(x)
        if index == shape.stages - 1:
            return transformer.norm(transformer.block(x, index, first_only=True), "layernorm")
        return transformer.block(x, index)

    stages = as_stages(size, [partial(stage, index) for index in range(shape.stages)])
    return Backbone(normalization(architecture, size), stages)


@dataclass(frozen=True)
class Transformer:
    shape: VitShape
    init: str

    def embed(self, images: KerasTensor) -> KerasTensor:
        width, patch = self.shape.width, self.shape.patch
        name = "embeddings.patch_embeddings.projection"
        x = layers.Conv2D(width, patch, patch, kernel_initializer=self.init, name=name)(images)
        x = patches = layers.Reshape((-1, width))(x)
        tokens = patches.shape[1] + self.shape.class_tokens
        if self.shape.class_tokens:
            token = _parameter(patches[:, 0], width, "embeddings.cls_token", self.init)
            x = layers.Concatenate(axis=1)([layers.Reshape((1, width))(token), patches])
        name = "embeddings.position_embeddings"
        positions = _parameter(patches[:1, 0], tokens * width, name, self.init)
        return layers.Add()([x, layers.Reshape((tokens, width))(positions)])

    def block(self, inputs: KerasTensor, index: int, first_only: bool = False) -> KerasTensor:
        """[N, tokens, width] to the same, or with `first_only` to the first token, [N, width]."""
        name, (_, tokens, width) = f"encoder.layer.{index}", inputs.shape
        attention = f"{name}.attention.attention"
        x = ops.reshape(inputs, (-1, width))
        normed = self.norm(x, f"{name}.norm1")
        if first_only:
            x = inputs[:, 0]
            (query,) = self._heads(self.dense(normed[::tokens, :], width, f"{attention}.query"), 1)
            fused = self.dense(normed, 2 * width, f"{attention}.key_value")
            key, value = self._heads(fused, tokens)
        else:
            fused = self.dense(normed, 3 * width, f"{attention}.query_key_value")
            query, key, value = self._heads(fused, tokens)
        mixed = ops.transpose(self._attend(query, key, value), (0, 2, 1, 3))
        attended = self.dense(
            ops.reshape(mixed, (-1, width)), width, f"{name}.attention.output.dense"
        )
        x = self._add(x, attended, f"{name}.layer_scale1")
        x = self._add(x, self._mlp(self.norm(x, f"{name}.norm2"), name), f"{name}.layer_scale2")
        return x if first_only else ops.reshape(x, (-1, tokens, width))

    def pool(self, inputs: KerasTensor) -> KerasTensor:
        """SigLIP's head: attention from one learned query, then an MLP.

        With one query, projecting it and its mixture of the tokens gives what projecting every
        token would, for a twentieth of the work.
        """
        (_, tokens, width), heads = inputs.shape, self.shape.heads
        projection = partial(layers.EinsumDense, kernel_initializer=self.init)
        x = self.norm(ops.reshape(inputs, (-1, width)), "layernorm")
        x = ops.reshape(x, (-1, tokens, width))
        probe = _parameter(inputs[:, 0], width, "head.probe", self.init)
        query = layers.Reshape((heads, -1))(self.dense(probe, width, "head.query"))
        query = projection("nhd,hdw->nhw", (heads, width), name="head.key")(query)
        mixed = self._attend(query, x, x)
        per_head = heads, width // heads
        value = projection("nhw,hdw->nhd", per_head, bias_axes="hd", name="head.value")(mixed)
        x = self.dense(layers.Flatten()(value), width, "head.attention.out_proj")
        return layers.Add()([x, self._mlp(self.norm(x, "head.layernorm"), "head")])

    def dense(self, x: KerasTensor, units: int, name: str, gelu: bool = False) -> KerasTensor:
        activation = "gelu" if gelu else None
        return linear(units, name, kernel_initializer=self.init, activation=activation)(x)

    def norm(self, x: KerasTensor, name: str) -> KerasTensor:
        """Keras's layer norm stops a gradient at the mean, which spoils its second derivative."""
        width = self.shape.width
        # Not `mean`: see `compute_copy`.
        centred = x - ops.sum(x, axis=-1, keepdims=True) / width
        scaled = layers.RMSNormalization(epsilon=self.shape.epsilon, name=name)(centred)
        return layers.Add()([scaled, _parameter(x[:1, :], width, f"{name}.bias", "zeros")])

    def _mlp(self, x: KerasTensor, name: str) -> KerasTensor:
        exact_gelu = self.shape.activation == "gelu"
        x = self.dense(x, self.shape.hidden, f"{name}.mlp.fc1", gelu=exact_gelu)
        if not exact_gelu:
            x = ops.gelu(x, approximate=True)
        return self.dense(x, self.shape.width, f"{name}.mlp.fc2")

    def _add(self, x: KerasTensor, branch: KerasTensor, name: str) -> KerasTensor:
        if self.shape.layer_scale:
            scale = _parameter(x[:1, :], self.shape.width, f"{name}.lambda1", "ones")
            branch = layers.Multiply()([branch, scale])
        return layers.Add()([x, branch])

    def _heads(self, projections: KerasTensor, tokens: int) -> list[KerasTensor]:
        """k projections side by side, [N * tokens, k * width], to k of [N, heads, tokens, -1]."""
        width, heads = self.shape.width, self.shape.heads
        count = projections.shape[-1] // width
        x = ops.reshape(projections, (-1, tokens, count, heads, width // heads))
        return list(ops.unstack(ops.transpose(x, (2, 0, 3, 1, 4))))

    def _attend(self, query: KerasTensor, key: KerasTensor, value: KerasTensor) -> KerasTensor:
        *leading, last_but_one, last = range(key.ndim)
        scores = ops.matmul(query, ops.transpose(key, (*leading, last, last_but_one)))
        return ops.matmul(
            ops.softmax(scores * (self.shape.width / self.shape.heads) ** -0.5), value
        )


def _parameter(rows: KerasTensor, width: int, name: str, init: str) -> KerasTensor:
    """A trained vector, once for each of `rows`. No built-in layer is a bare parameter."""
    return linear(width, name, bias_axes=None, kernel_initializer=init)(ops.ones_like(rows[:, :1]))
