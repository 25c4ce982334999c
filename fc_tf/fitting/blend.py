"""`model=auto`: ridge regressions that ignore simulated shifts, blended with the class names.

Each member reads its own block of the features, so all of it adds up to one linear head.
docs/fit.md has each part's share, and why the weights are equal and not learned.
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
from fc_tf.model.load import auto_backbone, auto_model
from fc_tf.model.model import Model
from fc_tf.utils.errors import UserError
from fc_tf.utils.progress import progress_bar

log = logging.getLogger(__name__)

RIDGE = HeadSettings("ridge", penalty=0.5)
NAMES_WEIGHT = 8
"""On the cosine between an image and a class's name, beside ridge scores, at full trust."""
WORDS_TEMPERATURE = 70
"""From those cosines to logits, where there is no image to calibrate them on."""
PAIRS = 128
"""How many images are embedded again, changed."""
_PRIOR_IMAGES = 10
"""A feature's variance is drawn towards the mean variance, as if by this many images."""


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
            self._view_head(sample, view, kept, own).scaled(1 / len(views))
            for view, own in zip(progress_bar(views, "fitting"), moves, strict=True)
        )
        if (texts := self.name_features(sample.classes)) is not None:
            outputs, labels = views[0][kept], sample.labels[kept]
            prior = NAMES_WEIGHT * names.trust(texts, outputs, labels) * texts.T
            offsets = (first.centre - names.centre(outputs, labels)) @ prior
            first = replace(first, kernel=first.kernel + prior, bias=first.bias + offsets)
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
        kernel[: self.first_width] = WORDS_TEMPERATURE * texts.T
        head = LinearHead(np.zeros(len(kernel), np.float32), kernel, np.zeros(len(classes)))
        card = self.frozen.card.followed_by("fit: the class names alone", classes=classes)
        return replace(self.frozen, head=head, card=card)

    def describe(self, sample: Sample) -> dict[str, str]:
        heads = "heads with a learned loss" if self.loss else "ridge regressions"
        backbone = self.frozen.encoders[0].backbone
        name = f"a blend of {heads} on {len(self.frozen.widths)} views of {backbone}"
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
            backbone = auto_backbone(self.settings.budget, self.settings.weights)
            words = in_words(classes, self.descriptions)
            self._names[key] = names.embed(words, backbone, self.frozen.cache)
        return self._names[key]

    def _view_head(self, sample: Sample, view: Array, kept: Array, moves: Array) -> LinearHead:
        scales = spreads(view[kept])
        view, moves = view / scales, moves / scales
        if self.loss:
            head = learned_head(self.loss, sample, view, kept, moves)
        else:
            labels, classes = sample.labels[kept], len(sample.classes)
            head = fit_head(view[kept], labels, classes, RIDGE, ignored=moves)
        return LinearHead(head.centre * scales, head.kernel / scales[:, None], head.bias)


def spreads(features: Array) -> Array:
    """What each feature is divided by, since a few channels would outweigh the rest."""
    variances = features.var(axis=0)
    return np.sqrt(variances + variances.mean() * _PRIOR_IMAGES / len(features) + 1e-12)
