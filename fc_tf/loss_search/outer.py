"""The search's outer loop: it logs, saves, and steps back when something diverges."""

import dataclasses
import functools
import logging
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from tqdm import tqdm

from fc_tf.config import RunConfig
from fc_tf.data.benchmark import Benchmark, Source
from fc_tf.data.splits import subsample
from fc_tf.errors import Interrupted, RunFailed
from fc_tf.loss_file import LearnedLoss, brier_coefficients
from fc_tf.loss_search import shape
from fc_tf.loss_search.config import SearchConfig
from fc_tf.loss_search.problem import Problem
from fc_tf.losses import Loss, taylor
from fc_tf.models.build import build_backbone
from fc_tf.models.catalog import BACKBONES
from fc_tf.runs import Record, RunFolder
from fc_tf.training import checkpoints, devices
from fc_tf.training.inputs import Inputs
from fc_tf.training.journal import Journal
from fc_tf.training.signals import on_stop

log = logging.getLogger(__name__)

_MOST_IMAGES = 1000
_MOST_SETBACKS = 4
_SAVE_EVERY = 10
_THUMBNAIL = 14


class OuterLoop:
    def __init__(
        self, config: RunConfig, search: SearchConfig, sources: Sequence[Source], folder: RunFolder
    ) -> None:
        devices.set_up(config)
        self.config, self.search, self.sources, self.folder = config, search, sources, folder
        hidden = search.hidden_units
        if hidden < 0:
            hidden = 0 if BACKBONES[config.backbone].pretrained else 64
        self.problem = Problem(fixed_inputs(config, sources), hidden, search, config.seed)
        self.step, self.setbacks = 0, 0
        if folder.checkpoint("latest").exists():
            content = checkpoints.load(folder.checkpoint("latest"))
            self.step, self.setbacks = content["step"], content["setbacks"]
            checkpoints.restore(self.problem.variables, content["variables"])
        self.journal = Journal(folder, self.step, dataclasses.asdict(search))

    def run(self, path: Path, show_progress: bool) -> None:
        resumed_from, stop = self.step, threading.Event()
        if self.step == 0 < self.search.steps:
            self.problem.train(tf.constant(0), tf.constant(self.search.burn_in_steps))
            if not self._is_finite():
                raise RunFailed("the inner problem diverged at once; lower --inner_learning_rate")
            self.journal.write(self._record())
        bar = tqdm(
            None, "learn_loss", self.search.steps, initial=self.step, disable=not show_progress
        )
        with bar, on_stop(stop.set):
            while self.step < self.search.steps and self.setbacks < _MOST_SETBACKS:
                record = self._advance()
                bar.set_postfix(held_out_accuracy=record["accuracy/held_out"], refresh=False)
                bar.update()
                if self.step % _SAVE_EVERY == 0 or stop.is_set():
                    self._save()
                if stop.is_set():
                    raise Interrupted(
                        f"saved step {self.step}; the same command resumes the search"
                    )
        self.journal.close()
        warnings = []
        if self.setbacks >= _MOST_SETBACKS:
            warnings.append(
                f"the search kept diverging, and stopped at step {self.step} with its last good "
                "loss; lower --outer_learning_rate or raise --damping"
            )
            log.warning(warnings[0])
        names = [source.name for source in self.sources]
        LearnedLoss(self.problem.omega.numpy().tolist(), self.config.dataset, names).write(path)
        self.folder.write_result(
            {"steps": self.step, "resumed_from_step": resumed_from, "warnings": warnings}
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
        losses = {"start": start, f"step {self.step}": self._loss()}
        curves = {name: shape.curve(loss, self.problem.classes) for name, loss in losses.items()}
        self.journal.show_images({"loss_shape": shape.picture(curves)}, self.step)
        content = {
            "step": self.step,
            "setbacks": self.setbacks,
            "variables": self.problem.variables,
        }
        checkpoints.save(self.folder.checkpoint("latest"), content)


def fixed_inputs(
    config: RunConfig, sources: Sequence[Source]
) -> list[tuple[NDArray[Any], NDArray[Any]]]:
    """Each source's inputs and labels: a pretrained backbone's features, or else thumbnails."""
    splits = [subsample(source.train, _MOST_IMAGES, config.seed) for source in sources]
    if BACKBONES[config.backbone].pretrained:
        backbone = build_backbone(config)
        reader = Inputs(Benchmark(tuple(sources), (), True), backbone, len(backbone.stages), config)
        inputs = list(map(reader.through(backbone.stages), splits))
        # As long as a digit's thumbnail, so that the same step sizes serve.
        scale = 4 / np.linalg.norm(np.concatenate(inputs), axis=1).mean()
    else:
        size = _THUMBNAIL, _THUMBNAIL
        inputs = [tf.image.resize(split.read(), size, "area").numpy() for split in splits]
        scale = 1 / 255
    pairs = zip(inputs, splits, strict=True)
    return [(scale * x.reshape(len(x), -1), split.labels) for x, split in pairs]
