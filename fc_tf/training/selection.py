"""Scores on the sources, and the weights that a run keeps. No target is within its reach."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from fc_tf.backbones.build import BackboneSettings
from fc_tf.data.benchmark import Source
from fc_tf.data.splits import subsample
from fc_tf.training import checkpoints
from fc_tf.training.averaging import Arrays, Swad
from fc_tf.training.batch_norm import Statistics
from fc_tf.training.engine import Engine
from fc_tf.training.inputs import Inputs
from fc_tf.training.run_folder import Record

_MAX_VALIDATION_IMAGES = 1000
_MAX_TRAINING_IMAGES = 200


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
        self.predictor = engine.method.predictor()
        self.features = inputs.through(self.predictor.stages)
        self.splits = [
            subsample(source.val, _MAX_VALIDATION_IMAGES, seed=0)
            if source.val
            else subsample(source.train, _MAX_TRAINING_IMAGES, seed=0)
            for source in sources
        ]
        by_batch = self.network.batch_statistics
        self.statistics = Statistics(self.network, inputs) if by_batch else None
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
