"""`model=auto`: ridge regressions that ignore simulated shifts, blended with the class names.

Each member reads its own block of the features, so all of it adds up to one linear head.
docs/fit.md has each part's share, and why the blend is not chosen anew for each data set.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fc_tf.data.dataset import Dataset
from fc_tf.fitting import names
from fc_tf.fitting.descriptions import Descriptions, in_words
from fc_tf.fitting.recipe import LOGITS_PER_SCORE, Recipe, learned_head
from fc_tf.fitting.sample import Sample
from fc_tf.fitting.settings import FitSettings
from fc_tf.fitting.shifts import simulate
from fc_tf.model.card import Label
from fc_tf.model.head import Array, Floats, LinearHead, in_blocks, side_by_side
from fc_tf.model.head_fitting import HeadSettings, fit_head
from fc_tf.model.load import auto_backbones, auto_model
from fc_tf.model.model import Model
from fc_tf.utils.errors import UserError
from fc_tf.utils.progress import progress_bar

log = logging.getLogger(__name__)

RIDGE = HeadSettings("ridge", penalty=1.0)
NAMES_WEIGHT = 6.7
"""On the cosine between an image and a class's name, beside ridge scores."""
PAIRS = 128
"""How many images are embedded again, changed."""


class Blend(Recipe):
    temperatures = 1, 100
    usual_temperature = LOGITS_PER_SCORE

    def __init__(self, settings: FitSettings, descriptions: Descriptions) -> None:
        super().__init__(auto_model(settings.budget, settings), settings)
        self.descriptions, self.first_width = descriptions, self.frozen.widths[0]
        self._names: dict[tuple[Label, ...], Floats | None] = {}

    def sample(self, dataset: Dataset) -> Sample:
        sample = self.embed(dataset)
        log.info("simulating other sources")
        return replace(sample, shifts=simulate(self.frozen, sample, PAIRS, self.settings.seed))

    def frozen_head(self, sample: Sample, kept: Array) -> LinearHead:
        assert sample.shifts
        views = in_blocks(sample.features, self.frozen.widths)
        moves = in_blocks(sample.shifts.differences[kept[sample.shifts.rows]], self.frozen.widths)
        first, *others = (
            self._view_head(sample, view, kept, ignored).scaled(1 / len(views))
            for view, ignored in zip(progress_bar(views, "fitting"), moves, strict=True)
        )
        if (texts := self.name_features(sample.classes)) is not None:
            prior = NAMES_WEIGHT * names.trust(texts, views[0][kept], sample.labels[kept]) * texts.T
            kernel, bias = first.kernel + prior, first.bias + first.centre @ prior
            first = replace(first, kernel=kernel, bias=bias)
        return side_by_side([first, *others])

    def from_words(self) -> Model:
        """The classifier that the names or descriptions make, with no image."""
        classes = tuple(sorted(self.descriptions))
        if len(classes) < 2:
            raise UserError("`classes` needs two or more, as in `classes=cat,dog`")
        if (texts := self.name_features(classes)) is None:
            raise UserError(
                "the names in `classes` are mere numbers, which describe no image; give a CSV "
                "file with the columns name,description"
            )
        kernel = np.zeros((sum(self.frozen.widths), len(classes)), np.float32)
        kernel[: self.first_width] = NAMES_WEIGHT * LOGITS_PER_SCORE * texts.T
        head = LinearHead(np.zeros(len(kernel), np.float32), kernel, np.zeros(len(classes)))
        card = self.frozen.card.followed_by("fit: the class names alone", classes=classes)
        return replace(self.frozen, head=head, card=card)

    def describe(self, sample: Sample) -> dict[str, str]:
        heads = "heads with a learned loss" if self.loss else "ridge regressions"
        backbones = " and ".join(encoder.backbone for encoder in self.frozen.encoders)
        name = f"a blend of {heads} on {len(self.frozen.widths)} views of {backbones}"
        outputs = sample.features[:, : self.first_width]
        if (texts := self.name_features(sample.classes)) is None:
            use_of_names = "the class names are mere numbers: describe them with `classes`"
        elif trust := names.trust(texts, outputs, sample.labels):
            name += ", and the class names"
            use_of_names = f"the names get {trust:.0%} of their weight, by how well they fit"
        else:
            use_of_names = "the class names do not describe these images"
        return {
            "name": f"{name} (`budget={self.settings.budget}`)",
            "reason": f"it ignores changes of colour, sharpness and framing; {use_of_names}",
        }

    def name_features(self, classes: Sequence[Label]) -> Floats | None:
        """They are in the space of the first block."""
        if (key := tuple(classes)) not in self._names:
            first = auto_backbones(self.settings.budget, self.settings.weights)[0]
            words = in_words(classes, self.descriptions)
            self._names[key] = names.embed(words, first, self.frozen.cache)
        return self._names[key]

    def _view_head(self, sample: Sample, view: Array, kept: Array, ignored: Array) -> LinearHead:
        if self.loss:
            return learned_head(self.loss, sample, view, kept, ignored)
        return fit_head(view[kept], sample.labels[kept], len(sample.classes), RIDGE, None, ignored)
