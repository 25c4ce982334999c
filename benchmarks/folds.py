"""The folds of a folder of sets, <set>/<domain>/<class>/<image>, and `fit`'s model for each."""

import hashlib
import pickle
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import fc_tf
from fc_tf.data.readers.walk import find_images, subfolders
from fc_tf.model.load import ModelSettings, auto_model
from fc_tf.model.model import Model
from fc_tf.utils.files import replacing

ENGINE = "int8_avx2"
"""Not `auto`, so that the figures do not depend on the processor."""
STRANGERS = 50
_FITTED_PARTS = "preprocess", "head", "card", "exemplars", "findings"
_FIT_CODE = "fitting/*.py", "model/head_fitting.py", "model/load.py"


@dataclass(frozen=True)
class Fold:
    """One domain is held out, and the set's others are the sources."""

    folder: Path
    target: str

    @property
    def name(self) -> str:
        return f"{self.folder.name}/{self.target}"

    @property
    def images(self) -> list[Path]:
        """The target's. Each lies in the folder of its class."""
        return find_images(self.folder / self.target)

    @property
    def strangers(self) -> list[Path]:
        """Some images of the other sets."""
        others = [other for other in subfolders(self.folder.parent) if other != self.folder]
        paths = [path for other in others for path in find_images(other)]
        return [paths[i] for i in np.random.default_rng(0).permutation(len(paths))[:STRANGERS]]


def folds(sets: Path) -> list[Fold]:
    return [Fold(one, domain.name) for one in subfolders(sets) for domain in subfolders(one)]


def version(folder: Path, *patterns: str) -> str:
    """It changes with the images in `folder`, or with the files of fc_tf that match a pattern."""
    code = [path for one in patterns for path in sorted(Path(fc_tf.__file__).parent.glob(one))]
    digest = hashlib.sha256()
    for path in (*code, *find_images(folder)):
        digest.update("/".join(path.parts[-2:]).encode() + path.read_bytes())
    return digest.hexdigest()[:12]


def fitted(fold: Fold, work: Path) -> Model:
    """It is fitted once for each `version`, and kept without the backbone's 370 MB."""
    name = f"{fold.name}.{version(fold.folder, *_FIT_CODE)}.pickle"
    path, cache = work / "folds" / name, str(work / "cache")
    if not path.exists():
        model = fc_tf.fit(fold.folder, target=fold.target, engine=ENGINE, cache_dir=cache)
        with replacing(path) as scratch:
            scratch.write_bytes(pickle.dumps({one: getattr(model, one) for one in _FITTED_PARTS}))
    frozen = auto_model("default", ModelSettings(cache_dir=cache, engine=ENGINE))
    return replace(frozen, **pickle.loads(path.read_bytes()))
