"""All of a SavedModel that is not its backbone, as constants that are set without TensorFlow.

The graph is traced once with empty ones, and so serves every head, with any number of classes.
"""

import numpy as np
from google.protobuf.any_pb2 import Any as Envelope
from tensorboard.compat.proto.meta_graph_pb2 import MetaGraphDef
from tensorboard.compat.proto.tensor_pb2 import TensorProto
from tensorboard.compat.proto.types_pb2 import DT_FLOAT, DT_STRING

from fc_tf.model.familiarity import meaningful
from fc_tf.model.head import Array, LinearHead
from fc_tf.model.model import Model

PREFIX = "fc_tf_constant_"
"""Begins the names of their nodes."""


def of(model: Model) -> dict[str, Array]:
    """Every model with a head on the same encoders has the same names and ranks."""
    if model.head is None:
        return {}
    judge, views = model.out_of_distribution, list(meaningful(model.blocks))
    no_rows = np.zeros((0, sum(model.widths)))
    parts = judge.parts if judge else [(view, no_rows[:, view], 1) for view, _ in views]
    numbers = {
        **_of_head("head", model.head),
        **_of_head("origin", (judge and judge.head) or model.head),
        **{f"reference_{index}": rows for index, (_, rows, _) in enumerate(parts)},
        "limits": [limit for _, _, limit in parts],
        "usual_lead": judge.usual_lead if judge else 1,
        "threshold": model.graph_threshold,
    }
    arrays = {name: np.asarray(values, np.float32) for name, values in numbers.items()}
    return {**arrays, "classes": np.array(list(map(str, model.classes)), object)}


def fill(saved_model: bytes, model: Model) -> bytes:
    """The content of a saved_model.pb, with this model's constants in place of its own."""
    # TensorBoard has every message but the outermost, whose second field is read as `Any`'s is.
    envelope = Envelope.FromString(saved_model)
    meta_graph, arrays = MetaGraphDef.FromString(envelope.value), of(model)
    for function in meta_graph.graph_def.library.function:
        for node in function.node_def:
            if node.name.startswith(PREFIX):
                node.attr["value"].tensor.CopyFrom(_tensor(arrays[node.name.removeprefix(PREFIX)]))
                node.attr.pop("_output_shapes", None)
    for signature in meta_graph.signature_def.values():
        if "probabilities" in signature.outputs:
            signature.outputs["probabilities"].tensor_shape.dim[1].size = len(model.classes)
    envelope.value = meta_graph.SerializeToString(deterministic=True)
    return bytes(envelope.SerializeToString())


def _of_head(name: str, head: LinearHead) -> dict[str, Array | bool]:
    fields = "centre", "kernel", "bias", "unit_length"
    return {f"{name}_{field}": getattr(head, field) for field in fields}


def _tensor(array: Array) -> TensorProto:
    shape = {"dim": [{"size": length} for length in array.shape]}
    if array.dtype == object:
        texts = [text.encode(errors="backslashreplace") for text in array]
        return TensorProto(dtype=DT_STRING, tensor_shape=shape, string_val=texts)
    return TensorProto(dtype=DT_FLOAT, tensor_shape=shape, tensor_content=array.tobytes())
