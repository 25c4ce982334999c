"""A user's own Keras model as a backbone. Only building it imports TensorFlow.

It takes float32 pixels from 0 to 255, [N, size, size, 3], and normalises them itself. It returns
features, [N, H], or a map of them, [N, height, width, H], which is averaged.
"""

import hashlib
import json
import os
import re
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fc_tf.backbones.entry import FINE_TUNING, Architecture, BackboneEntry, Tensors
from fc_tf.utils.cache import Cache
from fc_tf.utils.errors import UserError
from fc_tf.utils.files import replacing
from fc_tf.utils.isolation import seeded
from fc_tf.utils.text import first_line

if TYPE_CHECKING:
    from fc_tf.backbones.base import Backbone

_CONTRACT = "it must map pixels from 0 to 255, [N, size, size, 3], to features, [N, H]"
_USUAL_SIZE = 224
KINDS = "keras", "graph"
_written_here: dict[str, dict[str, type]] = {}
"""Files made from a model that the caller holds, with its layers' classes, which are trusted."""


def is_keras_file(name: str) -> bool:
    return name.lower().endswith(".keras")


def is_keras_model(value: object) -> bool:
    return any(kind.__module__.startswith("keras.") for kind in type(value).__mro__)


def as_file(model: Any, cache_root: Path) -> str:
    """A snapshot of a Keras model, named by its content, so that settings can name it."""
    import keras

    if not isinstance(model, keras.Model) or not model.built:
        raise UserError(f"the backbone is no built keras.Model; {_CONTRACT}")
    layers = list(model._flatten_layers())
    try:
        digest = hashlib.sha256(model.to_json().encode())
        for weights in model.get_weights():
            digest.update(weights.tobytes())
        path = Cache(cache_root).folder("backbones") / f"{digest.hexdigest()[:24]}.keras"
        if not path.exists():
            with replacing(path) as scratch:
                model.save(scratch)
    except (NotImplementedError, TypeError, ValueError) as error:
        raise UserError(f"Keras cannot save {model.name}: {first_line(error)}") from None
    _written_here[str(path)] = {type(layer).__name__: type(layer) for layer in layers}
    return str(path)


def describe(name: str) -> BackboneEntry:
    path = os.path.abspath(os.path.expanduser(name))
    try:
        with zipfile.ZipFile(path) as archive:
            config = json.loads(archive.read("config.json"))
    except (OSError, KeyError, ValueError, zipfile.BadZipFile) as error:
        cause = "does not exist" if isinstance(error, FileNotFoundError) else "is no Keras model"
        raise UserError(f"{name} {cause}; write one with model.save('NAME.keras')") from None
    first_layer = (config.get("config", {}).get("layers") or [{}])[0]
    shape = first_layer.get("config", {}).get("batch_shape")
    shape = shape or (config.get("build_config") or {}).get("input_shape") or [None] * 4
    if len(shape) != 4 or shape[1] != shape[2] or shape[3] not in (None, 1, 3):
        raise UserError(f"{name} takes inputs of shape {shape}; {_CONTRACT}")
    side = shape[1]
    return BackboneEntry(
        path,
        Architecture("keras"),
        stages=1,
        width=0,
        min_size=side or 1,
        max_size=side,
        defaults={**FINE_TUNING, "image_size": side or _USUAL_SIZE},
    )


@seeded()
def load(entry: BackboneEntry, size: int) -> "Backbone":
    import keras

    trusted = _written_here.get(entry.name)
    try:
        model = keras.saving.load_model(entry.name, trusted, compile=False, safe_mode=not trusted)
    except Exception as error:  # Layers are the user's code, and can raise anything.
        raise UserError(
            f"Keras cannot load {entry.name} in safe mode ({first_line(error)}); if you trust it, "
            "load it yourself in Python, and pass the model to fc_tf"
        ) from None
    pixels = keras.Input((size, size, 3))
    to_grey = getattr(model, "input_shape", [3])[-1] == 1
    try:
        features = model(keras.ops.image.rgb_to_grayscale(pixels) if to_grey else pixels)
    except Exception as error:
        raise UserError(f"{entry.name} fails ({first_line(error)}); {_CONTRACT}") from None
    if not isinstance(features, keras.KerasTensor) or features.ndim not in (2, 4):
        raise UserError(f"{entry.name} returns {features}; {_CONTRACT}")
    features = keras.ops.cast(features, "float32")
    if features.ndim == 4:
        features = keras.layers.GlobalAveragePooling2D()(features)
    return _whole(keras.Model(pixels, features, name="stage1"))


def as_data(network: Any) -> tuple[Architecture, Tensors]:
    """Any Keras model: its config and weights or, if it holds code of the user's, its graph."""
    config = network.to_json()
    modules = set(re.findall(r'"module": (null|"[^"]*")', config))
    if "__lambda__" in config or not all(module.startswith('"keras') for module in modules):
        return frozen(lambda pixels: network(pixels, training=False), network.input_shape[1:])
    weights = {name: variable.numpy() for name, variable in named_variables(network).items()}
    return Architecture("keras", config=config), weights


def frozen(function: Callable[[Any], Any], shape: Sequence[int]) -> tuple[Architecture, Tensors]:
    """A function of float pixels, as a graph that holds its weights as constants."""
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    takes = tf.TensorSpec([None, *shape], name="pixels")
    traced = tf.function(function, autograph=False).get_concrete_function(takes)
    graph = convert_variables_to_constants_v2(traced).graph.as_graph_def().SerializeToString()
    return Architecture("graph"), {"0.graph": np.frombuffer(graph, np.uint8)}


@seeded()
def from_data(architecture: Architecture, shape: Sequence[int], tensors: Tensors) -> "Backbone":
    """The inverse of `as_data`."""
    import keras

    from fc_tf.backbones.base import GraphLayer, in_series

    if architecture.kind == "graph":
        return _whole(in_series(shape, GraphLayer(tensors["0.graph"])))
    network = keras.saving.deserialize_keras_object(json.loads(architecture.config))
    for name, variable in named_variables(network).items():
        variable.assign(tensors[name])
    return _whole(network)


def named_variables(network: Any) -> dict[str, Any]:
    """By position, as a user's layers may share a name."""
    return {f"{index}.{weight.name}": weight for index, weight in enumerate(network.weights)}


def _whole(network: Any) -> "Backbone":
    import keras

    from fc_tf.backbones.base import Backbone, in_series

    normalize = in_series(network.input_shape[1:], keras.layers.Identity(), name="normalize")
    return Backbone(normalize, [network], has_compute_copies=False)
