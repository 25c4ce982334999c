"""A checkpoint is one .npz, replaced atomically: a JSON tree with arrays for leaves."""

import json
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from fc_tf.core.errors import RunFailed, UserError
from fc_tf.core.files import check_format, replacing

FORMAT = 1


def save(path: Path, tree: Mapping[str, Any]) -> None:
    """Writes dicts and lists of JSON values, arrays and variables; never a non-finite array."""
    arrays: dict[str, Any] = {}

    def set_aside(value: Any) -> dict[str, str]:
        name = f"array{len(arrays)}"
        arrays[name] = value.numpy() if hasattr(value, "numpy") else value
        if not np.isfinite(arrays[name]).all():
            raise RunFailed("the weights are no longer finite; lower --learning_rate")
        return {"__array__": name}

    text = json.dumps({"format": FORMAT, **tree}, default=set_aside)
    with replacing(path) as scratch:
        np.savez(scratch, tree=np.frombuffer(text.encode(), np.uint8), **arrays)


def load(path: Path) -> dict[str, Any]:
    try:
        with np.load(path) as arrays:
            tree = json.loads(
                arrays["tree"].tobytes(),
                object_hook=lambda node: arrays[node["__array__"]] if "__array__" in node else node,
            )
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile) as error:
        raise UserError(f"cannot read {path} ({error}); restore it, or start a new run") from None
    check_format(path, tree.get("format"), FORMAT)
    return dict(tree)


def restore(variables: Sequence[keras.Variable], values: Sequence[Any]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
