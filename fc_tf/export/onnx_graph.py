"""What an .onnx export adds to the network: images of any size, and networks from TensorFlow."""

import onnx
from onnx import TensorProto, helper

from fc_tf.model.engines.graph import Node
from fc_tf.model.engines.onnx_graph import SAME, OnnxGraph, name_of

_ONE_VALUE = {"unfamiliarity": TensorProto.FLOAT, "accepted": TensorProto.BOOL}
"""The other outputs are a row of floats an image."""


class ExportGraph(OnnxGraph):
    def images(self, dtype: str) -> Node:
        """Of any size, as floats. Until they are `resized`, their shape says nothing."""
        return Node(self._input(["N", "height", "width", 3], dtype), (1, 1, 1, 3))

    def resized(self, images: Node, size: int) -> Node:
        """As `data.images` resizes. OpenVINO ignores the antialiasing of ONNX's own Resize."""
        x = self._op("Transpose", images.tensor, perm=[0, 3, 1, 2])
        for _ in range(2):
            x = self._op("Transpose", x, perm=[0, 1, 3, 2])
            x = self._op("MatMul", x, self._taps(self._op("Shape", x, start=-1), size))
        x = self._op("Transpose", x, perm=[0, 2, 3, 1])
        return Node(self._op("Round", x), (1, size, size, 3))

    def include(self, other: onnx.ModelProto, x: Node, width: int) -> Node:
        """Another model, from one input to [N, width]."""
        prefix = f"{name_of(self._new())}/"
        body = onnx.compose.add_prefix_graph(other.graph, prefix)
        self._body.node.append(
            helper.make_node("Identity", [name_of(x.tensor)], [body.input[0].name])
        )
        self._body.node.extend(body.node)
        self._body.initializer.extend(body.initializer)
        shape = self._integers([SAME, 1, 1, width])
        return Node(self._op("Reshape", body.output[0].name, shape), (1, width))

    def _output(self, name: str, node: Node) -> None:
        kind = _ONE_VALUE.get(name, TensorProto.FLOAT)
        self._declare(name, node, [] if name in _ONE_VALUE else node.shape[1:], kind)

    def _taps(self, old: int, new: int) -> int:
        """The triangle filter, [old, new]. In whole numbers, which no runtime's precision blurs."""
        op, whole = self._op, self._integers
        odd = op("Range", whole(1), op("Squeeze", op("Mul", old, whole(2))), whole(2))
        olds = op("Mul", op("Unsqueeze", odd, whole([1])), whole(new))
        news = op("Mul", whole(range(1, 2 * new, 2)), old)
        reach = op("Mul", op("Max", old, whole(new)), whole(2))
        weights = op("Max", op("Sub", reach, op("Abs", op("Sub", olds, news))), whole(0))
        weights = op("Cast", weights, to=TensorProto.FLOAT)
        return op("Div", weights, op("ReduceSum", weights, whole([0])))
