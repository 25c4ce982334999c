"""Doing a study's runs, in processes of this machine or of a cluster."""

import logging
import os
import re
import sys
import time
import traceback
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, replace

from fc_tf.data.benchmark import Benchmark, plan_benchmark
from fc_tf.data.config import DataConfig
from fc_tf.model import cluster
from fc_tf.studies.design import Design, Run, naming
from fc_tf.studies.results import DataSeen, data_changes, data_seen
from fc_tf.studies.study import RunKey, Study
from fc_tf.studies.workers import WorkerDied, run_in_workers, run_on_cluster
from fc_tf.training import train as experiment
from fc_tf.training.provenance import Provenance
from fc_tf.training.resolve import make_config
from fc_tf.training.run_folder import FolderBusy, RunFolder, path_settings
from fc_tf.utils.errors import Interrupted, RunFailed, UserError
from fc_tf.utils.progress import progress_bar
from fc_tf.utils.settings import Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    error: str = ""
    is_busy: bool = False
    warnings: tuple[str, ...] = ()


def share(keys: list[RunKey], shard: str) -> list[RunKey]:
    """The runs of shard i/n. Shard n is shard 0, so that schedulers may count from 0 or 1."""
    match = re.fullmatch(r"(\d+)/([1-9]\d*)", shard)
    if not match or int(match[1]) > int(match[2]):
        raise UserError(f"`shard` must be i/n with i at most n, such as 1/4, not {shard!r}")
    index, count = map(int, match.groups())
    # Dealt method by method, so that no shard gets all of a slow one.
    dealt = set(sorted(keys, key=lambda key: key.variant)[index % count :: count])
    return [key for key in keys if key in dealt]


def pending_runs(design: Design, keys: list[RunKey]) -> list[Run]:
    """The runs with no result yet, each checked as far as it can be without training."""
    runs, checked = [], set()
    for key in keys:
        if RunFolder(design.folder / key.path).result.exists():
            continue
        with naming(f"{key.variant} on {key.target}"):
            runs.append(design.run(key))
            if key._replace(seed=0) not in checked:
                checked.add(key._replace(seed=0))
                _check(runs[-1])
    return runs


def check_data_is_unchanged(design: Design, pending: list[Run]) -> None:
    """Refuses to add runs to a study whose files are not what its finished runs saw."""
    folder, stored = design.folder, Study.read(design.folder)
    if stored is None:
        return
    study = stored.extended(design.study, folder)
    folders = {key: RunFolder(folder / key.path) for key in study.runs()}
    seen = data_seen({key: run for key, run in folders.items() if run.result.exists()})
    if not seen:
        return
    loaded: dict[DataConfig, Benchmark] = {}
    for run in {run.key._replace(seed=0, trial=0): run for run in pending}.values():
        # A loss that the study learns has no file yet.
        config = make_config(run.settings, **({"loss": "ce"} if run.loss_search else {}))
        if not path_settings(config.flat()):
            continue
        data = config.part(DataConfig)
        loaded[data] = loaded.get(data) or plan_benchmark(config).load()
        now = DataSeen(run.key.variant, folder, Provenance.of(config, loaded[data]))
        for earlier, change in data_changes(study, seen, now):
            raise UserError(
                f"{change} since {earlier} was trained, so new runs could not be compared with "
                "it; give another `study_dir`"
            )


def execute(
    design: Design, keys: list[RunKey], runs: list[Run], jobs: int, drop_resume_state: bool
) -> None:
    """Does `runs`, the pending ones of `keys`. It goes on past failures, and raises at the end."""

    def tidy(key: RunKey) -> None:
        folder = RunFolder(design.folder / key.path)
        if folder.result.exists():
            folder.tidy()
            if drop_resume_state:
                folder.checkpoint("latest").unlink(missing_ok=True)

    design.study.record(design.folder)
    for key in keys:
        tidy(key)
    if workers := cluster.current():
        ended = run_on_cluster(_attempt, runs, workers, design.folder)
    else:
        ended = run_in_workers(_attempt, _sharing_cores(runs, min(jobs, len(runs))), jobs)
    try:
        with closing(ended):
            outcomes = _gather(ended, len(runs), len(keys), tidy)
    except KeyboardInterrupt:
        raise Interrupted("run the same command again to go on") from None
    if busy := sum(outcome.is_busy for outcome in outcomes.values()):
        log.info("left %d runs to the processes that are working on them", busy)
    failures = [f"\n  {key.path}: {end.error}" for key, end in outcomes.items() if end.error]
    if failures:
        raise RunFailed(f"{len(failures)} of {len(runs)} runs failed:{''.join(failures)}")


def _check(run: Run) -> None:
    if not run.loss_search:
        experiment.check(make_config(run.settings))
    # The learned loss has no file yet.
    elif len(experiment.check(make_config(run.settings, loss="ce", run_dir="")).sources) < 2:
        raise UserError("learning a loss takes two sources; give `loss` the path of a loss.json")


def _sharing_cores(runs: list[Run], jobs: int) -> list[Run]:
    if jobs <= 1:
        return runs
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    threads = {"threads": max(1, cores // jobs)}
    return [replace(run, settings={**threads, **run.settings}) for run in runs]


def _gather(
    ended: Iterable[tuple[Run, Outcome | WorkerDied]],
    pending: int,
    total: int,
    tidy: Callable[[RunKey], None],
) -> dict[RunKey, Outcome]:
    outcomes: dict[RunKey, Outcome] = {}
    with progress_bar(total=total, initial=total - pending, unit="run", smoothing=0) as bar:
        for run, outcome in ended:
            if isinstance(outcome, WorkerDied):
                outcome = Outcome(f"its process died {outcome.how}")
            outcomes[run.key] = outcome
            tidy(run.key)
            problems = [f"{run.key.path} failed"] if outcome.error else outcome.warnings
            with bar.external_write_mode(sys.stderr):
                for problem in problems:
                    log.warning("%s", problem)
            bar.update()
    return outcomes


def _attempt(run: Run) -> Outcome:
    """Runs in a worker, which prints nothing: the parent shows the result's warnings."""
    try:
        config = make_config(run.settings)
        search = run.loss_search
        warnings = _learn_loss({**search, "threads": config.threads}) if search else []
        result = experiment.train(config, progress=False)
    except FolderBusy:
        return Outcome(is_busy=True)
    except (UserError, RunFailed, OSError) as error:
        return Outcome(str(error))
    except KeyboardInterrupt:
        return Outcome("interrupted")
    except Exception as error:
        traceback.print_exc()
        return Outcome(f"{type(error).__name__}: {error}".splitlines()[0])
    return Outcome(warnings=(*warnings, *result.get("warnings", ())))


def _learn_loss(settings: Settings) -> list[str]:
    """Returns the search's warnings. If another process is doing the search, waits for it."""
    from fc_tf.fitting.learn_loss import learn_loss

    while True:
        try:
            return RunFolder(learn_loss(settings, progress=False).parent).read_result()["warnings"]
        except FolderBusy:
            time.sleep(2)
