"""Our transformers for ONNX Runtime, in 8 bits, for x86 processors that lack VNNI.

There its kernel multiplies pairs of bytes at once, which LiteRT's does not. The graph uses ONNX
Runtime's own operations, so it is no export.
"""

import numpy as np
from onnx import helper

from fc_tf.model.engines.graph import Node, Shape
from fc_tf.model.engines.onnx_graph import OnnxGraph
from fc_tf.model.head import Array

_OWN = "com.microsoft"


class RuntimeGraph(OnnxGraph):
    def __init__(self, int8: bool) -> None:
        super().__init__()
        self.int8 = int8
        self.model.opset_import.append(helper.make_opsetid(_OWN, 1))

    def layer_norm(self, x: Node, scale: Array, offset: Array, epsilon: float) -> Node:
        inputs = x.tensor, self._operand(scale), self._operand(offset)
        return Node(self._op("LayerNormalization", *inputs, epsilon=epsilon), x.shape)

    def attention(self, projections: Node, heads: int, query: Node | None = None) -> Node:
        if query:
            return super().attention(projections, heads, query)
        rows, width = projections.shape[0], projections.shape[1] // 3
        first, edges = self._integers([0]), range(0, 3 * width, width)
        thirds = (self.part(projections, slice(None), slice(at, at + width)) for at in edges)
        inputs = [self._op("Squeeze", third.tensor, first) for third in thirds]
        mixed = self._op("MultiHeadAttention", *inputs, num_heads=heads, domain=_OWN)
        return Node(self._op("Unsqueeze", mixed, first), (rows, width))

    def _gelu(self, x: Node, approximate: bool) -> int:
        return self._op("FastGelu" if approximate else "Gelu", x.tensor, domain=_OWN)

    def _dense(self, x: Node, kernel: Array, bias: Array, exact: bool, shape: Shape) -> int:
        if not (self.int8 and self._may_round(x, exact)):
            return super()._dense(x, kernel, bias, exact, shape)
        x, kernel = self._rotated(x, kernel)
        # The operation rounds all rows on one scale, so each is first divided by its largest.
        least = Node(self._op("ReduceMin", x.tensor, self._integers([-1])), (x.shape[0], 1))
        largest = self.apply("MAXIMUM", self.max(x, -1), self.apply("NEG", least), 1e-12)
        x = self.apply("MUL", x, self.apply("RECIPROCAL", largest))
        weights = map(self._constant, _rounded(kernel))
        product = Node(self._op("DynamicQuantizeMatMul", x.tensor, *weights, domain=_OWN), shape)
        return self.apply("ADD", self.apply("MUL", product, largest), bias).tensor


def _rounded(kernel: Array) -> tuple[Array, Array]:
    """Bytes of [in, out], and each column's scale.

    The kernel adds two neighbours' products in 16 bits, and clips what overflows. An input is up
    to 255, so two weights may not add up to over 128.
    """
    largest = np.maximum(abs(kernel).max(axis=1), abs(kernel[:, ::2] + kernel[:, 1::2]).max(axis=1))
    scales = np.maximum(largest, 1e-12).astype(np.float32) / 127
    return np.rint(kernel.T / scales).astype(np.int8), scales
