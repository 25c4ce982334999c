"""The search's outer loop: it logs, saves, and steps back when something diverges."""

import dataclasses
import functools
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import tensorflow as tf

from fc_tf.data.benchmark import Source
from fc_tf.methods.itl import shape
from fc_tf.methods.itl.config import SearchConfig
from fc_tf.methods.itl.inputs import fixed_inputs
from fc_tf.methods.itl.problem import Problem
from fc_tf.methods.loss_file import brier_coefficients
from fc_tf.methods.losses import Loss, taylor
from fc_tf.metrics.targets import FeaturesOf
from fc_tf.training import checkpoints
from fc_tf.training.metrics_log import MetricsLog
from fc_tf.training.run_folder import Record, RunFolder
from fc_tf.utils.errors import Interrupted, RunFailed
from fc_tf.utils.isolation import deferring_stop
from fc_tf.utils.progress import progress_bar

_MAX_SETBACKS = 4
_NEAR_CHANCE = 0.1
"""Of the way from guessing to being always right."""
_SAVE_EVERY = 10


class OuterLoop:
    def __init__(
        self,
        sources: Sequence[Source],
        features_of: FeaturesOf | None,
        search: SearchConfig,
        seed: int,
        folder: RunFolder,
    ) -> None:
        """`features_of` is a pretrained backbone's. Without one, the search is on the pixels."""
        self.search, self.folder = search, folder
        hidden = search.hidden_units
        if hidden < 0:
            hidden = 0 if features_of else 64
        self.problem = Problem(fixed_inputs(sources, features_of, seed), hidden, search, seed)
        self.step, self.setbacks = 0, 0
        if folder.checkpoint("latest").exists():
            self._restore()
        self.log = MetricsLog(folder, self.step, dataclasses.asdict(search))

    def run(self) -> tuple[list[float], dict[str, Any]]:
        """Returns the loss's coefficients, and the content of result.json."""
        resumed_from = self.step
        with closing(self.log):
            if self.step == 0:
                self._burn_in()
            self._search()
        warnings = list(self._warnings())
        result = {"steps": self.step, "resumed_from_step": resumed_from, "warnings": warnings}
        return self.problem.omega.numpy().tolist(), result

    @property
    def _is_over(self) -> bool:
        return self.step >= self.search.steps or self.setbacks >= _MAX_SETBACKS

    def _burn_in(self) -> None:
        self.problem.train(tf.constant(0), tf.constant(self.search.burn_in_steps))
        if not self._is_finite():
            raise RunFailed("the inner problem diverged at once; lower `inner_learning_rate`")
        self.log.write(self._record())

    def _search(self) -> None:
        stop = threading.Event()
        bar = progress_bar(title="learn_loss", total=self.search.steps, initial=self.step)
        with bar, deferring_stop(stop):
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
        if self.setbacks >= _MAX_SETBACKS:
            yield (
                f"the search kept diverging, and stopped at step {self.step} with its last good "
                "loss; lower `outer_learning_rate` or raise `damping`"
            )
        chance = 1 / self.problem.classes
        if self.log.history[-1]["accuracy/trained"] < chance + _NEAR_CHANCE * (1 - chance):
            yield (
                "the inner models are near chance on their own sources, so the search had little "
                "to go by; try another `inner_learning_rate` or a pretrained `backbone`"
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
        collapsed = record["accuracy/trained"] < 0.7 * self.log.history[0]["accuracy/trained"]
        if collapsed or not self._is_finite() or not shape.can_train(self._loss(), problem.classes):
            checkpoints.restore(problem.variables, good)
            self.setbacks += 1
            record = self._record()
        self.log.write(record)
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
        self.log.show_images({"loss_shape": shape.picture(curves)}, self.step)
        content = {
            "step": self.step,
            "setbacks": self.setbacks,
            "variables": self.problem.variables,
        }
        checkpoints.save(self.folder.checkpoint("latest"), content)

    def _restore(self) -> None:
        with checkpoints.reading(self.folder.checkpoint("latest")) as content:
            self.step, self.setbacks = content["step"], content["setbacks"]
            checkpoints.restore(self.problem.variables, content["variables"])
