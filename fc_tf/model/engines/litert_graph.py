"""Builds a LiteRT model of built-in operations with fixed shapes, without TensorFlow.

TensorFlow's converter takes 7 GB and half a minute for a base transformer, and its 8 bits are
too coarse: see `Graph._rotated`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools.flatbuffer_utils import convert_object_to_bytearray
from flatbuffers.builder import BuilderSizeError

from fc_tf.model.engines.graph import Graph, Node, Operand, Shape, padded
from fc_tf.model.head import Array
from fc_tf.utils.errors import UserError

_KEEPING_AXES_VERSION, _PER_CHANNEL_VERSION = 5, 12


class LiteGraph(Graph):
    """It starts empty, or goes on from a `model` that TensorFlow's converter made."""

    def __init__(self, int8: bool = False, model: Any = None) -> None:
        empty = schema.SubGraphT(tensors=[], operators=[])
        self.int8 = int8
        self.model = model or schema.ModelT(3, [], [empty], buffers=[schema.BufferT()])
        self._body = self.model.subgraphs[0]
        self._codes: dict[tuple[str, int], int] = {}

    def input(self, shape: Sequence[int], dtype: str = "float32") -> Node:
        node = Node(self._tensor((1, *shape), dtype), (1, *shape))
        self._body.inputs = [node.tensor]
        return self._with_all_axes(node) if dtype == "float32" else self.apply("CAST", node)

    def converted_output(self) -> Node:
        (tensor,) = self._body.outputs
        return self._with_all_axes(Node(tensor, tuple(map(int, self._body.tensors[tensor].shape))))

    def finish(self, outputs: Mapping[str, Node]) -> bytes:
        """Its tensors have the signature's names, for runtimes that know none."""
        self._body.outputs = [self._reshape(node, node.shape) for node in outputs.values()]
        ends = self._named(["images"], self._body.inputs), self._named(outputs, self._body.outputs)
        self.model.signatureDefs = [schema.SignatureDefT(*ends, signatureKey="serving_default")]
        try:
            return bytes(convert_object_to_bytearray(self.model))
        except BuilderSizeError:
            raise UserError("LiteRT holds no network past 2 GB; use `engine=float32`") from None

    def buffer(self, content: Array) -> int:
        self.model.buffers.append(schema.BufferT(content.ravel().view(np.uint8)))
        return len(self.model.buffers) - 1

    def _elementwise(self, name: str, operands: Sequence[Operand], shape: Shape) -> int:
        return self._op(name, list(map(self._operand, operands)), padded(shape))

    def _gelu(self, x: Node, approximate: bool) -> int:
        return self._op("GELU", [x.tensor], padded(x.shape), schema.GeluOptionsT(approximate))

    def _softmax(self, x: Node) -> int:
        return self._op("SOFTMAX", [x.tensor], padded(x.shape), schema.SoftmaxOptionsT(beta=1.0))

    def _reduce(self, name: str, x: Node, axis: int, shape: Shape) -> int:
        inputs = [x.tensor, self._integers([axis])]
        return self._op(name, inputs, padded(shape), schema.ReducerOptionsT(keepDims=True))

    def _reshape(self, x: Node, shape: Shape) -> int:
        return self._op("RESHAPE", [x.tensor, self._integers(shape)], shape)

    def _transpose(self, x: Node, order: Sequence[int], shape: Shape) -> int:
        return self._op("TRANSPOSE", [x.tensor, self._integers(order)], padded(shape))

    def _slice(self, x: Node, starts: Sequence[int], shape: Shape) -> int:
        inputs = [x.tensor, self._integers(starts), self._integers(padded(shape))]
        return self._op("SLICE", inputs, padded(shape))

    def _concatenate(self, parts: Sequence[Operand], axis: int, shape: Shape) -> int:
        inputs = list(map(self._operand, parts))
        return self._op("CONCATENATION", inputs, padded(shape), schema.ConcatenationOptionsT(axis))

    def _matmul(self, a: Operand, b: Operand, transpose_b: bool, shape: Shape) -> int:
        inputs, options = [self._operand(a), self._operand(b)], schema.BatchMatMulOptionsT()
        options.adjY = transpose_b
        return self._op("BATCH_MATMUL", inputs, padded(shape), options)

    def _dense(self, x: Node, kernel: Array, bias: Array, exact: bool, shape: Shape) -> int:
        is_rounded = self.int8 and self._may_round(x, exact)
        if is_rounded:
            x, kernel = self._rotated(x, kernel)
            weights = self._rounded(kernel)
        else:
            weights = self._constant(np.asarray(kernel, np.float32))
        inputs = [x.tensor, weights, self._operand(bias)]
        options = schema.FullyConnectedOptionsT(keepNumDims=True)
        options.asymmetricQuantizeInputs = is_rounded
        version = _PER_CHANNEL_VERSION if is_rounded else _KEEPING_AXES_VERSION
        return self._op("FULLY_CONNECTED", inputs, padded(shape), options, version)

    def _rounded(self, kernel: Array) -> int:
        scales = np.maximum(abs(kernel).max(axis=1), 1e-12).astype(np.float32) / 127
        tensor = self._constant(np.rint(kernel / scales[:, None]).astype(np.int8))
        self._body.tensors[tensor].quantization = schema.QuantizationParametersT(
            scale=scales, zeroPoint=np.zeros(len(scales), np.int64)
        )
        return tensor

    def _with_all_axes(self, x: Node) -> Node:
        shape = padded(x.shape)
        return x if shape == x.shape else Node(self._reshape(x, shape), x.shape)

    def _operand(self, value: Operand) -> int:
        if isinstance(value, Node):
            return value.tensor
        array = np.asarray(value, np.float32)
        return self._constant(array.reshape(padded(array.shape)) if array.ndim > 1 else array)

    def _integers(self, values: Sequence[int]) -> int:
        return self._constant(np.array(values, np.int32))

    def _constant(self, array: Array) -> int:
        array = np.ascontiguousarray(array)
        return self._tensor(array.shape, array.dtype.name, self.buffer(array))

    def _tensor(self, shape: Shape, dtype: str = "float32", buffer: int = 0) -> int:
        kind, tensors = getattr(schema.TensorType, dtype.upper()), self._body.tensors
        tensors.append(schema.TensorT(list(shape), kind, buffer, str(len(tensors)), hasRank=True))
        return len(tensors) - 1

    def _op(
        self, name: str, inputs: list[int], shape: Shape, options: Any = None, version: int = 1
    ) -> int:
        if (name, version) not in self._codes:
            code = getattr(schema.BuiltinOperator, name)
            self._codes[name, version] = len(self.model.operatorCodes)
            # The first field is an older one, of a single byte.
            self.model.operatorCodes.append(
                schema.OperatorCodeT(min(code, 127), version=version, builtinCode=code)
            )
        result = self._tensor(shape)
        kind = getattr(schema.BuiltinOptions, type(options).__name__[:-1]) if options else 0
        self._body.operators.append(
            schema.OperatorT(self._codes[name, version], inputs, [result], kind, options)
        )
        return result

    def _named(self, names: Any, tensors: Sequence[int]) -> list[Any]:
        for name, tensor in zip(names, tensors, strict=True):
            self._body.tensors[tensor].name = name
        return list(map(schema.TensorMapT, names, tensors))
