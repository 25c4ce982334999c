"""An .onnx file, from a batch of images of any size to every output."""

import json
import logging
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from fc_tf.export import steps
from fc_tf.export.onnx_graph import ExportGraph
from fc_tf.model import engines
from fc_tf.model.encoder import Encoder
from fc_tf.model.engines.graph import Node
from fc_tf.model.engines.onnx_graph import OPSET
from fc_tf.model.engines.vit import transformer_features
from fc_tf.model.head import Array
from fc_tf.model.model import Model
from fc_tf.utils.errors import UserError

SUFFIX = ".onnx"
MAX_BYTES = 2 * 10**9

_BATCH = 8


def write(model: Model, path: Path) -> None:
    graph, window = ExportGraph(), model.preprocess.window

    def network(encoder: Encoder, pixels: Node) -> Node:
        if encoder.transformer:
            return transformer_features(graph, encoder, pixels)
        return graph.include(_converted(encoder), pixels, encoder.width)

    images = graph.images("float32" if window else "uint8")
    pixels = steps.windowed(graph, images, window) if window else images
    features = steps.features(graph, model, graph.resized(pixels, model.preprocess.size), network)
    classes = json.dumps(list(map(str, model.classes)))
    onnx.helper.set_model_props(graph.model, {"classes": classes})
    path.write_bytes(graph.finish(steps.answers(graph, model, features)))


def answer(path: Path, inputs: Array) -> dict[str, Any]:
    session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    batches = np.split(inputs, range(_BATCH, len(inputs), _BATCH))
    each = zip(*(session.run(None, {"images": batch}) for batch in batches), strict=True)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, map(np.concatenate, each), strict=True))


def _converted(encoder: Encoder) -> Any:
    """Any network but our transformers, by way of TensorFlow."""
    network = engines.in_keras(encoder)
    import tensorflow as tf

    try:
        import tf2onnx
    except ImportError:
        raise UserError("`format=onnx` needs an extra here: pip install 'fc_tf[onnx]'") from None

    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)  # We name what it cannot convert.
    takes = [tf.TensorSpec([None, network.size, network.size, 3])]
    function = tf.function(network.features, autograph=False)
    converted, _ = tf2onnx.convert.from_function(function, takes, OPSET)
    if lacking := {one.op_type for one in converted.graph.node if not onnx.defs.has(one.op_type)}:
        raise UserError(f"ONNX lacks this model's {min(lacking)}; use `format=savedmodel`")
    return converted
