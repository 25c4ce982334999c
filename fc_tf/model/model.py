"""`Model`: what users hold."""

import copy
import io
import os
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fc_tf.data.config import DataConfig
from fc_tf.data.images.decoder import ImageInput, Pixels
from fc_tf.data.images.preprocess import Preprocess
from fc_tf.data.readers.arrays import Images, list_images
from fc_tf.model import familiarity, storage
from fc_tf.model.card import Card, Label
from fc_tf.model.embed import Embedded, embed_all, embed_chunks
from fc_tf.model.engines.choice import AUTO, FLOAT32
from fc_tf.model.engines.fast import on_engine
from fc_tf.model.exemplars import Exemplars, reference_set
from fc_tf.model.extractor import Extractor
from fc_tf.model.feature_cache import FeatureCache, Floats
from fc_tf.model.head import Head
from fc_tf.utils.errors import UserError
from fc_tf.utils.isolation import isolated_state, load_tensorflow
from fc_tf.utils.outputs import Output
from fc_tf.utils.paths import AnyPath, local_path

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
    """report.html, which has the figures alone."""
    review: str = ""
    """The page with the user's pictures and file names. No model folder or pickle holds it."""
    cache: FeatureCache = field(default_factory=lambda: FeatureCache(DataConfig().cache_root))

    @property
    def classes(self) -> list[Label]:
        """The sorted names of the classes; none, if it only gives features."""
        return list(self.card.classes)

    @property
    def report(self) -> dict[str, Any]:
        """report.json: `classes`, `expected_accuracy`, the held-out `targets`' scores, and more."""
        report: dict[str, Any] = {"classes": self.classes, "expected_accuracy": None, "targets": {}}
        report |= {**self.card.scores, **self.findings}
        return copy.deepcopy({"format": storage.REPORT_FORMAT, **report})

    def embed(self, images: Images, *, progress: bool = True) -> Floats:
        """The features, as float32 [N, H]."""
        with isolated_state(progress):
            return self.embedded(list_images(images)).features

    def predict_proba(self, images: Images, *, progress: bool = True) -> Floats:
        """The probability of each of `classes`, as float32 [N, classes]."""
        with isolated_state(progress):
            head = self.require_head()
            chunks = self.chunks(list_images(images))
            return np.concatenate([head.probabilities(chunk.features) for chunk in chunks])

    def predict(
        self, images: Images, *, details: bool = False, progress: bool = True
    ) -> "pd.DataFrame":
        """A table with the columns `path`, `label` and `probability`.

        `details` adds `second_label`, `second_probability`, `unfamiliarity` (from 0 to 1) and
        `unfamiliar`, which marks an image that seems to show none of the classes.
        """
        import pandas as pd

        with isolated_state(progress):
            head, listed = self.require_head(), list_images(images)
            tables = [self._answers(head, chunk, details) for chunk in self.chunks(listed)]
        table = pd.concat(tables, ignore_index=True)
        if not table["label"].hasnans:  # Else pandas would turn whole numbers into floats.
            table = table.infer_objects()
        paths = [os.fspath(one) if isinstance(one, str | Path) else None for one in listed]
        table.insert(0, "path", paths)
        return table

    def adapt(
        self,
        images: Images,
        labelled: tuple[Images, Any] | AnyPath | None = None,
        *,
        new_classes: Sequence[Label] = (),
        to_label: int = 20,
        critic: AnyPath | None = None,
        progress: bool = True,
    ) -> "Model":
        """A new model, for the source that these unlabelled images come from.

        `labelled` is some images with their labels, class folders or a filled-in to_label.csv. A
        new name adds a class; one that resembles a class must be among `new_classes` too. The new
        model's `report` says what happened, and lists the `to_label` images most worth a label.

        >>> model = fc_tf.load("classifier")
        >>> white = Image.new("RGB", (64, 48), "white")
        >>> model.adapt("photos/street", labelled=([white], ["white"])).classes
        ['blue', 'green', 'red', 'white']
        """
        from fc_tf.adapt.labels import read_labels

        with isolated_state(progress):
            self.require_head()
            if not isinstance(to_label, int | np.integer) or to_label < 0:
                raise UserError(f"to_label must be a whole number from 0, not {to_label!r}")
            listed = list_images(images)
            confirmed = [new_classes] if isinstance(new_classes, Label) else new_classes
            given = read_labels(labelled, listed, self.classes, confirmed)
            load_tensorflow()
            from fc_tf.adapt.adapt import adapt
            from fc_tf.adapt.learned import SHIPPED, Learned

            learned = Learned.load(SHIPPED if critic is None else local_path(critic, "critic"))
            return adapt(self, listed, given, to_label, learned)

    def save(self, path: AnyPath, *, overwrite: bool = False) -> None:
        """Writes a SavedModel folder, with report.json, and with report.html if there is one."""
        with isolated_state(), Output.model_folder(path, overwrite).writing() as folder:
            storage.write(self, folder)

    def on_engine(self, engine: str) -> "Model":
        extractor = on_engine(self.extractor, self.card.blocks, engine, self.cache)
        return replace(self, extractor=extractor)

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

    def unfamiliarity(self, features: Floats) -> Floats:
        if self._familiarity is None:
            return familiarity.by_doubt(self.require_head().probabilities(features))
        return self._familiarity(features)

    @cached_property
    def _familiarity(self) -> familiarity.Familiarity | None:
        known = reference_set(self.exemplars)
        head = self.require_head().linear()
        return known and familiarity.Familiarity(known, self.card.blocks, head)

    def _answers(self, head: Head, chunk: Embedded, details: bool) -> "pd.DataFrame":
        import pandas as pd

        probabilities = head.probabilities(chunk.features)
        columns: dict[str, Any] = {}
        for prefix in ("", "second_") if details else ("",):
            best = np.arange(len(probabilities)), probabilities.argmax(axis=1)
            labels = np.array(self.classes, object)[best[1]]
            labels[~chunk.readable] = None
            columns[f"{prefix}label"] = pd.Series(labels, dtype=object)
            columns[f"{prefix}probability"] = probabilities[best].astype(float)
            probabilities[best] = -1
        if details:
            columns["unfamiliarity"] = self.unfamiliarity(chunk.features).astype(float)
            columns["unfamiliar"] = columns["unfamiliarity"] > familiarity.THRESHOLD
        return pd.DataFrame(columns)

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
        engine = FLOAT32 if self.extractor.engine == FLOAT32 else AUTO
        return unpickle, (packed.getvalue(), str(self.cache.root), engine)


def unpickle(packed: bytes, cache_root: str, engine: str) -> Model:
    """Stored pickles name this function, so it stays here."""
    with isolated_state(), tempfile.TemporaryDirectory() as folder:
        zipfile.ZipFile(io.BytesIO(packed)).extractall(folder)
        root = Path(cache_root) if os.access(cache_root, os.W_OK) else DataConfig().cache_root
        return storage.read(Path(folder), FeatureCache(root), at_once=True).on_engine(engine)
