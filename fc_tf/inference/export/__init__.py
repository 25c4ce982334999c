"""Models as other programs run them. Each module here is a format, with two functions:

- `write(model, path)`
- `answer(path, pixels)`: the written model's outputs, by name, for prepared images.
"""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fc_tf.core.errors import RunFailed
from fc_tf.core.guest import load_tensorflow
from fc_tf.inference.feature_cache import NO_CACHE

if TYPE_CHECKING:
    from fc_tf.inference.model import Model

# Relative. A GPU rounds products to ten bits, and differently once kernels are fused.
TOLERANCE = 5e-3


def export(model: "Model", format: str, path: Path) -> None:
    """Writes to a scratch `path`, and fails unless what it reads back there answers as `model`."""
    load_tensorflow()
    writer = importlib.import_module(f"{__name__}.{format}")
    size = model.preprocess.size
    sample = np.random.default_rng(0).integers(0, 256, (2, size, size, 3), np.uint8)
    expected = {"features": model.extractor.features(sample, NO_CACHE)}
    if model.head:
        expected["probabilities"] = model.head.probabilities(expected["features"])
    writer.write(model, path)
    served = writer.answer(path, sample)
    for name in expected.keys() & served.keys():
        error = np.linalg.norm(served[name] - expected[name])
        if not error <= TOLERANCE * np.linalg.norm(expected[name]):
            raise RunFailed(f"the exported {name} differ from the model's by {error:.2g}")
