"""A network that LiteRT runs. It is converted on first need, once, and kept in the cache."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from fc_tf.model.feature_cache import FeatureCache, Floats
from fc_tf.utils.isolation import without_stderr

_MAX_THREADS = 8
"""One image has too few rows to share among more."""


class Unconvertible(Exception):
    """LiteRT's built-in operations cannot express the network."""


class Program:
    def __init__(self, name: str, convert: Callable[[], bytes], cache: FeatureCache) -> None:
        self._name, self._convert, self._cache = name, convert, cache
        self._lock, self._run = threading.Lock(), None

    def __call__(self, inputs: Any) -> Floats:
        with self._lock:
            self._run = run = self._run or runner(self._content())
            return np.concatenate([run(images=row[None])["features"] for row in inputs])

    def _content(self) -> bytes:
        def attempt() -> bytes:
            try:
                return self._convert()
            except Unconvertible:
                return b""  # Cached as well: finding it out takes seconds.

        if content := self._cache.file(self._name, attempt):
            return content
        raise Unconvertible


def runner(content: bytes) -> Any:
    """A model's signature: a function from named inputs to named outputs."""
    import joblib
    from ai_edge_litert.interpreter import Interpreter

    threads = min(joblib.cpu_count(), _MAX_THREADS)
    with without_stderr():
        interpreter = Interpreter(model_content=content, num_threads=threads)
        interpreter.allocate_tensors()
    return interpreter.get_signature_runner()
