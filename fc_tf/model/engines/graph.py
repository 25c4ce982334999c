"""Builds a LiteRT model of built-in operations with fixed shapes, without TensorFlow.

TensorFlow's converter takes 7 GB and half a minute for a base transformer, and its 8 bits are
too coarse: see `Graph.dense`.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools.flatbuffer_utils import convert_object_to_bytearray
from scipy.linalg import hadamard

from fc_tf.model.head import Array

_MIXED = 16
_ROTATION = hadamard(_MIXED).astype(np.float32) / math.sqrt(_MIXED)
_PER_CHANNEL_VERSION = 12


class Node(NamedTuple):
    tensor: int
    shape: tuple[int, ...]


Operand = Node | Array | float


class Graph:
    def __init__(self, int8: bool = False) -> None:
        self.int8 = int8
        self._body = schema.SubGraphT(tensors=[], operators=[])
        self._model = schema.ModelT(3, [], [self._body], buffers=[schema.BufferT()])
        self._codes: dict[tuple[str, int], int] = {}

    def input(self, shape: Sequence[int], dtype: str = "float32") -> Node:
        """One example, as a batch of one. Its values come out as floats."""
        node = self._tensor((1, *shape), dtype)
        self._body.inputs = [node.tensor]
        return node if dtype == "float32" else self.apply("CAST", node)

    def finish(self, outputs: Mapping[str, Node]) -> bytes:
        self._body.outputs = [node.tensor for node in outputs.values()]
        return packed(self._model, list(outputs))

    def apply(self, name: str, *operands: Operand, options: Any = None) -> Node:
        """An operation on each element, with broadcasting."""
        nodes = list(map(self._node, operands))
        return self._op(name, nodes, np.broadcast_shapes(*(n.shape for n in nodes)), options)

    def gelu(self, x: Node, approximate: bool) -> Node:
        return self.apply("GELU", x, options=schema.GeluOptionsT(approximate))

    def softmax(self, x: Node) -> Node:
        return self.apply("SOFTMAX", x, options=schema.SoftmaxOptionsT(beta=1.0))

    def mean(self, x: Node, axis: int) -> Node:
        """The axis stays, with a length of 1."""
        axis %= len(x.shape)
        shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        return self._op("MEAN", [x, self._integers([axis])], shape, schema.ReducerOptionsT(True))

    def centred(self, x: Node, axis: int = -1) -> Node:
        return self.apply("SUB", x, self.mean(x, axis))

    def over_rms(self, x: Node, epsilon: float) -> Node:
        squares = self.apply("ADD", self.mean(self.apply("SQUARE", x), -1), epsilon)
        return self.apply("MUL", x, self.apply("RSQRT", squares))

    def unit(self, x: Node) -> Node:
        return self.apply("MUL", self.over_rms(x, 1e-16), x.shape[-1] ** -0.5)

    def reshape(self, x: Node, *shape: int) -> Node:
        rest = -math.prod(x.shape) // math.prod(shape)
        shape = tuple(rest if length == -1 else length for length in shape)
        return self._op("RESHAPE", [x, self._integers(shape)], shape)

    def transpose(self, x: Node, *axes: int) -> Node:
        return self._op("TRANSPOSE", [x, self._integers(axes)], [x.shape[axis] for axis in axes])

    def part(self, x: Node, *slices: slice) -> Node:
        """`x[slices]`"""
        every = [*slices, *[slice(None)] * (len(x.shape) - len(slices))]
        ranges = [range(length)[one] for length, one in zip(x.shape, every, strict=True)]
        starts, shape = [one.start for one in ranges], list(map(len, ranges))
        return self._op("SLICE", [x, self._integers(starts), self._integers(shape)], shape)

    def concatenate(self, parts: Sequence[Operand], axis: int) -> Node:
        nodes = list(map(self._node, parts))
        shape = list(nodes[0].shape)
        shape[axis] = sum(node.shape[axis] for node in nodes)
        return self._op("CONCATENATION", nodes, shape, schema.ConcatenationOptionsT(axis))

    def matmul(self, a: Operand, b: Operand, transpose_b: bool = False) -> Node:
        """Of two stacks of matrices."""
        a, b = self._node(a), self._node(b)
        shape = (*a.shape[:-1], b.shape[-2 if transpose_b else -1])
        return self._op("BATCH_MATMUL", [a, b], shape, schema.BatchMatMulOptionsT(adjY=transpose_b))

    def dense(self, x: Node, kernel: Array, bias: Array | None = None, exact: bool = False) -> Node:
        """Rows times a `kernel` of [out, in]. One row gains no speed from 8 bits, and stays exact.

        A row is rounded on a scale that its largest value sets, and in a transformer a few
        channels dwarf the rest. Rotating rows and kernel alike spreads those over their
        neighbours, and leaves the product as it is (Ashkboos et al. 2024, QuaRot).
        """
        rows, width = x.shape
        if exact or not self.int8 or rows == 1 or width % _MIXED:
            weights, version = self._node(kernel), 1
        else:
            x = self.dense(self.reshape(x, -1, _MIXED), _ROTATION, exact=True)
            x = self.reshape(x, rows, width)
            rotated = (kernel.reshape(-1, _MIXED) @ _ROTATION).reshape(kernel.shape)
            weights, version = self._rounded(rotated), _PER_CHANNEL_VERSION
        operands = [x, weights, self._node(np.zeros(len(kernel)) if bias is None else bias)]
        options = schema.FullyConnectedOptionsT(asymmetricQuantizeInputs=version > 1)
        return self._op("FULLY_CONNECTED", operands, (rows, len(kernel)), options, version)

    def _rounded(self, kernel: Array) -> Node:
        scales = np.maximum(abs(kernel).max(axis=1), 1e-12).astype(np.float32) / 127
        node = self._constant(np.rint(kernel / scales[:, None]).astype(np.int8))
        self._body.tensors[node.tensor].quantization = schema.QuantizationParametersT(
            scale=scales, zeroPoint=np.zeros(len(scales), np.int64)
        )
        return node

    def _node(self, value: Operand) -> Node:
        return value if isinstance(value, Node) else self._constant(np.asarray(value, np.float32))

    def _integers(self, values: Sequence[int]) -> Node:
        return self._constant(np.array(values, np.int32))

    def _constant(self, array: Array) -> Node:
        array = np.ascontiguousarray(array)
        self._model.buffers.append(schema.BufferT(array.ravel().view(np.uint8)))
        return self._tensor(array.shape, array.dtype.name, len(self._model.buffers) - 1)

    def _tensor(self, shape: Sequence[int], dtype: str = "float32", buffer: int = 0) -> Node:
        kind, tensors = getattr(schema.TensorType, dtype.upper()), self._body.tensors
        tensors.append(schema.TensorT(list(shape), kind, buffer, str(len(tensors)), hasRank=True))
        return Node(len(tensors) - 1, tuple(shape))

    def _op(
        self,
        name: str,
        operands: Sequence[Node],
        shape: Sequence[int],
        options: Any = None,
        version: int = 1,
    ) -> Node:
        if (name, version) not in self._codes:
            code = getattr(schema.BuiltinOperator, name)
            self._codes[name, version] = len(self._codes)
            # The first field is an older one, of a single byte.
            self._model.operatorCodes.append(
                schema.OperatorCodeT(min(code, 127), version=version, builtinCode=code)
            )
        result, inputs = self._tensor(shape), [node.tensor for node in operands]
        kind = getattr(schema.BuiltinOptions, type(options).__name__[:-1]) if options else 0
        self._body.operators.append(
            schema.OperatorT(self._codes[name, version], inputs, [result.tensor], kind, options)
        )
        return result


def packed(model: Any, output_names: Sequence[str]) -> bytes:
    """The file. Its tensors have the signature's names, for runtimes that know no signatures."""
    body = model.subgraphs[0]

    def named(names: Sequence[str], tensors: Sequence[int]) -> list[Any]:
        for name, tensor in zip(names, tensors, strict=True):
            body.tensors[tensor].name = name
        return list(map(schema.TensorMapT, names, tensors))

    ends = named(["images"], body.inputs), named(output_names, body.outputs)
    model.signatureDefs = [schema.SignatureDefT(*ends, signatureKey="serving_default")]
    return bytes(convert_object_to_bytearray(model))
