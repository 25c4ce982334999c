"""The methods, one a file, and their catalogue.

`__all__` holds the helpers that a user's own method may share with them. They load on first use, so
that reading the catalogue does not import TensorFlow.
"""

import importlib
from typing import Any

_HOMES = {
    **dict.fromkeys(("Batches", "Objective", "Parameters", "Weights"), "base"),
    **dict.fromkeys(("read", "state", "call", "add", "scaled", "descend"), "base"),
    **dict.fromkeys(("discriminator", "domain_losses", "reverse"), "adversary"),
    "beta": "context",
    "Agg": "agg",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
