"""A .tflite file of built-in operations, from one uint8 image to probabilities and features."""

from pathlib import Path
from typing import Any

import numpy as np

from fc_tf.data.images.decoder import Pixels
from fc_tf.export import TOLERANCE
from fc_tf.model.as_keras import Source
from fc_tf.model.engines import convert
from fc_tf.model.engines.program import Unconvertible, runner
from fc_tf.model.model import Model
from fc_tf.utils.errors import UserError

SUFFIX = ".tflite"


def tolerance(int8: bool = False) -> float:
    return 0.25 if int8 else TOLERANCE


def write(model: Model, path: Path, int8: bool = False) -> None:
    try:
        path.write_bytes(convert.with_head(Source.of(model), int8, model.head))
    except Unconvertible:
        raise UserError(
            "this model needs operations that LiteRT lacks; use `format=savedmodel`"
        ) from None


def answer(path: Path, pixels: Pixels) -> dict[str, Any]:
    run = runner(path.read_bytes())
    outputs = [run(images=image[None]) for image in pixels]
    return {name: np.concatenate([output[name] for output in outputs]) for name in outputs[0]}
