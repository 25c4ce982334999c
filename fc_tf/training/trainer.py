"""The outer loop: it walks a method's phases, and between calls logs, evaluates and saves."""

import itertools
import logging
import math
import threading
import time
from collections import defaultdict
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from typing import Any, Protocol

import tensorflow as tf

from fc_tf import migrations
from fc_tf.data.splits import subsample
from fc_tf.data.stream import Sampling, stream
from fc_tf.methods.base import Phase, Step
from fc_tf.training import checkpoints
from fc_tf.training.devices import check_step_fits
from fc_tf.training.engine import Engine
from fc_tf.training.inputs import Inputs
from fc_tf.training.metrics_log import MetricsLog
from fc_tf.training.run_folder import Record, RunFolder
from fc_tf.utils.errors import Interrupted, RunFailed, UserError
from fc_tf.utils.isolation import deferring_stop
from fc_tf.utils.progress import progress_bar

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

    def take_means(self) -> Record:
        totals, self.totals = self.totals, {}
        return {name: float(f"{total / n:.5g}") for name, (total, n) in totals.items() if n}


@dataclass(frozen=True)
class Periods:
    log_every: int
    eval_every: int
    checkpoint_every: int


class Monitor(Protocol):
    """Scores the weights as they train. What it remembers is saved with them."""

    @property
    def state(self) -> Any: ...

    def restore(self, state: Any) -> None: ...

    def scores(self) -> Record: ...

    def consider(self, step: int) -> Record:
        """The scores at a step of the last phase, whose weights it may keep."""


class Records:
    """Making them restores the folder's checkpoint, if it has one."""

    log: MetricsLog | None = None
    """Given to the chief. Other workers write nothing."""

    def __init__(
        self, engine: Engine, monitor: Monitor, folder: RunFolder, periods: Periods
    ) -> None:
        self.engine, self.monitor, self.folder, self.periods = engine, monitor, folder, periods
        self.progress = Progress()
        self._restore()
        self.resumed_from = self.saved_step = self.progress.step

    def steps_until_due(self) -> int:
        return min(period - self.progress.step % period for period in vars(self.periods).values())

    def write_start(self) -> None:
        if self.log:
            self.log.write({"step": 0, **self.monitor.scores()})

    def write_due(self, ends_phase: bool, in_last_phase: bool, stopping: bool) -> Record:
        """Logs, evaluates and saves, each if it is due. Returns what it added to the curves."""
        if not self.log:
            return {}
        step, periods = self.progress.step, self.periods

        def is_due(period: int) -> bool:
            return ends_phase or step % period == 0

        record = self.progress.take_means() if is_due(periods.log_every) else {}
        if is_due(periods.eval_every):
            record |= self.monitor.consider(step) if in_last_phase else self.monitor.scores()
        if record:
            self.log.write({"step": step, **record})
        if stopping or is_due(periods.checkpoint_every):
            self._save()
        return record

    def _save(self) -> None:
        content = {
            "progress": asdict(self.progress),
            "selector": self.monitor.state,
            "variables": self.engine.variables,
        }
        checkpoints.save(self.folder.checkpoint("latest"), content)
        self.saved_step = self.progress.step

    def _restore(self) -> None:
        path = self.folder.checkpoint("latest")
        if path.exists():
            with checkpoints.reading(path) as stored:
                content = migrations.checkpoint(stored, self.folder.metrics)
                self.progress = Progress(**content["progress"])
                self.monitor.restore(content["selector"])
                for name, variables in self.engine.variables.items():
                    checkpoints.restore(variables, content["variables"][name])
        if len(set(self.engine.machine.gathered(self.progress.step))) > 1:
            raise UserError(f"the workers see different checkpoints; share {self.folder.path}")


@dataclass(frozen=True)
class LoopSettings(Sampling):
    method: str
    steps_per_call: int


class Trainer:
    def __init__(self, engine: Engine, inputs: Inputs, config: LoopSettings) -> None:
        self.engine, self.inputs, self.config = engine, inputs, config
        self._stop = threading.Event()
        self._calls: defaultdict[Step, int] = defaultdict(int)

    def train(self, records: Records | None = None) -> None:
        """Without `records` it only trains, and Ctrl-C has nothing to wait for."""
        self.records, self.progress = records, records.progress if records else Progress()
        phases = [p for p in self.engine.method.phases() if p.length or p.begin]
        starts = itertools.accumulate((phase.length for phase in phases), initial=0)
        draws = sum(p.length * d.domains * d.size for p in phases for d in p.draws.values())
        steps = sum(phase.length for phase in phases)
        if self.progress.step < steps:
            self._check_memory(phases)
            self.splits, self.views = self.inputs.training_splits(draws)
        if records and self.progress.step == 0 < draws < (held := sum(map(len, self.inputs.train))):
            log.info("the steps draw %d of the %d training images; see `steps`", draws, held)
        self.bar = progress_bar(
            title=self.config.method,
            total=steps,
            initial=self.progress.step,
            unit="step",
            mininterval=1,
        )
        with self.bar:
            for phase, start in zip(phases, starts, strict=False):
                if records and self.progress.step == 0 < phase.length:
                    records.write_start()
                if self.progress.step == start:
                    self._begin(phase)
                if self.progress.step < start + phase.length:
                    with deferring_stop(self._stop) if records else nullcontext():
                        self._run(phase, start, is_last=phase is phases[-1])

    def _check_memory(self, phases: list[Phase]) -> None:
        machine, network = self.engine.machine, self.engine.method.network
        if not machine.gpu:
            images = max(sum(d.domains * d.size for d in p.draws.values()) for p in phases)
            stages = network.backbone.stages[self.engine.prefix_stages :]
            check_step_fits(stages, images // machine.replicas)

    def _begin(self, phase: Phase) -> None:
        engine = self.engine
        if phase.begin:
            prefix = engine.method.network.backbone.stages[: engine.prefix_stages]
            outputs_of = self.inputs.through(prefix)

            def sample(most: int) -> list[tuple[Any, Any]]:
                splits = [subsample(split, most, self.config.seed) for split in self.inputs.train]
                return [(outputs_of(split), split.labels) for split in splits]

            for name, values in phase.begin(sample).items():
                checkpoints.restore(engine.method.groups[name].variables, values)
        for name in phase.resets:
            engine.optimizers[name].reset()
        if engine.average:
            engine.average.restart()

    def _run(self, phase: Phase, start: int, is_last: bool) -> None:
        progress, records, end = self.progress, self.records, start + phase.length
        steps = range(progress.step, end)
        batches = None
        if phase.draws:
            batches = iter(stream(self.splits, phase.draws, steps, self.config, self.views))
        while progress.step < end and not self.engine.method.has_given_up():
            step, repeats = _next_run(phase, progress.step - start)
            count = min(repeats, self.config.steps_per_call, end - progress.step)
            self._call(step, batches, min(count, records.steps_until_due()) if records else count)
            stopping = self._is_stopping()
            if records:
                self._show(records.write_due(progress.step == end, is_last, stopping))
            # A signal that came during the last save would otherwise go unheard.
            if stopping or (progress.step == end and self._is_stopping()):
                raise Interrupted(f"saved step {progress.step}; the same command resumes the run")

    def _is_stopping(self) -> bool:
        return bool(self.engine.machine.gathered(int(self._stop.is_set())).any())

    def _call(self, step: Step, batches: tf.data.Iterator | None, count: int) -> None:
        progress = self.progress
        if not self._calls[step]:
            self.engine.run(step, batches, progress.step, 0)  # Traces it, off the clock.
        began = time.perf_counter()
        totals = self.engine.run(step, batches, progress.step, count)
        seconds = time.perf_counter() - began
        if not all(map(math.isfinite, totals.values())):
            saved = self.records.saved_step if self.records else 0
            kept = f"; the checkpoint of step {saved} is kept" if saved else ""
            raise RunFailed(
                f"the loss is not finite by step {progress.step + count}{kept}; "
                "start a new run with a lower `learning_rate`"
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

    def _show(self, record: Record) -> None:
        losses = {k.removeprefix("loss/"): v for k, v in record.items() if k.startswith("loss/")}
        if losses:
            self.bar.set_postfix(losses, refresh=False)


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
