"""Models as other programs run them. Each module here is a format, and has:

- `write(model, path, **options)`, whose keywords are those flags of `export` that it takes;
- `answer(path, pixels)`: the written model's outputs, by name, for prepared images;
- `SUFFIX`, if it is a file and not a folder;
- `place(out)`, if it goes somewhere inside `out`;
- `tolerance(**options)`, if it may be further from the model than `TOLERANCE`.
"""

import importlib
import pkgutil
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from fc_tf.model.feature_cache import NO_CACHE
from fc_tf.utils.errors import RunFailed
from fc_tf.utils.isolation import load_tensorflow

if TYPE_CHECKING:
    from fc_tf.model.model import Model

FORMATS = tuple(module.name for module in pkgutil.iter_modules(__path__))
# Relative. Kernels round differently once they are fused.
TOLERANCE = 1e-3


def find_format(format: str) -> ModuleType:
    load_tensorflow()
    return importlib.import_module(f"{__name__}.{format}")


def export(model: "Model", format: str, path: Path, **options: Any) -> None:
    """Writes to a scratch `path`, and fails unless what it reads back there answers as `model`."""
    writer = find_format(format)
    tolerance = writer.tolerance(**options) if hasattr(writer, "tolerance") else TOLERANCE
    size = model.preprocess.size
    sample = np.random.default_rng(0).integers(0, 256, (2, size, size, 3), np.uint8)
    features = model.extractor.exact.features(sample, NO_CACHE)
    writer.write(model, path, **options)
    served, expected = writer.answer(path, sample), {"features": features}
    if model.head:  # A sharp head would magnify what rounding did to the features.
        expected["probabilities"] = model.head.probabilities(served.get("features", features))
    for name in expected.keys() & served.keys():
        error = np.linalg.norm(served[name] - expected[name])
        if not error <= tolerance * np.linalg.norm(expected[name]):
            raise RunFailed(f"the exported {name} differ from the model's by {error:.2g}")
