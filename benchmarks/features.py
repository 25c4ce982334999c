"""A set's frozen features, with changed copies enough for each of its folds."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.folds import ENGINE
from fc_tf.fitting import blend
from fc_tf.fitting.settings import FitSettings
from fc_tf.fitting.shifts import simulate
from fc_tf.model.head import Array, in_blocks
from fc_tf.model.head_fitting import class_balanced
from fc_tf.model.model import Model


class Features:
    def __init__(
        self,
        folder: Path,
        work: Path,
        budget: str = "default",
        change: Callable[[Model], Model] = lambda model: model,
    ) -> None:
        cache = str(work / "cache")
        settings = FitSettings(data_dir=str(folder), cache_dir=cache, engine=ENGINE, budget=budget)
        self.name, self.recipe = folder.name, blend.Blend(settings, descriptions={})
        self.recipe.frozen = change(self.recipe.frozen)
        sample = self.recipe.embed(settings.partition().dataset)
        # So a fold has exactly the copies that `fit` would make of its sources.
        count = math.ceil(blend.PAIRS / (len(sample.sources) - 1)) * len(sample.sources)
        self.sample = replace(sample, shifts=simulate(self.recipe.frozen, sample, count, seed=0))
        self.views = in_blocks(sample.features, self.recipe.frozen.widths)
        self.names = self.recipe.name_features(sample.classes)
        numbers = {name: str(number) for number, name in enumerate(sample.classes)}
        self._without_names = blend.Blend(settings, descriptions=numbers)

    def folds(self) -> Iterator[tuple[str, Array]]:
        """Each fold's name, and the mask of its sources' images."""
        for index, target in enumerate(self.sample.sources):
            yield f"{self.name}/{target}", self.sample.domains != index

    def blended(self, given: Array, shifts: bool = True, names: bool = True) -> Array:
        """The scores that `fit`'s head gives the other images."""
        sample = self.sample
        if not shifts:
            still = replace(sample.shifts, differences=0 * sample.shifts.differences)
            sample = replace(sample, shifts=still)
        recipe = self.recipe if names else self._without_names
        return recipe.frozen_head(sample, given).logits(sample.features[~given])


def balanced_accuracy(labels: Array, scores: Array) -> float:
    return float(np.average(scores.argmax(axis=1) == labels, weights=class_balanced(labels)))
