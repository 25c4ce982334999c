"""`Model`: what users hold."""

import copy
import io
import os
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fc_tf.core.config import DataConfig
from fc_tf.core.errors import UserError
from fc_tf.core.guest import guest
from fc_tf.core.outputs import Output
from fc_tf.core.paths import AnyPath
from fc_tf.data.images import ImageInput, Pixels
from fc_tf.data.preprocess import Preprocess
from fc_tf.data.sources.arrays import Images, list_images
from fc_tf.inference import storage
from fc_tf.inference.card import Card, Label
from fc_tf.inference.embed import Embedded, embed_all, embed_chunks
from fc_tf.inference.exemplars import Exemplars
from fc_tf.inference.extractor import Extractor
from fc_tf.inference.feature_cache import FeatureCache, Floats
from fc_tf.inference.head import Head

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A feature extractor, usually with a classifier. `fc_tf.fit` and `fc_tf.load` return one.

    Its methods take images as a path to a file or folder, as a list of paths, Pillow images or
    uint8 arrays of any sizes, or as one array [N, height, width, 3]. They return a row for each,
    in order; that of an unreadable image is blank.

    >>> model = fc_tf.load("classifier")
    >>> model.classes
    ['blue', 'green', 'red']
    >>> model.predict([Image.new("RGB", (64, 48), "red"), "missing.jpg"])["label"].isna().tolist()
    [False, True]
    """

    preprocess: Preprocess
    extractor: Extractor
    head: Head | None = None
    card: Card = field(default_factory=Card)
    exemplars: Exemplars | None = None
    findings: Mapping[str, Any] = field(default_factory=dict)
    """What `report` holds beyond the card."""
    page: str = ""
    """report.html"""
    cache: FeatureCache = field(default_factory=lambda: FeatureCache(DataConfig().cache_root))

    @property
    def classes(self) -> list[Label]:
        """The sorted names of the classes; none, if it only gives features."""
        return list(self.card.classes)

    @property
    def report(self) -> dict[str, Any]:
        """report.json: `classes`, `expected_accuracy`, the held-out `targets`' scores, and more."""
        report = {"classes": self.classes, "expected_accuracy": None, "targets": {}}
        report |= {**self.card.scores, **self.findings}
        return copy.deepcopy({"format": storage.REPORT_FORMAT, **report})

    def embed(self, images: Images, *, progress: bool = True) -> Floats:
        """The features, as float32 [N, H]."""
        with guest(progress):
            return self.embedded(list_images(images)).features

    def predict_proba(self, images: Images, *, progress: bool = True) -> Floats:
        """The probability of each of `classes`, as float32 [N, classes]."""
        with guest(progress):
            head = self.require_head()
            chunks = self.chunks(list_images(images))
            return np.concatenate([head.probabilities(chunk.features) for chunk in chunks])

    def predict(self, images: Images, *, progress: bool = True) -> "pd.DataFrame":
        """A table with the columns `path`, `label` and `probability`."""
        import pandas as pd

        with guest(progress):
            head, listed = self.require_head(), list_images(images)
            tables = [self._answers(head, chunk) for chunk in self.chunks(listed)]
        table = pd.concat(tables, ignore_index=True)
        if not table["label"].hasnans:  # Else pandas would turn whole numbers into floats.
            table = table.infer_objects()
        paths = [os.fspath(one) if isinstance(one, str | Path) else None for one in listed]
        table.insert(0, "path", paths)
        return table

    def save(self, path: AnyPath, *, overwrite: bool = False) -> None:
        """Writes a SavedModel folder, with report.json, and with report.html if there is one."""
        with guest(), Output.model_folder(path, overwrite).writing() as folder:
            storage.write(self, folder)

    def require_head(self, name: str = "the model") -> Head:
        if self.head is None:
            raise UserError(
                f"{name} gives features but has no classifier; run `fit` on a few labelled "
                "images, and use the model that it makes"
            )
        return self.head

    def features(self, pixels: Pixels) -> Floats:
        """Of images that `preprocess` has prepared."""
        return self.extractor.features(pixels, self.cache)

    def chunks(self, images: Sequence[ImageInput]) -> Iterator[Embedded]:
        yield from embed_chunks(self.features, self.preprocess, images)

    def embedded(self, images: Sequence[ImageInput]) -> Embedded:
        return embed_all(self.features, self.preprocess, images)

    def _answers(self, head: Head, chunk: Embedded) -> "pd.DataFrame":
        import pandas as pd

        probabilities = head.probabilities(chunk.features)
        labels = np.array(self.classes, object)[probabilities.argmax(axis=1)]
        labels[~chunk.readable] = None
        confidence = probabilities.max(axis=1).astype(float)
        return pd.DataFrame({"label": pd.Series(labels, dtype=object), "probability": confidence})

    def __repr__(self) -> str:
        backbones = " + ".join(dict.fromkeys(block.backbone for block in self.card.blocks))
        described = f"{backbones or 'a network'} at {self.preprocess.size} px"
        return f"<fc_tf.Model: {described}, {len(self.classes)} classes>"

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle is the saved folder, zipped: it needs no download, and outlives a release."""
        packed = io.BytesIO()
        with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(packed, "w") as archive:
            self.save(Path(folder, "model"))
            for path in Path(folder, "model").rglob("*"):
                archive.write(path, path.relative_to(Path(folder, "model")))
        return unpickle, (packed.getvalue(), str(self.cache.root))


def unpickle(packed: bytes, cache_root: str) -> Model:
    """Stored pickles name this function, so it stays here."""
    with guest(), tempfile.TemporaryDirectory() as folder:
        zipfile.ZipFile(io.BytesIO(packed)).extractall(folder)
        return storage.read(Path(folder), FeatureCache(Path(cache_root)), at_once=True)
