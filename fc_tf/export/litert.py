"""A .tflite file of built-in operations, for one image at a time, that names its classes.

MediaPipe takes every output for a classifier, so the file has no others unless they are asked for.
"""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.schema_py_generated import MetadataT
from ai_edge_litert.tools.flatbuffer_utils import convert_bytearray_to_object

from fc_tf.export import litert_metadata, steps
from fc_tf.model import engines
from fc_tf.model.engines.graph import Node, Operand
from fc_tf.model.engines.interpreter import Interpreter
from fc_tf.model.engines.litert import converted
from fc_tf.model.engines.litert_graph import LiteGraph
from fc_tf.model.engines.vit import transformer_features
from fc_tf.model.head import Array
from fc_tf.model.model import Model
from fc_tf.utils.errors import UserError

SUFFIX = ".tflite"
MAX_BYTES = 2 * 10**9

_INNER_FEATURES = b"inner_features"


class _ForPhones(LiteGraph):
    """Unlike the engine's graphs, it may run in half precision, and its size counts."""

    def over_rms(self, x: Node, epsilon: Operand) -> Node:
        """The square of 256 is infinite there, so each row is first divided by its largest."""
        largest = self.apply("MAXIMUM", self.max(self.apply("ABS", x), -1), 1e-3)
        epsilon = self.apply("DIV", np.sqrt(epsilon), largest)
        return super().over_rms(self.apply("DIV", x, largest), self.apply("SQUARE", epsilon))

    def gelu(self, x: Node, approximate: bool) -> Node:
        """It is 0 below -6, but XNNPACK's in half precision grows again, far down."""
        return super().gelu(self.apply("MAXIMUM", x, -6), approximate)

    def _gains(self, x: Node) -> bool:
        return True


def write(model: Model, path: Path, int8: bool = False, details: bool = False) -> None:
    graph, features = _features(model, int8)
    outputs = steps.answers(graph, model, features, details)
    graph.model.subgraphs[0].tensors[features.tensor].name = _INNER_FEATURES
    names = {"probabilities": model.classes, "features": []}
    labels = {name: names.get(name, [name]) for name in outputs}
    metadata = litert_metadata.describe(labels, model.preprocess.window)
    entry = MetadataT(litert_metadata.NAME, graph.buffer(np.frombuffer(metadata, np.uint8)))
    graph.model.metadata = [*(graph.model.metadata or []), entry]
    path.write_bytes(graph.finish(outputs))
    litert_metadata.append_labels(path, labels)


def answer(path: Path, inputs: Array) -> dict[str, Any]:
    """With the features among them, as they tell best what rounding did."""
    model = convert_bytearray_to_object(path.read_bytes())
    body = model.subgraphs[0]
    tensors = {body.tensors[one].name.decode(): one for one in body.outputs}
    tensors["features"] = [one.name for one in body.tensors].index(_INNER_FEATURES)
    rows = {name: Node(one, (1, body.tensors[one].shape[-1])) for name, one in tensors.items()}
    return Interpreter(LiteGraph(model=model).finish(rows)).outputs(inputs)


def _features(model: Model, int8: bool) -> tuple[LiteGraph, Node]:
    size, window = model.preprocess.size, model.preprocess.window
    if all(encoder.transformer for encoder in model.encoders):
        graph = _ForPhones(int8)
        images = graph.input((size, size, 3), "float32" if window else "uint8")
        pixels = steps.windowed(graph, images, window) if window else images
        return graph, steps.features(graph, model, pixels, partial(transformer_features, graph))
    if networks := converted(list(map(engines.in_keras, model.encoders)), int8, window):
        graph = _ForPhones(model=networks)
        return graph, graph.converted_output()
    raise UserError("this model needs operations that LiteRT lacks; use `format=savedmodel`")
