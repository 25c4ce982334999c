"""`Graph`'s operations in ONNX, for a batch of any length."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from fc_tf.model.engines.graph import AXES, Graph, Node, Operand, Shape, padded
from fc_tf.model.head import Array

OPSET, _IR_VERSION = 18, 8
_NAMES = {"MINIMUM": "Min", "MAXIMUM": "Max", "MEAN": "ReduceMean", "REDUCE_MAX": "ReduceMax"}
"""The others differ from LiteRT's only in their case."""
SAME = 0
"""To ONNX's Reshape: the length that this axis had."""


class OnnxGraph(Graph):
    def __init__(self) -> None:
        opsets = [helper.make_opsetid("", OPSET)]
        self.model = onnx.ModelProto(ir_version=_IR_VERSION, opset_import=opsets)
        self._body, self._count = self.model.graph, 0
        self._body.name = self.model.producer_name = "fc_tf"

    def input(self, shape: Sequence[int], dtype: str = "float32") -> Node:
        tensor = self._input([1, *shape], dtype)
        return Node(self._op("Reshape", tensor, self._integers(padded(shape))), (1, *shape))

    def finish(self, outputs: Mapping[str, Node]) -> bytes:
        for name, node in outputs.items():
            self._output(name, node)
        return bytes(self.model.SerializeToString())

    def _input(self, shape: Sequence[int | str], dtype: str) -> int:
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._body.input.append(helper.make_tensor_value_info("images", kind, shape))
        return self._op("Cast", "images", to=TensorProto.FLOAT)

    def _output(self, name: str, node: Node) -> None:
        self._declare(name, node, node.shape[1:], TensorProto.FLOAT)

    def _declare(self, name: str, node: Node, shape: Sequence[int], kind: int) -> None:
        """An output, with this `shape` for each image."""
        rows = self._op("Reshape", node.tensor, self._integers([SAME, *shape]))
        self._body.node.append(helper.make_node("Cast", [name_of(rows)], [name], to=kind))
        self._body.output.append(helper.make_tensor_value_info(name, kind, ["N", *shape]))

    def _elementwise(self, name: str, operands: Sequence[Operand], shape: Shape) -> int:
        inputs = list(map(self._operand, operands))
        if name == "SQUARE":
            return self._op("Pow", *inputs, self._operand(2))
        if name == "RSQRT":
            return self._op("Reciprocal", self._op("Sqrt", *inputs))
        return self._op(_NAMES.get(name, name.title()), *inputs)

    def _gelu(self, x: Node, approximate: bool) -> int:
        """Spelled out, as runtimes expect to find and fuse it. Gelu itself needs opset 20."""
        apply = self.apply
        if approximate:
            cubic = apply("ADD", x, apply("MUL", apply("POW", x, 3), 0.044715))
            sign = apply("TANH", apply("MUL", cubic, (2 / np.pi) ** 0.5))
        else:
            sign = apply("ERF", apply("DIV", x, 2**0.5))
        return apply("MUL", apply("MUL", x, 0.5), apply("ADD", sign, 1)).tensor

    def _softmax(self, x: Node) -> int:
        return self._op("Softmax", x.tensor)

    def _reduce(self, name: str, x: Node, axis: int, shape: Shape) -> int:
        return self._op(_NAMES[name], x.tensor, self._integers([axis - AXES]))

    def _reshape(self, x: Node, shape: Shape) -> int:
        return self._op("Reshape", x.tensor, self._integers([SAME, *shape[1:]]))

    def _transpose(self, x: Node, order: Sequence[int], shape: Shape) -> int:
        return self._op("Transpose", x.tensor, perm=order)

    def _slice(self, x: Node, starts: Sequence[int], shape: Shape) -> int:
        ends = np.add(starts, padded(shape))
        return self._op("Slice", x.tensor, *map(self._integers, (starts[1:], ends[1:], [1, 2, 3])))

    def _concatenate(self, parts: Sequence[Operand], axis: int, shape: Shape) -> int:
        def for_each_image(constant: Operand) -> int:
            length = self._op("Shape", "images", end=1)
            batch = self._op("Concat", length, self._integers([1, 1, 1]), axis=0)
            return self._op("Expand", self._operand(constant), batch)

        inputs = [one.tensor if isinstance(one, Node) else for_each_image(one) for one in parts]
        return self._op("Concat", *inputs, axis=axis)

    def _matmul(self, a: Operand, b: Operand, transpose_b: bool, shape: Shape) -> int:
        if transpose_b and isinstance(b, Node):
            return self._op("MatMul", self._operand(a), self._transpose(b, [0, 1, 3, 2], ()))
        b = np.swapaxes(b, -1, -2) if transpose_b else b
        return self._op("MatMul", self._operand(a), self._operand(b))

    def _dense(self, x: Node, kernel: Array, bias: Array, exact: bool, shape: Shape) -> int:
        product = self._op("MatMul", x.tensor, self._operand(kernel.T))
        return self._op("Add", product, self._operand(bias))

    def _operand(self, value: Operand) -> int:
        return value.tensor if isinstance(value, Node) else self._constant(np.float32(value))

    def _integers(self, values: Any) -> int:
        return self._constant(np.int64(values))

    def _constant(self, value: Any) -> int:
        tensor = self._new()
        self._body.initializer.append(numpy_helper.from_array(np.asarray(value), name_of(tensor)))
        return tensor

    def _op(self, name: str, *inputs: int | str, **attributes: Any) -> int:
        tensor, names = self._new(), list(map(name_of, inputs))
        self._body.node.append(helper.make_node(name, names, [name_of(tensor)], **attributes))
        return tensor

    def _new(self) -> int:
        self._count += 1
        return self._count


def name_of(tensor: int | str) -> str:
    """Late in the alphabet: where OpenVINO merges tensors, it shows the first of their names."""
    return tensor if isinstance(tensor, str) else f"x{tensor}"
