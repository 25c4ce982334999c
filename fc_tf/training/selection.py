"""Scores on the sources, and the weights that a run keeps. No target is within its reach."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from scipy.special import softmax

from fc_tf.backbones.build import BackboneSettings
from fc_tf.data.benchmark import Source
from fc_tf.data.splits import subsample
from fc_tf.methods.network import Network, Weights, read
from fc_tf.training import checkpoints
from fc_tf.training.engine import Engine
from fc_tf.training.inputs import Inputs
from fc_tf.training.optimizers import Arrays
from fc_tf.training.run_folder import Record
from fc_tf.utils.isolation import seeded

_MAX_VALIDATION_IMAGES = 1000
_MAX_TRAINING_IMAGES = 200
_BATCHES, _BATCH_SIZE = 8, 64


class Selector:
    def __init__(
        self,
        engine: Engine,
        inputs: Inputs,
        sources: Sequence[Source],
        path: Path,
        selects: bool,
        published: BackboneSettings | None = None,
    ) -> None:
        """`path` gets the last step's weights, or if it `selects`, the best by validation.

        Frozen stages that are as `published` are left out.
        """
        self.published = published
        self.engine, self.sources, self.path = engine, sources, path
        self.network, self.selects = engine.method.network, selects
        with seeded():
            self.predictor = engine.method.predictor()
        self.features = inputs.through(self.predictor.stages)
        self.splits = [
            subsample(source.val, _MAX_VALIDATION_IMAGES, seed=0)
            if source.val
            else subsample(source.train, _MAX_TRAINING_IMAGES, seed=0)
            for source in sources
        ]
        by_batch = self.network.batch_statistics
        self.statistics = BatchStatistics(self.network, inputs) if by_batch else None
        self.swad = Swad()
        self.best_accuracy = -1.0
        self._latest: dict[int, Record] = {}
        """The scores of the weights that would be kept if the run ended at that step."""

    @property
    def state(self) -> dict[str, Any]:
        return {"swad": vars(self.swad), "best_accuracy": self.best_accuracy}

    def restore(self, state: dict[str, Any]) -> None:
        vars(self.swad).update(state["swad"])
        self.best_accuracy = state["best_accuracy"]

    def scores(self) -> Record:
        """Accuracy on each source, and the means over those that have a validation split."""
        if self.statistics:
            self.statistics.refresh()
        record, accuracies, losses = {}, [], []
        for index, (source, split) in enumerate(zip(self.sources, self.splits, strict=True)):
            probabilities = self._probabilities(self.features(split), index)
            accuracy = float(np.mean(probabilities.argmax(axis=1) == split.labels))
            record[f"accuracy/{source.name}"] = accuracy
            if source.val:
                accuracies.append(accuracy)
                right = probabilities[np.arange(len(split)), split.labels]
                losses.append(-np.log(np.maximum(right, 1e-30)).mean())
        if accuracies:
            record["validation/accuracy"] = float(np.mean(accuracies))
            record["validation/loss"] = float(np.mean(losses))
        return record

    def consider(self, step: int) -> Record:
        """Scores a step of the last phase, and keeps its weights if they are the best so far."""
        average = self.engine.average
        if average and self.engine.config.averaging == "swad":
            record = self.scores()
            self.swad.observe(average.result(), record["validation/loss"], step)
            average.restart()
            return record
        with self._using(average.result() if average else None):
            record = self.scores()
            self._latest = {step: record}
            if self.selects and record["validation/accuracy"] > self.best_accuracy:
                self.best_accuracy = record["validation/accuracy"]
                self._keep(step, record)
        return record

    def finish(self, step: int) -> tuple[int, Record]:
        """Leaves the selected weights in the network, and returns their step and scores."""
        if self.best_accuracy < 0:
            if average := self.engine.average:
                swad = self.swad.pending or self.swad.count
                checkpoints.restore(average.weights, (self.swad if swad else average).result())
            self._keep(step, self._latest.get(step) or self.scores())
        with checkpoints.reading(self.path) as best:
            for name, group in self.engine.method.groups.items():
                checkpoints.restore(group.variables, best["groups"][name])
            checkpoints.restore(self._statistics(), best["statistics"])
            return best["step"], best["scores"]

    def _keep(self, step: int, scores: Record) -> None:
        frozen = self.network.backbone.stages[: self.network.frozen_stages]
        content = {
            "step": step,
            "scores": scores,
            "groups": {name: list(g.variables) for name, g in self.engine.method.groups.items()},
            "frozen": [variable for stage in frozen for variable in stage.trainable_variables],
            "statistics": self._statistics(),
            "head_classes": self.network.head_classes,
        }
        if self.published and frozen:
            content |= {"frozen": [], "frozen_from": asdict(self.published)}
        checkpoints.save(self.path, content)

    def _statistics(self) -> list[Any]:
        return [v for stage in self.network.backbone.stages for v in stage.non_trainable_variables]

    def _probabilities(self, features: np.ndarray, source: int) -> np.ndarray:
        if self.predictor.classifier is not None:
            return np.asarray(self.predictor.classifier(features))
        kernel, bias = (variable.numpy()[source] for variable in self.network.heads.variables)
        return softmax((features @ kernel + bias)[:, : len(self.sources[source].classes)], axis=1)

    @contextmanager
    def _using(self, averaged: Arrays | None) -> Iterator[None]:
        variables = self.engine.average.weights if self.engine.average else []
        current = [variable.numpy() for variable in variables]
        checkpoints.restore(variables, averaged or [])
        yield
        checkpoints.restore(variables, current)


class Swad:
    """Cha et al. 2021: averages from where the validation loss bottoms out until it rises."""

    PATIENCE, OVERFIT_PATIENCE, TOLERANCE = 3, 6, 1.3

    def __init__(self) -> None:
        self.threshold: float | None = None
        self.ended = False
        self.losses: list[float] = []
        self.pending: list[Arrays] = []
        """Intervals that may yet be left out, with their `losses`."""
        self.total: Arrays = []
        self.count = 0
        self.steps: list[int] = []
        """At which each interval ended."""
        self.first = -1
        """Where the valley begins in `steps`, if that is known."""

    def observe(self, interval_mean: Arrays, loss: float, step: int) -> None:
        if self.ended:
            return
        self.steps.append(step)
        self.losses.append(loss)
        self.pending.append(interval_mean)
        if self.threshold is None:
            self._look_for_valley()
        if len(self.losses) < self.OVERFIT_PATIENCE:
            return
        if self.threshold is not None:
            if min(self.losses) > self.threshold:
                self.ended, self.losses, self.pending = True, [], []
                return
            self.total = _sum([self.total, self.pending[0]])
            self.count += 1
        del self.losses[0], self.pending[0]

    def result(self) -> Arrays:
        if self.threshold is None:
            return self.pending[-1]
        tail = self._sound_tail()
        return [x / (self.count + len(tail)) for x in _sum([self.total, *tail])]

    def window(self) -> dict[str, int] | None:
        """The steps at which the first and the last of the averaged intervals ended."""
        if self.first < 0:
            return None
        count = self.count + len(self._sound_tail())
        first, last = self.steps[self.first], self.steps[self.first + count - 1]
        return {"first": first, "last": last, "intervals": count}

    def _look_for_valley(self) -> None:
        """Once it is found, it begins with any sound intervals that are held from just before."""
        start, latest = len(self.losses) - self.PATIENCE, self.losses[-self.PATIENCE :]
        if start < 0 or latest[0] > min(latest):
            return
        self.threshold = self.TOLERANCE * float(np.mean(latest))
        while start and self.losses[start - 1] <= self.threshold:
            start -= 1
        del self.losses[:start], self.pending[:start]
        self.first = len(self.steps) - len(self.losses)

    def _sound_tail(self) -> list[Arrays]:
        """The pending intervals, up to the first whose loss is above the threshold."""
        assert self.threshold is not None
        above = (index for index, loss in enumerate(self.losses) if loss > self.threshold)
        return self.pending[: next(above, None)]


def _sum(lists: Sequence[Arrays]) -> Arrays:
    return [np.sum(arrays, axis=0) for arrays in zip(*filter(None, lists), strict=True)]


class BatchStatistics:
    """Those with which a network that trained on batches' own is evaluated and exported.

    They are measured anew for the weights in hand. So a step changes none, resuming is exact, and
    averaged weights get statistics that suit them.
    """

    def __init__(self, network: Network, inputs: Inputs) -> None:
        self.stages = network.backbone.stages[network.frozen_stages :]
        self.through_frozen = inputs.through(network.backbone.stages[: network.frozen_stages])
        self.splits = inputs.train

    def refresh(self) -> None:
        """Sets them to their means over a few batches, which mix the sources."""
        rng, size = np.random.default_rng(0), max(1, _BATCH_SIZE // len(self.splits))
        measured = []
        for _ in range(_BATCHES):
            parts = (split.take(rng.permutation(len(split))[:size]) for split in self.splits)
            measured.append(self._of_batch(np.concatenate(list(map(self.through_frozen, parts)))))
        variables = [v for stage in self.stages for v in stage.non_trainable_variables]
        checkpoints.restore(variables, [np.mean(one, 0) for one in zip(*measured, strict=True)])

    @tf.function(autograph=False)
    def _of_batch(self, outputs: tf.Tensor) -> Weights:
        statistics = []
        for stage in self.stages:
            zeros = [tf.zeros(variable.shape) for variable in stage.non_trainable_variables]
            weights = read(stage.trainable_variables)
            outputs, moved = stage.stateless_call(weights, zeros, outputs, training=True)
            # From zero, a moving average goes (1 - momentum) of the way to the batch's value.
            norms = (
                one for one in stage.layers if isinstance(one, keras.layers.BatchNormalization)
            )
            shares = [1 - norm.momentum for norm in norms for _ in norm.non_trainable_variables]
            statistics += [value / share for value, share in zip(moved, shares, strict=True)]
        return statistics
