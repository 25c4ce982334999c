"""The search's outer loop: it logs, saves, and steps back when something diverges."""

import dataclasses
import functools
import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from tqdm import tqdm

from fc_tf.core.config import RunConfig
from fc_tf.core.errors import Interrupted, RunFailed, UserError
from fc_tf.core.run_folder import Record, RunFolder
from fc_tf.data.benchmark import Benchmark, Source
from fc_tf.data.splits import subsample
from fc_tf.itl import shape
from fc_tf.itl.config import SearchConfig
from fc_tf.itl.problem import Problem
from fc_tf.models.backbones.build import build_backbone
from fc_tf.models.backbones.catalog import BACKBONES
from fc_tf.models.loss_file import LearnedLoss, brier_coefficients
from fc_tf.models.losses import Loss, taylor
from fc_tf.training import checkpoints, devices
from fc_tf.training.inputs import Features, Inputs
from fc_tf.training.journal import Journal
from fc_tf.training.signals import on_stop

log = logging.getLogger(__name__)

_MOST_IMAGES = 1000
_MOST_SETBACKS = 4
_NEAR_CHANCE = 0.1
"""Of the way from guessing to being always right."""
_SAVE_EVERY = 10
_THUMBNAIL = 14


class OuterLoop:
    def __init__(
        self,
        config: RunConfig,
        search: SearchConfig,
        sources: Sequence[Source],
        folder: RunFolder,
        features_of: Features | None = None,
    ) -> None:
        """`features_of` stands in for a pretrained backbone whose features the caller has."""
        if len(sources[0].classes) < 2:
            raise UserError(f"learn_loss needs two classes, and has only {sources[0].classes[0]}")
        devices.set_up(config)
        self.config, self.search, self.sources, self.folder = config, search, sources, folder
        hidden = search.hidden_units
        if hidden < 0:
            hidden = 0 if BACKBONES[config.backbone].pretrained else 64
        inputs = fixed_inputs(config, sources, features_of)
        self.problem = Problem(inputs, hidden, search, config.seed)
        self.data_keys = [source.train.key for source in sources]
        self.step, self.setbacks = 0, 0
        if folder.checkpoint("latest").exists():
            self._restore()
        self.journal = Journal(folder, self.step, dataclasses.asdict(search))

    def run(self, path: Path, show_progress: bool) -> None:
        resumed_from = self.step
        with closing(self.journal):
            if self.step == 0:
                self._burn_in()
            self._search(show_progress)
        warnings = list(self._warnings())
        for warning in warnings:
            log.warning(warning)
        names = [source.name for source in self.sources]
        LearnedLoss(self.problem.omega.numpy().tolist(), self.config.dataset, names).write(path)
        self.folder.write_result(
            {"steps": self.step, "resumed_from_step": resumed_from, "warnings": warnings}
        )

    @property
    def _is_over(self) -> bool:
        return self.step >= self.search.steps or self.setbacks >= _MOST_SETBACKS

    def _burn_in(self) -> None:
        self.problem.train(tf.constant(0), tf.constant(self.search.burn_in_steps))
        if not self._is_finite():
            raise RunFailed("the inner problem diverged at once; lower --inner_learning_rate")
        self.journal.write(self._record())

    def _search(self, show_progress: bool) -> None:
        stop = threading.Event()
        bar = tqdm(
            None, "learn_loss", self.search.steps, initial=self.step, disable=not show_progress
        )
        with bar, on_stop(stop.set):
            while not self._is_over:
                record = self._advance()
                bar.set_postfix(held_out_accuracy=record["accuracy/held_out"], refresh=False)
                bar.update()
                stopped = stop.is_set()
                if self.step % _SAVE_EVERY == 0 or self._is_over or stopped:
                    self._save()
                if stopped:
                    raise Interrupted(
                        f"saved step {self.step}; the same command resumes the search"
                    )

    def _warnings(self) -> Iterator[str]:
        if self.setbacks >= _MOST_SETBACKS:
            yield (
                f"the search kept diverging, and stopped at step {self.step} with its last good "
                "loss; lower --outer_learning_rate or raise --damping"
            )
        chance = 1 / self.problem.classes
        if self.journal.history[-1]["accuracy/trained"] < chance + _NEAR_CHANCE * (1 - chance):
            yield (
                "the inner models are near chance on their own sources, so the search had little "
                "to go by; try another --inner_learning_rate or a pretrained --backbone"
            )

    def _advance(self) -> Record:
        """An outer step and the inner ones after it. A bad one is undone, and halves later ones."""
        problem, search = self.problem, self.search
        good = [variable.numpy() for variable in problem.variables]
        problem.improve(tf.constant(self.step), tf.constant(0.5**self.setbacks))
        first = search.burn_in_steps + self.step * search.inner_steps
        problem.train(tf.constant(first), tf.constant(search.inner_steps))
        self.step += 1
        record = self._record()
        collapsed = record["accuracy/trained"] < 0.7 * self.journal.history[0]["accuracy/trained"]
        if collapsed or not self._is_finite() or not shape.can_train(self._loss(), problem.classes):
            checkpoints.restore(problem.variables, good)
            self.setbacks += 1
            record = self._record()
        self.journal.write(record)
        return record

    def _is_finite(self) -> bool:
        return all(np.isfinite(variable.numpy()).all() for variable in self.problem.variables)

    def _loss(self) -> Loss:
        return functools.partial(taylor, coefficients=self.problem.omega.numpy().tolist())

    def _record(self) -> Record:
        values = {name: value.numpy() for name, value in self.problem.measure().items()}
        values |= {f"coefficient/w{i}": w for i, w in enumerate(self.problem.omega.numpy())}
        return {"step": self.step, **{name: round(float(x), 5) for name, x in values.items()}}

    def _save(self) -> None:
        start = functools.partial(taylor, coefficients=brier_coefficients(self.search.order))
        losses: dict[str, Loss] = {"start": start, f"step {self.step}": self._loss()}
        curves = {name: shape.curve(loss, self.problem.classes) for name, loss in losses.items()}
        self.journal.show_images({"loss_shape": shape.picture(curves)}, self.step)
        content = {
            "step": self.step,
            "setbacks": self.setbacks,
            "data": self.data_keys,
            "variables": self.problem.variables,
        }
        checkpoints.save(self.folder.checkpoint("latest"), content)

    def _restore(self) -> None:
        content = checkpoints.load(self.folder.checkpoint("latest"))
        if content["data"] != self.data_keys:
            raise UserError(
                f"the source images have changed since {self.folder.path} began; "
                "give another --run_dir"
            )
        self.step, self.setbacks = content["step"], content["setbacks"]
        checkpoints.restore(self.problem.variables, content["variables"])


def fixed_inputs(
    config: RunConfig, sources: Sequence[Source], features_of: Features | None = None
) -> list[tuple[NDArray[Any], NDArray[Any]]]:
    """Each source's inputs and labels: a pretrained backbone's features, or else thumbnails."""
    splits = [subsample(source.train, _MOST_IMAGES, config.seed) for source in sources]
    if BACKBONES[config.backbone].pretrained:
        inputs = list(map(features_of or _backbone_features(config, sources), splits))
        # As long as a digit's thumbnail, so that the same step sizes serve.
        scale = 4 / np.linalg.norm(np.concatenate(inputs), axis=1).mean()
    else:
        size = _THUMBNAIL, _THUMBNAIL
        inputs = [tf.image.resize(split.read(), size, "area").numpy() for split in splits]
        scale = 1 / 255
    pairs = zip(inputs, splits, strict=True)
    return [(scale * x.reshape(len(x), -1), split.labels) for x, split in pairs]


def _backbone_features(config: RunConfig, sources: Sequence[Source]) -> Features:
    keras.utils.set_random_seed(config.seed)  # For --weights=random.
    backbone = build_backbone(config)
    reader = Inputs(Benchmark(tuple(sources), (), True), backbone, len(backbone.stages), config)
    return reader.through(backbone.stages)
