"""The transformer of `backbones.vit` in `Graph`'s operations, for one image.

Tokens are the rows of a matrix, and no node has over three axes, which GPUs require.
Tests hold the two to the same outputs.
"""

import math

import numpy as np

from fc_tf.model.encoder import Encoder, Weights, central, middle_block
from fc_tf.model.engines.graph import Graph, Node
from fc_tf.model.head import Array


def transformer_part(graph: Graph, encoder: Encoder, part: str) -> bytes:
    """The file that an engine runs."""
    if part in ("last", "tuned"):
        vit = Vit(graph, encoder, (part == "tuned" and encoder.tuned) or encoder.weights)
        tokens = graph.reshape(graph.input(vit.token_shape), *vit.token_shape)
        return graph.finish({"features": vit.last_stage(tokens)})
    pixels = graph.input((encoder.image_size, encoder.image_size, 3), "uint8")
    if part == "whole":
        return graph.finish({"features": transformer_features(graph, encoder, pixels)})
    prefix = graph.concatenate(Vit(graph, encoder, encoder.weights).prefix(pixels), 0)
    return graph.finish({"features": graph.reshape(prefix, 1, *prefix.shape)})


def transformer_features(graph: Graph, encoder: Encoder, pixels: Node) -> Node:
    """All of its blocks, side by side."""
    vit = Vit(graph, encoder, encoder.weights)
    if not encoder.intermediates:
        return vit.last_stage(vit.depths(pixels)[-1])
    pooled, tokens = vit.prefix(pixels)
    blocks = [graph.unit(vit.last_stage(tokens)), graph.reshape(graph.unit(pooled), 1, -1)]
    if encoder.tuned:
        blocks.append(graph.unit(Vit(graph, encoder, encoder.tuned).last_stage(tokens)))
    return graph.concatenate(blocks, 1)


class Vit:
    """Adds to a graph any part of the encoder that `weights` hold."""

    def __init__(self, graph: Graph, encoder: Encoder, weights: Weights) -> None:
        assert encoder.transformer
        self.graph, self.architecture, self.shape = graph, encoder.architecture, encoder.transformer
        self.tensors = weights.read()
        patches = (encoder.image_size // self.shape.patch) ** 2
        self.token_shape = patches + self.shape.class_tokens, self.shape.width

    def depths(self, pixels: Node) -> list[Node]:
        """The tokens after none of the blocks, after one, and so on up to the last stage."""
        depths = [self._embed(pixels)]
        for index in range(self.shape.stages - 1):
            depths.append(self._block(depths[-1], index))
        return depths

    def prefix(self, pixels: Node) -> tuple[Node, Node]:
        depths = self.depths(pixels)
        middle, late = depths[middle_block(self.shape)], depths[self.shape.blocks - 1]
        return self.pooled(middle, late), depths[-1]

    def pooled(self, middle: Node, late: Node) -> Node:
        """A row for each of `POOLINGS` but the output."""
        g, middle, late = self.graph, self._patches(middle), self._patches(late)
        side = math.isqrt(late.shape[0])
        centre = g.part(g.reshape(late, side, side, -1), central(side), central(side))
        pooled = [
            g.mean(middle, 0),
            g.mean(g.reshape(centre, -1, self.shape.width), 0),
            g.apply("SQRT", g.mean(g.apply("SQUARE", g.centred(late, 0)), 0)),
        ]
        return g.concatenate(pooled, 0)

    def last_stage(self, tokens: Node) -> Node:
        if self.shape.pooling == "attention":
            return self._pool(tokens)
        return self._norm(self._block(tokens, self.shape.blocks - 1, first_only=True), "layernorm")

    def sentence(self, tokens: Node) -> Node:
        """With the text tower's weights: a sentence, among the features of images that it suits."""
        for index in range(self.shape.blocks):
            tokens = self._block(tokens, index, first_only=index == self.shape.blocks - 1)
        return self._dense(self._norm(tokens, "layernorm"), "head")

    def _embed(self, pixels: Node) -> Node:
        g, patch, width = self.graph, self.shape.patch, self.shape.width
        side = pixels.shape[1] // patch
        x = g.transpose(g.reshape(pixels, side, patch, -1), 1, 0, 2)
        x = g.transpose(g.reshape(x, patch, side**2, -1), 1, 0, 2)
        colours = self.architecture.mean, self.architecture.deviation
        mean, deviation = (np.tile(colour, patch**2) for colour in colours)
        x = g.apply("SUB", g.reshape(x, side**2, -1), 255 * mean)
        kernel, bias = self._weights("embeddings.patch_embeddings.projection")
        x = g.dense(x, kernel.reshape(-1, width).T / (255 * deviation), bias, exact=True)
        if self.shape.class_tokens:
            x = g.concatenate([self._vector("embeddings.cls_token")[None], x], 0)
        return g.apply("ADD", x, self._vector("embeddings.position_embeddings").reshape(x.shape))

    def _block(self, x: Node, index: int, first_only: bool = False) -> Node:
        g, heads, name = self.graph, self.shape.heads, f"encoder.layer.{index}"
        attention, normed = f"{name}.attention.attention", self._norm(x, f"{name}.norm1")
        if first_only:
            x = g.part(x, slice(1))
            query = self._dense(g.part(normed, slice(1)), f"{attention}.query")
            mixed = g.attention(self._dense(normed, f"{attention}.key_value"), heads, query)
        else:
            mixed = g.attention(self._dense(normed, f"{attention}.query_key_value"), heads)
        attended = self._dense(mixed, f"{name}.attention.output.dense", f"{name}.layer_scale1")
        x = g.apply("ADD", x, attended)
        return g.apply("ADD", x, self._mlp(self._norm(x, f"{name}.norm2"), name))

    def _pool(self, tokens: Node) -> Node:
        g, heads = self.graph, self.shape.heads
        kernel, bias = self._weights("head.query")
        query = (kernel @ self._vector("head.probe") + bias).reshape(heads, -1)
        keys = np.einsum("hd,hdw->hw", query, self.tensors["head.key.weight"])
        keys *= query.shape[1] ** -0.5
        x = self._norm(tokens, "layernorm")
        shares = g.softmax(g.transpose(g.dense(x, keys, exact=True), 1, 0))
        mixed = g.matmul(g.reshape(shares, 1, heads, -1), g.reshape(x, 1, *x.shape))
        kernel, bias = self._weights("head.value")
        value = g.mean(
            g.apply("MUL", g.reshape(mixed, heads, 1, -1), kernel * self.shape.width), -1
        )
        value = g.apply("ADD", g.reshape(value, 1, -1), bias.ravel())
        x = self._dense(value, "head.attention.out_proj")
        return g.apply("ADD", x, self._mlp(self._norm(x, "head.layernorm"), "head"))

    def _mlp(self, x: Node, name: str) -> Node:
        is_approximate = self.shape.activation == "gelu_tanh"
        x = self.graph.gelu(self._dense(x, f"{name}.mlp.fc1"), is_approximate)
        return self._dense(x, f"{name}.mlp.fc2", f"{name}.layer_scale2")

    def _dense(self, x: Node, name: str, scale: str = "") -> Node:
        kernel, bias = self._weights(name)
        if scale and self.shape.layer_scale:
            factors = self._vector(f"{scale}.lambda1")
            kernel, bias = kernel * factors[:, None], bias * factors
        return self.graph.dense(x, kernel, bias)

    def _norm(self, x: Node, name: str) -> Node:
        scale, offset = self._vector(name), self._vector(f"{name}.bias")
        return self.graph.layer_norm(x, scale, offset, self.shape.epsilon)

    def _patches(self, tokens: Node) -> Node:
        g = self.graph
        return g.unit(g.centred(g.part(tokens, slice(self.shape.class_tokens, None))))

    def _weights(self, name: str) -> tuple[Array, Array]:
        return self.tensors[f"{name}.weight"], self.tensors[f"{name}.bias"]

    def _vector(self, name: str) -> Array:
        return self.tensors[f"{name}.weight"].ravel()
