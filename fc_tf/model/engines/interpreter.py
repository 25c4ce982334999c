"""Runs a LiteRT file, without TensorFlow."""

import threading
from typing import Any

import numpy as np
from ai_edge_litert import interpreter

from fc_tf.model.head import Floats
from fc_tf.utils.hardware import engine_threads
from fc_tf.utils.isolation import without_banners


class Interpreter:
    def __init__(self, content: bytes) -> None:
        threads = engine_threads()
        with without_banners():
            loaded = interpreter.Interpreter(model_content=content, num_threads=threads)
            loaded.allocate_tensors()
        self._run, self._lock = loaded.get_signature_runner(), threading.Lock()

    def outputs(self, inputs: Any) -> dict[str, Floats]:
        """By name. Shapes are fixed, so it takes one row at a time."""
        with self._lock:
            each = [self._run(images=row[None]) for row in inputs]
        return {name: np.concatenate([one[name] for one in each]) for name in each[0]}

    def features(self, inputs: Any) -> Floats:
        return self.outputs(inputs)["features"]
