"""A checkpoint is one .npz, replaced atomically: a JSON tree with arrays for leaves."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fc_tf.utils.errors import RunFailed
from fc_tf.utils.files import check_format, naming_damage, replacing

if TYPE_CHECKING:
    import keras

FORMAT = 2
"""Since 2, the kept weights may name their frozen stages' source in place of holding them."""


def save(path: Path, tree: Mapping[str, Any]) -> None:
    """Writes dicts and lists of JSON values, arrays and variables; never a non-finite array."""
    arrays: dict[str, Any] = {}

    def set_aside(value: Any) -> dict[str, str]:
        name = f"array{len(arrays)}"
        arrays[name] = value.numpy() if hasattr(value, "numpy") else value
        if not np.isfinite(arrays[name]).all():
            raise RunFailed("the weights are no longer finite; lower `learning_rate`")
        return {"__array__": name}

    text = json.dumps({"format": FORMAT, **tree}, default=set_aside)
    with replacing(path) as scratch:
        np.savez(scratch, tree=np.frombuffer(text.encode(), np.uint8), **arrays)


def load(path: Path) -> dict[str, Any]:
    with naming_damage(path), np.load(path) as arrays:
        tree = json.loads(
            arrays["tree"].tobytes(),
            object_hook=lambda node: arrays[node["__array__"]] if "__array__" in node else node,
        )
        check_format(path, tree.get("format"), FORMAT)
    return dict(tree)


@contextmanager
def reading(path: Path) -> Iterator[dict[str, Any]]:
    """Yields the tree. What the block then finds missing or misshapen is blamed on the file."""
    with naming_damage(path):
        yield load(path)


def restore(variables: "Sequence[keras.Variable]", values: Sequence[Any]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
