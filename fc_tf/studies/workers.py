"""Processes that do a study's runs: TensorFlow never frees all that a run traced, and may crash."""

import logging
import os
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import as_completed
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import Any, TypeVar

from fc_tf.model import cluster
from fc_tf.utils.errors import UserError
from fc_tf.utils.isolation import interrupt_on_stop

Task = TypeVar("Task")
Result = TypeVar("Result")

TASKS_PER_WORKER = 12
"""A process does several, since TensorFlow is slow to import."""


@dataclass(frozen=True)
class WorkerDied:
    how: str


def run_in_workers(
    work: Callable[[Task], Result], tasks: Iterable[Task], jobs: int
) -> Generator[tuple[Task, Result | WorkerDied], None, None]:
    """Yields tasks as they end. Closed early, it sends SIGTERM to the workers and awaits them."""
    waiting = deque(tasks)
    busy: dict[Connection, tuple[_Worker, Task]] = {}

    def assign(worker: _Worker) -> None:
        busy[worker.pipe] = worker, waiting[0]
        worker.start(partial(work, waiting.popleft()))

    try:
        while waiting or busy:
            while waiting and len(busy) < jobs:
                assign(_Worker(Path()))
            pipe: Any = wait(list(busy))[0]
            worker, task = busy[pipe]
            outcome = worker.outcome()
            del busy[pipe]
            if waiting and worker.tasks < TASKS_PER_WORKER and worker.process.poll() is None:
                assign(worker)
            else:
                worker.retire()
            yield task, outcome
    finally:
        for worker, _ in busy.values():
            worker.process.terminate()
        for worker, _ in busy.values():
            worker.retire()


def run_on_cluster(
    work: Callable[[Task], Result], tasks: Iterable[Task], workers: cluster.Workers, shared: Path
) -> Generator[tuple[Task, Result | WorkerDied], None, None]:
    """The same, with Dask's queue. Every machine must see the folder `shared`, and this one's."""

    def attempt(task: Task) -> Result | WorkerDied:
        remote = partial(_on_dask_worker, partial(work, task), Path.cwd(), shared.absolute())
        try:
            outcome = workers.call(remote)
            # A machine that is shut down may end the run's process before Dask's.
            return workers.call(remote) if isinstance(outcome, WorkerDied) else outcome
        except cluster.WorkersKeepDying:
            return WorkerDied("with its worker, again and again")

    begun = {workers.in_thread(attempt, task): task for task in tasks}
    for ended in as_completed(begun):
        yield begun[ended], ended.result()


def _on_dask_worker(work: Callable[[], Result], cwd: Path, shared: Path) -> Result | WorkerDied:
    for folder in (shared, cwd):
        if not folder.is_dir():
            raise UserError(f"a worker of `cluster` lacks {folder}; sweep on a shared file system")
    worker = _Worker(cwd)
    try:
        worker.start(work)
        while not worker.pipe.poll(1):
            if cluster.is_abandoned():
                worker.process.terminate()
                break
        return worker.outcome()
    finally:
        worker.retire()


class _Worker:
    """Not of `multiprocessing`, which forbids children to a daemon, as Dask's workers are."""

    def __init__(self, cwd: Path) -> None:
        self.pipe, their_end = Pipe()
        with their_end:
            self.process = subprocess.Popen(
                [sys.executable, "-Pc", f"import {__name__} as w; w._serve({their_end.fileno()})"],
                stdin=subprocess.PIPE,
                pass_fds=[their_end.fileno()],
                cwd=cwd,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                process_group=0,  # Ctrl-C then reaches the parent alone, which passes it on.
            )
        self.tasks = 0

    def start(self, work: Callable[[], object]) -> None:
        self.tasks += 1
        with suppress(ConnectionError):  # `outcome` reports the death.
            self.pipe.send(work)

    def outcome(self) -> Any:
        try:
            return self.pipe.recv()
        except (EOFError, ConnectionError):
            return WorkerDied(f"with status {self.process.wait()}")

    def retire(self) -> None:
        with self.process:  # Its stdin must stay open until it has saved its work.
            self.pipe.close()
            self.process.wait()


def _serve(descriptor: int) -> None:
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    interrupt_on_stop()
    logging.getLogger("fc_tf").addHandler(logging.NullHandler())  # The parent does the telling.
    threading.Thread(target=_die_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError, KeyboardInterrupt), Connection(descriptor) as pipe:
        while True:
            pipe.send(pipe.recv()())


def _die_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)
