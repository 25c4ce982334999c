"""TensorFlow with its matrix products in float16, which a GPU runs on its tensor cores.

Sums and layer norms stay in float32: a transformer's largest activations overflow when squared.
"""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from fc_tf.backbones import own
from fc_tf.backbones.base import Backbone
from fc_tf.model.encoder import Encoder
from fc_tf.model.engines.tensorflow import backbone_of
from fc_tf.model.head import Floats

_PRODUCTS = keras.layers.Conv2D, keras.layers.Dense, keras.layers.EinsumDense


def half_backbone_of(encoder: Encoder) -> Backbone:
    """A user's own network keeps the precision that it was given."""
    backbone = backbone_of(encoder)
    if encoder.architecture.kind not in own.KINDS:
        for layer in (layer for stage in backbone.stages for layer in stage.layers):
            if isinstance(layer, _PRODUCTS):
                layer.dtype_policy = "mixed_float16"
    return backbone


def guarded(half: Callable[[Any], Any], exact: Callable[[], Any], inputs: Any) -> Floats:
    """Rows that overflow all the same are run again by `exact()`, which is built only then."""
    outputs = half(inputs).astype(np.float32)
    overflowed = ~np.isfinite(outputs.reshape(len(outputs), -1)).all(axis=1)
    if overflowed.any():
        outputs[overflowed] = exact()(inputs[overflowed])
    return outputs
