"""A Dask cluster's workers, for the length of a call.

This process reads, decodes and caches. Workers are sent pixels, and weights when they lack them,
so they need neither the user's files nor the network.
"""

import asyncio
import functools
import logging
import pickle
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError, Future
from contextlib import closing, contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

import fc_tf
from fc_tf.backbones.entry import Tensors
from fc_tf.data.images.decoder import Pixels
from fc_tf.model.encoder import Encoder, Weights
from fc_tf.model.head import Floats
from fc_tf.utils.cache import Cache, cache_root
from fc_tf.utils.errors import RunFailed, UserError
from fc_tf.utils.isolation import isolated_state, thread_pool
from fc_tf.utils.settings import setting
from fc_tf.utils.text import first_line

log = logging.getLogger(__name__)

T = TypeVar("T")
Result = TypeVar("Result")

MAX_CALLS = 256
"""The most that are under way at once: each takes a thread here, and a chunk's pixels."""
_TASKS_PER_CHUNK = 4
_CONNECT_SECONDS = 3
_POLL_SECONDS = 1

_current: ContextVar["Workers | None"] = ContextVar("cluster", default=None)
_uploaded: ContextVar[Mapping[str, Tensors]] = ContextVar("uploaded")
"""On a worker: the weights that came with this task, by digest."""


@dataclass(frozen=True)
class ClusterSettings:
    cluster: str = setting("", "a Dask scheduler's address, whose workers then share the work")


@contextmanager
def on_cluster(address: str | None) -> Iterator[None]:
    """Inside, `current` gives that scheduler's workers. With no address, nothing changes."""
    if not address:
        yield
        return
    with closing(Workers(address)) as workers:
        if not workers.slots():
            log.warning("`cluster=%s` has no worker yet; waiting for one", address)
        before = _current.set(workers)
        try:
            yield
        finally:
            _current.reset(before)


def current() -> "Workers | None":
    return _current.get()


def is_abandoned() -> bool:
    """On a worker: whether the caller of this task has gone. Dask cannot stop a running one."""
    from distributed import get_worker

    worker = get_worker()
    return bool(worker.state.tasks[worker.get_current_task()].state == "cancelled")


class WorkersKeepDying(RunFailed):
    """Dask gave a task up, since several workers in turn died while they had it."""


class Workers:
    def __init__(self, address: str) -> None:
        self._client, self._address = _connect(address), address
        self._threads, self._closed = thread_pool(MAX_CALLS), threading.Event()
        self._uploads: dict[str, Any] = {}
        self._uploading = threading.Lock()

    def close(self) -> None:
        from distributed.utils import silence_logging_cmgr

        self._closed.set()
        with silence_logging_cmgr(logging.CRITICAL):  # A lost scheduler would print a traceback.
            self._threads.shutdown(cancel_futures=True)
            self._client.close()

    def slots(self) -> int:
        """How many tasks can run at once. Workers come and go."""
        with self._watching():
            return int(sum(self._client.nthreads().values()))

    def in_thread(self, work: Callable[[T], Result], given: T) -> Future[Result]:
        """Starts work of this process that will mostly wait for the workers."""
        return self._threads.submit(copy_context().run, work, given)

    def overlap(self, work: Callable[[T], Result], chunks: Iterable[T]) -> Iterator[Result]:
        """As `map`, with enough chunks under way that every worker has its next task waiting."""
        begun: deque[Future[Result]] = deque()
        for chunk in chunks:
            begun.append(self.in_thread(work, chunk))
            while len(begun) > min(1 + 2 * self.slots() // _TASKS_PER_CHUNK, MAX_CALLS):
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()

    def call(self, work: Callable[[], Result]) -> Result:
        """Runs it on a worker, and on another if that one dies."""
        return self._result(self._submit(work))

    def features(self, run: Callable[..., Floats], encoder: Encoder, pixels: Pixels) -> Floats:
        """`run(encoder, pixels, cache=...)`, in parts. The cache is the worker's own."""
        parts = np.array_split(pixels, min(_TASKS_PER_CHUNK, len(pixels)))
        tasks = [partial(_features, run, encoder.to_json(), part) for part in parts]
        futures = list(map(self._submit, tasks))
        answers, again = [], {}
        for index, future in enumerate(futures):
            answers.append(self._result(future))
            if isinstance(answers[index], str):  # That worker lacks the weights.
                there = {"workers": [answers[index]], "allow_other_workers": True}
                again[index] = self._submit(tasks[index], self._upload(encoder), **there)
        for index, future in again.items():
            answers[index] = self._result(future)
        return np.concatenate(answers)

    def _upload(self, encoder: Encoder) -> Any:
        """As a task, which the scheduler keeps: what is scattered dies with its worker."""
        weights = {one.digest: one for one in (encoder.weights, encoder.tuned) if one}
        with self._uploading, self._watching():
            if (key := " ".join(weights)) not in self._uploads:
                content = pickle.dumps({digest: one.read() for digest, one in weights.items()})
                self._uploads[key] = self._client.submit(pickle.loads, content, pure=False)
            return self._uploads[key]

    def _submit(self, work: Callable[..., Any], *inputs: Any, **options: Any) -> Any:
        checkout, version = str(Path(fc_tf.__file__).parent.parent), fc_tf.__version__

        # A local function is pickled by value, so the scheduler needs no fc_tf.
        def fc_tf_task(pickled: bytes, *inputs: Any) -> Any:
            if checkout not in sys.path:
                sys.path.append(checkout)
            if (theirs := __import__("fc_tf").__version__) != version:
                raise ImportError(f"it has fc_tf {theirs}")
            return pickle.loads(pickled)(*inputs)

        with self._watching():
            pickled = pickle.dumps(work)
            return self._client.submit(fc_tf_task, pickled, *inputs, pure=False, **options)

    def _result(self, future: Any) -> Any:
        ended = threading.Event()
        with self._watching():
            future.add_done_callback(lambda _: ended.set())
            while not ended.wait(_POLL_SECONDS):
                if self._closed.is_set() or self._client.status == "closed":
                    raise CancelledError
            return future.result()

    @contextmanager
    def _watching(self) -> Iterator[None]:
        from distributed import KilledWorker
        from distributed.comm import CommClosedError

        given = f"`cluster={self._address}`"
        try:
            yield
        except ImportError as error:
            fix = f"install fc_tf {fc_tf.__version__} on every worker"
            raise UserError(f"a worker of {given} is unfit ({first_line(error)}); {fix}") from None
        except KilledWorker:
            raise WorkersKeepDying(f"the workers of {given} keep dying; see their logs") from None
        except Exception as error:
            is_cut_off = isinstance(error, CancelledError | CommClosedError)
            if self._client.status == "running" and not is_cut_off:
                raise
            raise RunFailed(f"lost {given}; run the same command again to go on") from None


def _connect(address: str) -> Any:
    if not isinstance(address, str):
        raise UserError("`cluster` must be a scheduler's address, as in `cluster=tcp://host:8786`")
    try:
        from distributed import Client, Security, rpc
    except ImportError:
        raise UserError("`cluster` needs Dask; pip install 'fc_tf[cluster]'") from None

    async def greet() -> None:
        """A `Client` would wait for ever on a port that is open, but not a scheduler's."""
        async with rpc(address, connection_args=Security().get_connection_args("client")) as peer:
            identity = await asyncio.wait_for(peer.identity(), _CONNECT_SECONDS)
        if identity["type"] != "Scheduler":
            raise ValueError(f"it is a {identity['type']}'s")

    try:
        with thread_pool(1) as thread:  # In a notebook, this thread has an event loop already.
            thread.submit(asyncio.run, greet()).result()
        return Client(address, set_as_default=False)
    except Exception as error:  # Each transport has errors of its own.
        cause = first_line(error) or f"waited {_CONNECT_SECONDS} s"
        raise UserError(
            f"no Dask scheduler answers at `cluster={address}` ({cause}); "
            "give the address that `dask scheduler` prints"
        ) from None


def _features(
    run: Callable[..., Floats],
    description: Mapping[str, Any],
    pixels: Pixels,
    uploaded: Mapping[str, Tensors] | None = None,
) -> Floats | str:
    """Runs on a worker. One that needs the weights answers with its address."""
    from distributed import get_worker

    before = _uploaded.set(uploaded or {})
    try:
        with isolated_state(progress=False):
            encoder = Encoder.from_json(description, _weights_on_worker)
            return run(encoder, pixels, cache=Cache(cache_root()))
    except _WeightsNeeded:
        return str(get_worker().address)
    finally:
        _uploaded.reset(before)


@functools.lru_cache(4)
def _weights_on_worker(digest: str) -> Weights:
    """The last few are kept, since engines keep what they built for as long as these live."""

    def read() -> Tensors:
        if digest not in _uploaded.get():
            raise _WeightsNeeded
        return dict(_uploaded.get()[digest])

    return Weights(digest, read)


class _WeightsNeeded(BaseException):
    """No `Exception`, so that no engine takes it for a failure of its own."""
