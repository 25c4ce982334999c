"""A .tflite file of built-in operations, from one image to probabilities and features."""

from pathlib import Path
from typing import Any

from fc_tf.model import engines
from fc_tf.model.engines import litert
from fc_tf.model.engines.interpreter import Interpreter
from fc_tf.model.head import Array
from fc_tf.model.model import Model
from fc_tf.utils.errors import UserError

SUFFIX = ".tflite"


def write(model: Model, path: Path, int8: bool = False) -> None:
    options = int8, model.head, model.preprocess.window
    if all(encoder.transformer for encoder in model.encoders):
        content = litert.transformers(model.encoders, *options)
    else:
        content = litert.by_tensorflow(list(map(engines.in_keras, model.encoders)), *options)
    if not content:
        raise UserError("this model needs operations that LiteRT lacks; use `format=savedmodel`")
    path.write_bytes(content)


def answer(path: Path, inputs: Array) -> dict[str, Any]:
    return Interpreter(path.read_bytes()).outputs(inputs)
