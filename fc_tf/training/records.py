"""What a run keeps in its folder as it trains: curves, the best weights, and a state to resume."""

from dataclasses import asdict, dataclass, field

from fc_tf.training import checkpoints
from fc_tf.training.engine import Engine
from fc_tf.training.journal import Journal
from fc_tf.training.run_folder import Record, RunFolder
from fc_tf.training.selection import Selector
from fc_tf.utils.errors import UserError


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


class Records:
    """Making them restores the folder's checkpoint, if it has one."""

    journal: Journal | None = None
    """Given to the chief. Other workers write nothing."""

    def __init__(
        self, engine: Engine, selector: Selector, folder: RunFolder, periods: Periods
    ) -> None:
        self.engine, self.selector, self.folder, self.periods = engine, selector, folder, periods
        self.progress = Progress()
        self._restore()
        self.resumed_from = self.saved_step = self.progress.step

    def steps_until_due(self) -> int:
        return min(period - self.progress.step % period for period in vars(self.periods).values())

    def write_start(self) -> None:
        if self.journal:
            self.journal.write({"step": 0, **self.selector.scores()})

    def write_due(self, ends_phase: bool, in_last_phase: bool, stopping: bool) -> Record:
        """Logs, evaluates and saves, each if it is due. Returns what it added to the curves."""
        if not self.journal:
            return {}
        step, periods = self.progress.step, self.periods

        def is_due(period: int) -> bool:
            return ends_phase or step % period == 0

        record = self.progress.take_means() if is_due(periods.log_every) else {}
        if is_due(periods.eval_every):
            record |= self.selector.consider(step) if in_last_phase else self.selector.scores()
        if record:
            self.journal.write({"step": step, **record})
        if stopping or is_due(periods.checkpoint_every):
            self._save()
        return record

    def _save(self) -> None:
        content = {
            "progress": asdict(self.progress),
            "selector": self.selector.state,
            "variables": self.engine.variables,
        }
        checkpoints.save(self.folder.checkpoint("latest"), content)
        self.saved_step = self.progress.step

    def _restore(self) -> None:
        path = self.folder.checkpoint("latest")
        if path.exists():
            with checkpoints.reading(path) as content:
                self.progress = Progress(**content["progress"])
                self.selector.restore(content["selector"])
                for name, variables in self.engine.variables.items():
                    checkpoints.restore(variables, content["variables"][name])
        if len(set(self.engine.machine.gathered(self.progress.step))) > 1:
            raise UserError(f"the workers see different checkpoints; share {self.folder.path}")
