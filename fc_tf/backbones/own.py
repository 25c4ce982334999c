"""A user's own Keras model as a backbone. Only building it imports TensorFlow.

It takes float32 pixels from 0 to 255, [N, size, size, 3], and normalises them itself. It returns
features, [N, H], or a map of them, [N, height, width, H], which is averaged.
"""

import hashlib
import json
import os
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fc_tf.backbones.entry import FINE_TUNING, BackboneEntry
from fc_tf.utils.atomic import replacing
from fc_tf.utils.errors import UserError

if TYPE_CHECKING:
    from fc_tf.backbones.base import Backbone

_CONTRACT = "it must map pixels from 0 to 255, [N, size, size, 3], to features, [N, H]"
_USUAL_SIZE = 224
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
        path = cache_root / "backbones" / f"{digest.hexdigest()[:24]}.keras"
        if not path.exists():
            with replacing(path) as scratch:
                model.save(scratch)
    except (NotImplementedError, TypeError, ValueError) as error:
        raise UserError(f"Keras cannot save {model.name}: {_first_line(error)}") from None
    _written_here[str(path)] = {type(layer).__name__: type(layer) for layer in layers}
    return str(path)


def find_again(name: str, cache_root: Path | None) -> Path | None:
    """A saved model keeps only the name of its backbone's file."""
    places = [Path(name), *([cache_root / "backbones" / name] if cache_root else [])]
    return next((path for path in places if path.is_file()), None)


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
        "own:build",
        stages=1,
        width=0,
        min_size=side or 1,
        max_size=side,
        mean=(0, 0, 0),
        deviation=(1 / 255, 1 / 255, 1 / 255),
        defaults={**FINE_TUNING, "image_size": side or _USUAL_SIZE},
    )


def build(entry: BackboneEntry, size: int, channels: int, weights: Path | None) -> "Backbone":
    import keras

    from fc_tf.backbones.base import Backbone, in_series

    trusted = _written_here.get(entry.name)
    try:
        model = keras.saving.load_model(entry.name, trusted, compile=False, safe_mode=not trusted)
    except Exception as error:  # Layers are the user's code, and can raise anything.
        raise UserError(
            f"Keras cannot load {entry.name} in safe mode ({_first_line(error)}); if you trust it, "
            "load it yourself in Python, and pass the model to fc_tf"
        ) from None
    pixels = keras.Input((size, size, 3))
    to_grey = getattr(model, "input_shape", [3])[-1] == 1
    try:
        features = model(keras.ops.image.rgb_to_grayscale(pixels) if to_grey else pixels)
    except Exception as error:
        raise UserError(f"{entry.name} fails ({_first_line(error)}); {_CONTRACT}") from None
    if not isinstance(features, keras.KerasTensor) or features.ndim not in (2, 4):
        raise UserError(f"{entry.name} returns {features}; {_CONTRACT}")
    features = keras.ops.cast(features, "float32")
    if features.ndim == 4:
        features = keras.layers.GlobalAveragePooling2D()(features)
    normalize = in_series((size, size, 3), keras.layers.Identity(), name="normalize")
    return Backbone(
        normalize, [keras.Model(pixels, features, name="stage1")], has_compute_copies=False
    )


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:160]
