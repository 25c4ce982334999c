"""Logistic regression on the frozen features of the model that the user named."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from fc_tf.data.labelled import Row
from fc_tf.fitting.base import LOGITS_PER_SCORE, Recipe
from fc_tf.fitting.learned import learned_head
from fc_tf.fitting.sample import Sample
from fc_tf.fitting.settings import FitSettings
from fc_tf.fitting.validation import FitHead
from fc_tf.model.embed import Embedded
from fc_tf.model.exemplars import MAX_EXEMPLARS, Exemplars, evenly
from fc_tf.model.head import unit
from fc_tf.model.head_fitting import HeadSettings, fit_head
from fc_tf.model.model import Model

# Fixed, so that the held-out accuracy is not flattered by a search on the same folds.
HEAD = HeadSettings("logistic", penalty=0.1, unit_length=True)


class Probe(Recipe):
    temperatures = 0.1, 10

    def __init__(self, base: Model, settings: FitSettings) -> None:
        self.base, self.name, self.loss = base, settings.model, settings.learned_loss

    def embed(self, rows: Sequence[Row]) -> Embedded:
        images = [row.image for row in rows]
        # A trained extractor keeps the pixels that it was trained on.
        if not self.base.card.lineage:
            self.base = replace(self.base, preprocess=self.base.preprocess.fitted_to(images))
        return self.base.embedded(images)

    def first_head(self, sample: Sample) -> FitHead:
        features, labels, classes = sample.features, sample.labels, len(sample.classes)
        if loss := self.loss:
            scores = partial(learned_head, loss, sample, unit(features))
            return lambda kept: replace(scores(kept).scaled(LOGITS_PER_SCORE), unit_length=True)
        return lambda kept: fit_head(features[kept], labels[kept], classes, HEAD)

    def finish(self, sample: Sample, first_head: FitHead) -> Model:
        some = evenly(sample.labels, sample.domains, MAX_EXEMPLARS)
        exemplars = Exemplars(sample.features[some], sample.labels[some], sample.domains[some])
        head = first_head(np.ones(len(sample.labels), bool))
        return replace(self.base, head=head, exemplars=exemplars)

    def describe(self) -> dict[str, str]:
        head = "a head with a learned loss" if self.loss else "logistic regression"
        return {
            "name": f"{head} on {Path(self.name).name}, frozen",
            "reason": "`model` names it; `model=auto` is usually more accurate",
        }
