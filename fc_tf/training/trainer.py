"""The outer loop: it walks a method's phases, and logs, evaluates and saves between calls."""

import itertools
import logging
import math
import threading
import time
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from typing import Any

import tensorflow as tf
from tqdm import tqdm

from fc_tf.core.errors import Interrupted, RunFailed, UserError
from fc_tf.core.run_folder import Record, RunFolder
from fc_tf.data.benchmark import Benchmark
from fc_tf.data.splits import subsample
from fc_tf.data.stream import Sampling, stream
from fc_tf.methods.base import Phase, Step
from fc_tf.training import checkpoints
from fc_tf.training.engine import Engine
from fc_tf.training.inputs import Inputs
from fc_tf.training.journal import Journal, sample_images
from fc_tf.training.selection import Selector
from fc_tf.training.signals import on_stop

log = logging.getLogger(__name__)


@dataclass
class Progress:
    step: int = 0
    seconds: float = 0.0
    timed_seconds: float = 0.0
    timed_steps: int = 0
    """Each step function's first call warms caches, and counts only if there is no other."""
    totals: dict[str, list[float]] = field(default_factory=dict)
    """Each metric's sum and count since the last point of the curves."""

    @property
    def step_ms(self) -> float:
        if self.timed_steps:
            return 1000 * self.timed_seconds / self.timed_steps
        return 1000 * self.seconds / max(self.step, 1)


class Trainer:
    def __init__(
        self, engine: Engine, inputs: Inputs, benchmark: Benchmark, folder: RunFolder, chief: bool
    ) -> None:
        self.engine, self.inputs, self.folder, self.config = engine, inputs, folder, engine.config
        self.selector = Selector(engine, inputs, benchmark.sources, folder.checkpoint("best"))
        self.data_keys = [source.train.key for source in benchmark.sources]
        self.progress = Progress()
        self._restore()
        self.resumed_from = self.saved_step = self.progress.step
        self.journal = None
        if chief:
            self.journal = Journal(folder, self.progress.step, self.config.flat())
            self.journal.show_images(sample_images(benchmark))
        self._stop = threading.Event()
        self._calls: defaultdict[Step, int] = defaultdict(int)

    def train(self, show_progress: bool) -> None:
        phases = [p for p in self.engine.method.phases() if p.length or p.begin]
        starts = itertools.accumulate((phase.length for phase in phases), initial=0)
        draws = sum(p.length * d.domains * d.size for p in phases for d in p.draws.values())
        steps = sum(phase.length for phase in phases)
        if self.progress.step < steps:
            self.splits, self.views = self.inputs.training_splits(draws)
        held = sum(map(len, self.inputs.train))
        if show_progress and self.journal and 0 < draws < held:
            log.info("the steps draw %d of the %d training images; see --steps", draws, held)
        if self.journal and self.progress.step == 0 < steps:
            self.journal.write({"step": 0, **self.selector.scores()})
        self.bar = tqdm(
            desc=self.config.method,
            total=steps,
            initial=self.progress.step,
            unit="step",
            disable=not (show_progress and self.journal and steps),
            mininterval=1,
        )
        with self.bar:
            for phase, start in zip(phases, starts, strict=False):
                if self.progress.step == start:
                    self._begin(phase)
                if self.progress.step < start + phase.length:
                    with on_stop(self._stop.set):
                        self._run(phase, start, is_last=phase is phases[-1])

    def _begin(self, phase: Phase) -> None:
        engine = self.engine
        if phase.begin:
            features = self.inputs.through(engine.method.network.backbone.stages[: engine.entry])

            def examples(most: int) -> list[tuple[Any, Any]]:
                splits = [subsample(split, most, self.config.seed) for split in self.inputs.train]
                return [(features(split), split.labels) for split in splits]

            for name, values in phase.begin(examples).items():
                checkpoints.restore(engine.method.groups[name].variables, values)
        for name in phase.resets:
            engine.optimizers[name].reset()
        if engine.average:
            engine.average.restart()

    def _run(self, phase: Phase, start: int, is_last: bool) -> None:
        config, progress, end = self.config, self.progress, start + phase.length
        steps = range(progress.step, end)
        batches = iter(stream(self.splits, phase.draws, steps, config.part(Sampling), self.views))
        periods = config.log_every, config.eval_every, config.checkpoint_every
        while progress.step < end:
            step, repeats = _next_run(phase, progress.step - start)
            until_due = (period - progress.step % period for period in periods)
            self._call(
                step, batches, min(repeats, config.steps_per_call, end - progress.step, *until_due)
            )
            log, evaluate, save = (progress.step % p == 0 or progress.step == end for p in periods)
            stop = self.engine.machine.highest(self._stop.is_set())
            if self.journal:
                record = self._means() if log else {}
                if evaluate:
                    selector = self.selector
                    record |= selector.consider(progress.step) if is_last else selector.scores()
                if record:
                    self.journal.write({"step": progress.step, **record})
                if save or stop:
                    self._save()
            if stop:
                raise Interrupted(f"saved step {progress.step}; the same command resumes the run")

    def _call(self, step: Step, batches: tf.data.Iterator, count: int) -> None:
        progress = self.progress
        if not self._calls[step]:
            self.engine.run(step, batches, progress.step, 0)  # Traces it, off the clock.
        began = time.perf_counter()
        totals = self.engine.run(step, batches, progress.step, count)
        seconds = time.perf_counter() - began
        if not all(map(math.isfinite, totals.values())):
            kept = f"; the checkpoint of step {self.saved_step} is kept" if self.saved_step else ""
            raise RunFailed(
                f"the loss is not finite by step {progress.step + count}{kept}; "
                "start a new run with a lower --learning_rate"
            )
        applied = totals.pop("applied")
        for name, total in totals.items():
            before = progress.totals.get(name, [0.0, 0.0])
            progress.totals[name] = [before[0] + total, before[1] + applied]
        progress.step += count
        progress.seconds += seconds
        if self._calls[step]:
            progress.timed_steps += count
            progress.timed_seconds += seconds
        self._calls[step] += 1
        self.bar.update(count)

    def _means(self) -> Record:
        totals, self.progress.totals = self.progress.totals, {}
        means = {name: float(f"{total / n:.5g}") for name, (total, n) in totals.items() if n}
        losses = {k.removeprefix("loss/"): v for k, v in means.items() if k.startswith("loss/")}
        self.bar.set_postfix(losses, refresh=False)
        return means

    def _save(self) -> None:
        content = {
            "progress": asdict(self.progress),
            "data": self.data_keys,
            "selector": self.selector.state,
            "variables": self.engine.variables,
        }
        checkpoints.save(self.folder.checkpoint("latest"), content)
        self.saved_step = self.progress.step

    def _restore(self) -> None:
        path = self.folder.checkpoint("latest")
        if path.exists():
            content = checkpoints.load(path)
            if content["data"] != self.data_keys:
                raise UserError(
                    f"the source images have changed since {self.folder.path} began; "
                    "give another --run_dir"
                )
            self.progress = Progress(**content["progress"])
            self.selector.restore(content["selector"])
            for name, variables in self.engine.variables.items():
                checkpoints.restore(variables, content["variables"][name])
        highest = self.engine.machine.highest
        if highest(self.progress.step) != -highest(-self.progress.step):
            raise UserError(f"the workers see different checkpoints; share {self.folder.path}")


def _next_run(phase: Phase, taken: int) -> tuple[Step, int]:
    """The step that is due after `taken` of a phase, and how many times in a row."""
    cycle = [(step, repeats) for step, repeats in phase.cycle if repeats]
    if len(cycle) == 1:
        return cycle[0][0], phase.length
    position = taken % sum(repeats for _, repeats in cycle)
    ends = itertools.accumulate(repeats for _, repeats in cycle)
    return next(
        (s, end - position) for (s, _), end in zip(cycle, ends, strict=True) if position < end
    )
