"""`Model`: what users hold."""

import copy
import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fc_tf.data.images.decoder import ImageInput, Pixels
from fc_tf.data.images.preprocess import Preprocess
from fc_tf.data.readers.arrays import Images, list_images
from fc_tf.model import engines, familiarity
from fc_tf.model.card import Acceptance, Card, Label
from fc_tf.model.cluster import on_cluster
from fc_tf.model.embed import Embedded, embed_all, embed_chunks, with_warnings
from fc_tf.model.encoder import Block, Encoder
from fc_tf.model.exemplars import Exemplars, reference_set
from fc_tf.model.head import Array, Floats, LinearHead
from fc_tf.utils.cache import Cache, cache_root
from fc_tf.utils.errors import UserError, unknown
from fc_tf.utils.files import AnyPath
from fc_tf.utils.isolation import isolated_state
from fc_tf.utils.outputs import Output

if TYPE_CHECKING:
    import pandas as pd

    from fc_tf.model.explain import Explanation

REPORT_FORMAT = 1


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A feature extractor, usually with a classifier. `fc_tf.fit` and `fc_tf.load` return one.

    It is plain data, and never changes: engines, exports and its saved folder are made from it.

    Its methods take `images` as a path to a file or folder; as a list of paths, encoded bytes,
    Pillow images or uint8 arrays of any sizes; or as one array [N, height, width, 3]. They return
    a row for each, in order; that of an unreadable image is blank.

    >>> model = fc_tf.load("classifier")
    >>> model.classes
    ['blue', 'green', 'red']
    >>> model.predict([Image.new("RGB", (64, 48), "red"), "missing.jpg"])["label"].isna().tolist()
    [False, True]
    """

    preprocess: Preprocess
    encoders: tuple[Encoder, ...]
    """Their features stand side by side."""
    head: LinearHead | None = None
    card: Card = field(default_factory=Card)
    exemplars: Exemplars | None = None
    findings: Mapping[str, Any] = field(default_factory=dict)
    """What `report` holds beyond the card."""
    page: str = ""
    """report.html, which has the figures alone."""
    review: str = ""
    """The page with the user's pictures and file names. No model folder or pickle holds it."""
    engine: str = engines.AUTO
    """It is saved with the model."""
    cache: Cache = field(default_factory=lambda: Cache(cache_root()))
    prototypes: Array | None = None
    """An export's stand-in for the exemplars: mean features, each of several training images."""

    def __post_init__(self) -> None:
        if self.card.acceptance and self.card.acceptance.basis != self._basis():
            object.__setattr__(self, "card", replace(self.card, acceptance=None))

    @property
    def classes(self) -> list[Label]:
        """The sorted names of the classes; none, if it only gives features."""
        return list(self.card.classes)

    @property
    def report(self) -> dict[str, Any]:
        """report.json: `classes`, `expected_accuracy`, the held-out `targets`' scores, and more."""
        report: dict[str, Any] = {"classes": self.classes, "expected_accuracy": None, "targets": {}}
        report |= {**self.card.scores, **self.findings}
        return copy.deepcopy({"format": REPORT_FORMAT, **report})

    @property
    def threshold(self) -> float | None:
        """After `check` with labels: answers of a greater probability are `accepted`."""
        return self.card.acceptance.threshold if self.card.acceptance else None

    @property
    def blocks(self) -> list[Block]:
        return [block for encoder in self.encoders for block in encoder.blocks]

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(block.width for block in self.blocks)

    @cached_property
    def chosen_engine(self) -> str:
        """What `engine` means on this machine."""
        return engines.choose(self.engine, self.encoders, self.cache)

    def embed(self, images: Images, *, cluster: str = "", progress: bool = True) -> Floats:
        """The features, as float32 [N, H].

        Args:
            images: In any of the forms above.
            cluster: A Dask scheduler's address. Its workers then run the network.
            progress: Whether to show a progress bar.
        """
        with isolated_state(progress), on_cluster(cluster):
            listed = list_images(images, allow_empty=True)
            features = [chunk.features for chunk in self.chunks(listed)]
            return np.concatenate([self._no_features, *features])

    def tokens(
        self, images: Images, stage: int, *, backbone: str = "", progress: bool = True
    ) -> Floats:
        """What a stage of the network gives, in float32 and unpooled.

        That is a transformer's tokens, [N, tokens, width], with any class token first and then
        the patches row by row; or a convolutional network's maps, [N, height, width, channels].

        Args:
            images: In any of the forms above.
            stage: Counted from 1, as `frozen_stages` counts. The last one gives the features.
            backbone: Which of the model's, if not its first.
            progress: Whether to show a progress bar.

        >>> fc_tf.load("resnet18", image_size=32).tokens("photos/street/red", stage=3).shape
        (4, 2, 2, 256)
        """
        by_name = {encoder.backbone: encoder for encoder in self.encoders}
        if backbone and backbone not in by_name:
            raise unknown("`backbone`", backbone, by_name)
        encoder = by_name[backbone] if backbone else self.encoders[0]
        with isolated_state(progress):
            run = partial(engines.forward_intermediates, encoder, stage=stage)
            return embed_all(run, self.preprocess, list_images(images)).features

    def predict_proba(self, images: Images, *, cluster: str = "", progress: bool = True) -> Floats:
        """The probability of each of `classes`, as float32 [N, classes].

        Args:
            images: In any of the forms above.
            cluster: A Dask scheduler's address. Its workers then run the network.
            progress: Whether to show a progress bar.
        """
        with isolated_state(progress), on_cluster(cluster):
            head = self.require_head()
            listed = list_images(images, allow_empty=True)
            return np.concatenate(list(map(head.probabilities, self._served(listed))))

    def predict(
        self,
        images: Images,
        *,
        details: bool = False,
        probabilities: bool = False,
        cluster: str = "",
        progress: bool = True,
    ) -> "pd.DataFrame":
        """A table of `path`, `label` and `probability`; and `accepted`, if it has a `threshold`.

        Args:
            images: In any of the forms above.
            details: Adds `second_label`, `second_probability`, `unfamiliarity` (from 0 to 1) and
                `unfamiliar`, which marks an image that seems to show none of the classes.
            probabilities: Adds each class's probability, as the column `p:<name>`.
            cluster: A Dask scheduler's address. Its workers then run the network.
            progress: Whether to show a progress bar.
        """
        import pandas as pd

        with isolated_state(progress), on_cluster(cluster):
            self.require_head()
            listed = list_images(images, allow_empty=True)
            parts = [self.answers(one, details, probabilities) for one in self._served(listed)]
        columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        table = pd.DataFrame({name: pd.Series(v, dtype=v.dtype) for name, v in columns.items()})
        if not table["label"].hasnans:  # Else pandas would turn whole numbers into floats.
            table = table.infer_objects()
        paths = [os.fspath(one) if isinstance(one, str | Path) else None for one in listed]
        # As objects, since pandas's own strings refuse a name that is not UTF-8.
        table.insert(0, "path", pd.Series(paths, dtype=object))
        return table

    def adapt(
        self,
        images: Images,
        labelled: tuple[Images, Any] | AnyPath | None = None,
        *,
        new_classes: Sequence[Label] = (),
        to_label: int = 20,
        critic: AnyPath | None = None,
        same_mix: bool = False,
        cluster: str = "",
        progress: bool = True,
    ) -> "Model":
        """A new model, for the source that these unlabelled images come from.

        It remembers every label that it or an earlier round was given. Its `report` says what
        happened, and `review` shows the images that are most worth a label next.

        Args:
            images: Images of the new source. Paths in to_label.csv start from their folder.
            labelled: Some images and their labels, class folders, or a filled-in to_label.csv.
                A new name adds a class, and a later label corrects an earlier one. `skip`, `n/a`,
                `not sure` or `?` means that the image is not to be asked about again.
            new_classes: Labels that are new classes, though they resemble a class or a skip.
            to_label: How many images to ask about next.
            critic: A file from `learn_critic`, in place of the shipped adaptation critic.
            same_mix: Says that the classes are about as common as they were in training. It gains
                much where that is true, and does harm where it is not.
            cluster: A Dask scheduler's address. Its workers then run the network.
            progress: Whether to show progress bars.

        >>> model = fc_tf.load("classifier")
        >>> white = Image.new("RGB", (64, 48), "white")
        >>> model.adapt("photos/street", labelled=([white], ["white"])).classes
        ['blue', 'green', 'red', 'white']
        """
        from fc_tf.adapt.adapt import adapt

        with isolated_state(progress), on_cluster(cluster):
            return adapt(self, images, labelled, new_classes, to_label, critic, same_mix)

    def check(
        self,
        images: Images,
        labelled: tuple[Images, Any] | AnyPath | None = None,
        *,
        sample: int = 100,
        min_accuracy: float = 0.9,
        new_classes: Sequence[Label] = (),
        seed: int = 0,
        cluster: str = "",
        progress: bool = True,
    ) -> "Model":
        """This model, with a `report` on these images: `drifted`, and a random sample `to_check`.

        Given that sample's labels, it reports `measured_accuracy` and `accepted_share` too, and
        has a `threshold`. Its `review` shows in pictures what changed.

        Args:
            images: Those that it is now given. Paths in to_check.csv start from their folder.
            labelled: A random sample of them: a filled-in to_check.csv, some images and their
                labels, or class folders. Those that the model learned from or chose do not count.
            sample: How many images to draw.
            min_accuracy: How accurate the accepted answers must be, with 90% confidence.
            new_classes: Labels that resemble a class or a skip, yet are neither.
            seed: Decides which images are drawn.
            cluster: A Dask scheduler's address. Its workers then run the network.
            progress: Whether to show progress bars.

        >>> colours = [Image.new("RGB", (30, 20), (200 + shade, 0, 0)) for shade in range(40)]
        >>> checked = fc_tf.load("classifier").check(colours, (colours, ["red"] * 40))
        >>> checked.report["measured_accuracy"]["low"] > 0.9, checked.report["accepted_share"]
        (True, 1.0)
        """
        from fc_tf.check.check import check

        keywords = {"sample": sample, "min_accuracy": min_accuracy, "new_classes": new_classes}
        with isolated_state(progress), on_cluster(cluster):
            return check(self, images, labelled, keywords | {"seed": seed})

    def explain(
        self,
        image: Images,
        label: Label | None = None,
        *,
        labelled: tuple[Images, Any] | AnyPath | None = None,
        neighbours: int = 5,
        progress: bool = True,
    ) -> "Explanation":
        """A class's `probability`, its `heat_map`, that as a `picture`, and the `nearest` images.

        Args:
            image: One, in any of the forms above.
            label: The class whose evidence is sought, if not the predicted one.
            labelled: Where the nearest are sought: folders, a label file, or images and their
                labels. By default among those that the model remembers, which have no paths.
            neighbours: How many of the nearest to list.
            progress: Whether to show a progress bar.

        >>> red = Image.new("RGB", (64, 48), "red")
        >>> why = fc_tf.load("classifier").explain(red, labelled="photos")
        >>> why.label, why.picture.size, why.nearest["label"][0]
        ('red', (64, 48), 'red')
        """
        from fc_tf.model.explain import explain

        with isolated_state(progress):
            return explain(self, image, label, labelled, neighbours)

    def serve(self, **settings: Any) -> None:
        """Answers HTTP requests until a signal stops it. It needs the extra `serve`.

        Args:
            **settings: As the command's flags: `host`, `port`, `token_file`, `max_megabytes` and
                `max_queue`; and for the review page, `images`, `labels` and `out`.
        """
        from fc_tf.serve.server import serve

        serve(self, **settings)

    def save(self, path: AnyPath, *, overwrite: bool = False) -> None:
        """Writes a SavedModel folder, with its reports, and beside it any `<path>.review.html`.

        Args:
            path: The folder to write.
            overwrite: Whether to replace a model that is there.
        """
        from fc_tf.model import storage

        with isolated_state():
            storage.save(self, Output.model_folder(path, overwrite, keyword="path"))

    def on_engine(self, engine: str) -> "Model":
        engines.check(engine, self.encoders)
        return replace(self, engine=engine)

    def require_head(self, name: str = "the model") -> LinearHead:
        if self.head is None:
            raise UserError(
                f"{name} gives features but has no classifier; run `fit` on a few labelled "
                "images, and use the model that it makes"
            )
        return self.head

    def features(self, pixels: Pixels, keep: bool = True) -> Floats:
        """Of images that `preprocess` has prepared. With `keep`, they are added to the cache."""
        options = self.chosen_engine, self.cache, keep
        return np.hstack([engines.features(one, pixels, *options) for one in self.encoders])

    def chunks(self, images: Sequence[ImageInput]) -> Iterator[Embedded]:
        return with_warnings(images, embed_chunks(self.features, self.preprocess, images))

    def embedded(self, images: Sequence[ImageInput]) -> Embedded:
        return embed_all(self.features, self.preprocess, images)

    def answers(
        self, features: Floats, details: bool = False, probabilities: bool = False
    ) -> dict[str, Array]:
        """`predict`'s columns, but for `path`, from a batch of features."""
        each = self.require_head().probabilities(features).astype(float)
        rows, names = np.arange(len(each)), np.array(self.classes, object)
        is_readable, best = ~np.isnan(features[:, 0]), each.argmax(axis=1)
        blank = np.array(None)
        columns: dict[str, Array] = {"label": np.where(is_readable, names[best], blank)}
        columns["probability"] = each[rows, best]
        if self.threshold is not None:
            columns["accepted"] = columns["probability"] > self.threshold
        if details:
            others = each.copy()
            others[rows, best] = -1
            columns["second_label"] = np.where(is_readable, names[others.argmax(axis=1)], blank)
            columns["second_probability"] = others.max(axis=1)
            columns["unfamiliarity"] = self.unfamiliarity(features).astype(float)
            columns["unfamiliar"] = columns["unfamiliarity"] > familiarity.THRESHOLD
        if probabilities:
            columns |= {f"p:{name}": column for name, column in zip(names, each.T, strict=True)}
        return columns

    @property
    def graph_threshold(self) -> float:
        """For a graph, whose outputs are fixed. A model that is not checked accepts nothing."""
        return 1.0 if self.threshold is None else self.threshold

    def accepting(self, threshold: float, min_accuracy: float) -> "Model":
        # Exports compare in float32, and must agree with `answers`.
        acceptance = Acceptance(float(np.float32(threshold)), min_accuracy, self._basis())
        return replace(self, card=replace(self.card, acceptance=acceptance))

    def unfamiliarity(self, features: Floats) -> Floats:
        if self.out_of_distribution is None:
            return familiarity.by_doubt(self.require_head().probabilities(features))
        return self.out_of_distribution(features)

    @cached_property
    def out_of_distribution(self) -> familiarity.Familiarity | None:
        known = reference_set(self.exemplars)
        rows = known.features if known else self.prototypes
        if rows is None:
            return None
        return familiarity.Familiarity(rows, self.blocks, self.require_head())

    @property
    def _no_features(self) -> Floats:
        return np.zeros((0, sum(self.widths)), np.float32)

    def _served(self, images: Sequence[ImageInput]) -> Iterator[Floats]:
        """Features, a chunk at a time. No trace of an image that is only labelled stays on disk."""
        if not images:
            yield self._no_features
        chunks = embed_chunks(partial(self.features, keep=False), self.preprocess, images)
        for chunk in with_warnings(images, chunks):
            yield chunk.features

    def _basis(self) -> str:
        """A digest of what decides the answers. Engines differ only by rounding."""
        weights = [(one.weights.digest, one.tuned and one.tuned.digest) for one in self.encoders]
        digest = hashlib.sha256(ascii([weights, list(map(str, self.classes))]).encode())
        for array in (self.head.centre, self.head.kernel, self.head.bias) if self.head else ():
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:32]

    def __repr__(self) -> str:
        backbones = " + ".join(encoder.backbone or "a network" for encoder in self.encoders)
        classes = f"{len(self.classes)} classes"
        return f"<fc_tf.Model: {backbones} at {self.preprocess.size} px, {classes}>"

    def __reduce__(self) -> tuple[Any, ...]:
        from fc_tf.model import storage

        return storage.unpack, (storage.pack(self),)
