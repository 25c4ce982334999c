"""Image models that keep working on domains they never saw.

`__all__` is the whole public interface. Its names load on first use, so that importing the package
does not import TensorFlow.
"""

import importlib
import os
import sys
from typing import Any

__version__ = "0.3.0"

# TensorFlow reads these once, as it is imported. It leaves oneDNN off on AMD processors, where it
# makes convolutions up to several times faster.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # Else it takes all of a GPU's memory.
os.environ.setdefault("KERAS_BACKEND", "tensorflow")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Else ONNX Runtime reports to Microsoft.

_HOMES = {
    "fit": "fitting.fit",
    "load": "model.load",
    "Model": "model.model",
    "ImageClassifier": "fitting.classifier",
    "make_config": "training.resolve",
    "RunConfig": "methods.config",
    "train": "training.train",
    "learn_loss": "fitting.learn_loss",
    "UserError": "utils.errors",
    "TaylorLoss": "methods.losses",
    # For writing a method.
    "setting": "utils.settings",
    "MethodEntry": "methods.entry",
    "LogUniform": "methods.entry",
    "OneOf": "methods.entry",
    "Method": "methods.base",
    "Update": "methods.base",
    "Group": "methods.base",
    "Phase": "methods.base",
    "Context": "methods.context",
    "Draw": "data.stream",
    "Batch": "data.stream",
}
__all__ = list(_HOMES)

# Stored pickles name `unpickle` and `ImageClassifier` in modules that have since moved.
_HOMES["unpickle"] = "migrations"
for _moved in ("inference", "inference.model", "api", "api.classifier"):
    sys.modules[f"{__name__}.{_moved}"] = sys.modules[__name__]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fc_tf' has no attribute {name!r}")
    return getattr(importlib.import_module(f"fc_tf.{_HOMES[name]}"), name)
