"""Worker processes that each do many tasks, since importing TensorFlow takes seconds."""

import logging
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

from fc_tf.utils.isolation import interrupt_on_stop

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")

TASKS_PER_WORKER = 12  # TensorFlow never frees all that a run traced.


@dataclass(frozen=True)
class WorkerDied:
    exit_code: int | None


def run_in_workers(
    work: Callable[[Task], Outcome], tasks: Iterable[Task], jobs: int
) -> Generator[tuple[Task, Outcome | WorkerDied], None, None]:
    """Yields tasks as they end. Closed early, it sends SIGTERM to the workers and awaits them."""
    waiting = deque(tasks)
    busy: dict[Connection, tuple[_Worker, Task]] = {}

    def assign(worker: _Worker) -> None:
        busy[worker.pipe] = worker, waiting[0]
        worker.start(waiting.popleft())

    try:
        while waiting or busy:
            while waiting and len(busy) < jobs:
                assign(_Worker(work))
            pipe: Any = wait(list(busy))[0]
            worker, task = busy[pipe]
            outcome = worker.outcome()
            del busy[pipe]
            if waiting and worker.tasks < TASKS_PER_WORKER and worker.process.is_alive():
                assign(worker)
            else:
                worker.retire()
            yield task, outcome
    finally:
        for worker, _ in busy.values():
            worker.process.terminate()
        for worker, _ in busy.values():
            worker.retire()


class _Worker:
    def __init__(self, work: Callable[[Any], Any]) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, their_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(work, their_end), daemon=True)
        self.process.start()
        their_end.close()
        self.tasks = 0

    def start(self, task: object) -> None:
        self.tasks += 1
        with suppress(ConnectionError):  # `outcome` reports the death.
            self.pipe.send(task)

    def outcome(self) -> Any:
        try:
            return self.pipe.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            return WorkerDied(self.process.exitcode)

    def retire(self) -> None:
        self.pipe.close()
        self.process.join()


def _serve(work: Callable[[Any], Any], pipe: Connection) -> None:
    # Ctrl-C then reaches the parent alone, which passes it on: a worker gets one signal, not two.
    os.setpgrp()
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    interrupt_on_stop()
    logging.getLogger("fc_tf").addHandler(logging.NullHandler())  # The parent does the telling.
    threading.Thread(target=_die_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError, KeyboardInterrupt):
        while True:
            pipe.send(work(pipe.recv()))


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
