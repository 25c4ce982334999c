"""Runs an ONNX file in ONNX Runtime."""

import functools
import threading
from typing import Any

import joblib
import numpy as np
import onnxruntime

from fc_tf.model.head import Floats
from fc_tf.utils.hardware import engine_threads
from fc_tf.utils.isolation import thread_pool


class Session:
    def __init__(self, content: bytes) -> None:
        self._on_threads = functools.cache(functools.partial(_start, content))
        self._lock = threading.Lock()

    def features(self, inputs: Any) -> Floats:
        """Each image runs alone, so that its rounding depends on no other.

        A core for each image is fastest. With too few for that, the cores share one at a time,
        which takes a second copy of the weights.
        """
        threads = engine_threads()
        at_once, threads = (1, threads) if len(inputs) < threads else (joblib.cpu_count(), 1)
        with self._lock, thread_pool(at_once) as pool:
            session = self._on_threads(threads)
            rows = pool.map(lambda one: session.run(None, {"images": one[None]})[0], inputs)
            return np.concatenate(list(rows))


def _start(content: bytes, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Between calls.
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
