"""What `fit` asks of a recipe; and the plain one, a linear probe of the model that was named."""

from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path

import numpy as np

from fc_tf.data.dataset import Dataset
from fc_tf.fitting.sample import Sample
from fc_tf.fitting.settings import FitSettings
from fc_tf.methods.loss_file import LearnedLoss
from fc_tf.model.exemplars import MAX_EXEMPLARS, Exemplars, evenly
from fc_tf.model.head import Array, LinearHead, unit
from fc_tf.model.head_fitting import HeadSettings, fit_head
from fc_tf.model.model import Model
from fc_tf.utils.isolation import load_tensorflow

LOGITS_PER_SCORE = 8.4
"""From scores on ridge regression's scale, of 0 to 1, to logits."""
LOGISTIC = HeadSettings("logistic", penalty=0.1, unit_length=True)
"""Fixed, so that the held-out accuracy is not flattered by a search on the same folds."""


class Recipe(ABC):
    """Its head on the frozen features is cheap enough to fit again for every fold."""

    temperatures: tuple[float, float]
    """The least and the most that calibration may multiply its logits by."""
    usual_temperature = 1.0
    """For when no image can be held out."""
    first_width: int | None = None
    """That of the first block of features, if it stands for them all."""

    def __init__(self, frozen: Model, settings: FitSettings) -> None:
        self.frozen, self.settings, self.loss = frozen, settings, settings.learned_loss

    def embed(self, dataset: Dataset) -> Sample:
        """Settles how pixels are prepared, from these training images, and gives their features."""
        preprocess = replace(self.frozen.preprocess, **self.settings.decoding)
        if not self.frozen.card.lineage:  # A trained model keeps the window that it learned with.
            preprocess = preprocess.fitted_to(dataset.images, dataset.domains)
        self.frozen = replace(self.frozen, preprocess=preprocess)
        return Sample.to_learn(dataset, self.frozen.embedded(dataset.images))

    def sample(self, dataset: Dataset) -> Sample:
        """All that the recipe needs of the network."""
        return self.embed(dataset)

    def fit(self, sample: Sample) -> Model:
        some = evenly(sample.labels, sample.domains, MAX_EXEMPLARS)
        exemplars = Exemplars(
            sample.features[some],
            sample.labels[some],
            sample.domains[some],
            learned=sample.digests,
            counts=np.bincount(sample.labels),
        )
        head = self.frozen_head(sample, np.ones(len(sample), bool))
        return replace(self.frozen, head=head, exemplars=exemplars)

    @abstractmethod
    def frozen_head(self, sample: Sample, kept: Array) -> LinearHead:
        """A head that has seen no label outside the mask `kept`."""

    @abstractmethod
    def describe(self, sample: Sample) -> dict[str, str]:
        """Its `name`, and the `reason` for it, in words."""


class LinearProbe(Recipe):
    temperatures = 0.1, 10

    def frozen_head(self, sample: Sample, kept: Array) -> LinearHead:
        if self.loss:
            head = learned_head(self.loss, sample, unit(sample.features), kept)
            return replace(head.scaled(LOGITS_PER_SCORE), unit_length=True)
        return fit_head(sample.features[kept], sample.labels[kept], len(sample.classes), LOGISTIC)

    def describe(self, sample: Sample) -> dict[str, str]:
        head = "a head with a learned loss" if self.loss else "logistic regression"
        return {
            "name": f"{head} on {Path(self.settings.model).name}, frozen",
            "reason": "`model` names it; `model=auto` is usually more accurate",
        }


def learned_head(
    loss: LearnedLoss, sample: Sample, features: Array, kept: Array, ignored: Array | None = None
) -> LinearHead:
    """Under a loss from `learn_loss`, with its penalty and its sources' weights.

    Its scores have the scale of a ridge regression's. It takes features as they are.
    """
    load_tensorflow()
    from fc_tf.methods.losses import taylor_with_slope

    settings = HeadSettings(taylor_with_slope(loss.coefficients), loss.penalty)
    weights = np.array([loss.source_weights.get(name, 1.0) for name in sample.sources])
    labels, classes = sample.labels[kept], len(sample.classes)
    return fit_head(
        features[kept], labels, classes, settings, weights[sample.domains[kept]], ignored
    )
