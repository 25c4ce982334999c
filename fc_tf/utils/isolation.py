"""Public calls neither change the state of their caller's process nor heed it.

Nothing here imports TensorFlow until `load_tensorflow` is called.
"""

import importlib
import logging
import os
import random
import re
import signal
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np

from fc_tf.utils.errors import UserError
from fc_tf.utils.progress import showing_progress

_TALKATIVE_LOGGERS = ("tensorflow", "absl", "huggingface_hub")
_KERAS_DEFAULTS = {"floatx": "float32", "image_data_format": "channels_last"}
_BANNER = re.compile(
    rb"[IWE]\d{4} [\d:.]+ +\d+ \w+\.\w+:\d+\]|WARNING: All log messages before absl::"
    rb"|INFO: (Created|Initialized) TensorFlow Lite|(INFO|WARNING): \[\w+\.cc:\d+\]"
)
_STOPS = signal.SIGINT, signal.SIGTERM


class _Process:
    """What all threads share. The first call to arrive sets it, and the last one puts it back."""

    calls = 0
    undo = ExitStack()
    lock, importing, seeding, redirecting = (threading.RLock() for _ in range(4))
    has_lost_tensorflow = False


class _Thread(threading.local):
    undo: ExitStack | None = None
    """Set during a call."""
    is_ours = False
    """During a call, and in the threads that a call starts."""
    has_reset_keras = False
    is_seeded = False


_thread = _Thread()


@contextmanager
def isolated_state(progress: bool = True) -> Iterator[None]:
    """Wraps a public call. Calls may nest or overlap.

    Inside, Keras has its defaults, libraries are silent on this thread, and `progress=False` hides
    all progress. Keras layers must also be made inside `seeded`.
    """
    with ExitStack() as undo:
        undo.enter_context(showing_progress(progress))
        if _thread.undo is None:
            undo.enter_context(_sharing_process())
            undo.enter_context(np.errstate(all="ignore"))
            undo.enter_context(_replaced(_thread, "undo", undo))
            undo.enter_context(_replaced(_thread, "is_ours", True))
            if sklearn := sys.modules.get("sklearn"):
                undo.enter_context(sklearn.config_context(transform_output="default"))
            if "keras" in sys.modules:
                _reset_keras()
        yield


def thread_pool(threads: int) -> ThreadPoolExecutor:
    """Libraries are as silent in its threads as in the call that starts them."""
    return ThreadPoolExecutor(threads, initializer=setattr, initargs=(_thread, "is_ours", True))


def load_tensorflow() -> None:
    """Imports TensorFlow without its banner. Call it before any work that needs TensorFlow."""
    if _Process.has_lost_tensorflow:
        raise UserError(
            "TensorFlow ran before this process was forked, and would hang here; load and use "
            "fc_tf only after the fork (in gunicorn, no preloading), or start workers by 'spawn'"
        )
    with _Process.importing:
        if "tensorflow" not in sys.modules:
            with without_banners():
                importlib.import_module("tensorflow")
    _reset_keras()


@contextmanager
def without_banners() -> Iterator[None]:
    """Holds stderr back, and then passes on all but the lines of TensorFlow and LiteRT.

    No log level turns those off. Other threads' lines wait too, so keep the block short.
    """
    # In memory where it can be, since a container may have no folder to write in.
    in_memory = getattr(os, "memfd_create", None)
    with (
        open(in_memory("stderr"), "w+b") if in_memory else tempfile.TemporaryFile() as held,
        _Process.redirecting,
        open(os.dup(2), "wb") as stderr,
    ):
        sys.stderr.flush()
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr.fileno(), 2)
            held.seek(0)
            stderr.writelines(line for line in held if not _BANNER.match(line))


@contextmanager
def seeded(seed: int | None = None) -> Iterator[None]:
    """Layers made inside start as after `keras.utils.set_random_seed(seed)`.

    Keras seeds its initializers from the global `random`, so keep the block short: it borrows that.
    With no `seed`, it goes on from the block around it, if there is one, or else takes 0.
    """
    if seed is None and _thread.is_seeded:
        yield
        return
    load_tensorflow()
    with _Process.seeding, _replaced(_thread, "is_seeded", True), _borrowing_random(seed or 0):
        yield


@contextmanager
def seeding_globals(seed: int) -> Iterator[None]:
    """For users' own code: seeds `random`, NumPy, Keras and TensorFlow, and then puts them back."""
    import tensorflow as tf
    from tensorflow.python.eager.context import context

    with _borrowing_random(seed), ExitStack() as undo:
        undo.callback(np.random.set_state, np.random.get_state())
        for name in ("_seed", "_rng"):  # TensorFlow has no public way to read them.
            undo.enter_context(_replaced(context(), name, None))
        tf.random.set_seed(seed)
        np.random.seed(seed)
        yield


def interrupt_on_stop() -> None:
    """For a process of our own: either signal raises `KeyboardInterrupt`."""
    for number in _STOPS:
        signal.signal(number, signal.default_int_handler)


@contextmanager
def deferring_stop(requested: threading.Event) -> Iterator[None]:
    """Either signal only sets `requested`, so that the work can be saved first.

    A handler of the caller's gets the signal afterwards, and one that the caller ignores stays
    ignored. Only a process's main thread can be given signals.
    """
    is_main = threading.current_thread() is threading.main_thread()
    theirs = {number: signal.getsignal(number) for number in _STOPS if is_main}
    taken = [number for number in theirs if theirs[number] not in (signal.SIG_IGN, None)]
    received = set()

    def note(number: int, frame: object) -> None:
        received.add(signal.Signals(number))
        requested.set()

    for number in taken:
        signal.signal(number, note)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, theirs[number])
        for number in received:
            if theirs[number] not in (signal.SIG_DFL, signal.default_int_handler):
                signal.raise_signal(number)


@contextmanager
def _borrowing_random(seed: int) -> Iterator[None]:
    from keras.src.backend.common.global_state import GLOBAL_STATE_TRACKER

    theirs = random.getstate()
    random.seed(seed)
    try:
        with _replaced(GLOBAL_STATE_TRACKER, "global_seed_generator", None):
            yield
    finally:
        random.setstate(theirs)


@contextmanager
def _sharing_process() -> Iterator[None]:
    with _Process.lock:
        if not _Process.calls:
            _silence_libraries(_Process.undo)
        _Process.calls += 1
    try:
        yield
    finally:
        with _Process.lock:
            _Process.calls -= 1
            if not _Process.calls:
                _Process.undo.close()


class _OnOurThreads(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _thread.is_ours


class _AnyWarningOfOurs(Warning, metaclass=_OnOurThreads):
    """Filters are global, so this category matches by the thread that warns."""


class _LastResort(logging.Handler):
    """Does what logging does with no handler. absl would give a bare root logger one for good."""

    def emit(self, record: logging.LogRecord) -> None:
        logger = logging.getLogger(record.name)
        while logger.parent and not logger.handlers:
            logger = logger.parent
        if logger.handlers == [self] and logging.lastResort:
            logging.lastResort.handle(record)


def _silence_libraries(undo: ExitStack) -> None:
    def is_theirs(record: logging.LogRecord) -> bool:
        return not _thread.is_ours

    warnings.simplefilter("ignore", _AnyWarningOfOurs)
    undo.callback(_drop_filter, warnings.filters[0])
    handler = _LastResort(logging.WARNING)
    logging.root.addHandler(handler)
    undo.callback(logging.root.removeHandler, handler)
    importlib.import_module("absl.logging")  # It must be the first to ask for its logger.
    for logger in map(logging.getLogger, _TALKATIVE_LOGGERS):
        logger.addFilter(is_theirs)
        undo.callback(logger.removeFilter, is_theirs)


def _drop_filter(ours: object) -> None:
    with suppress(ValueError):
        warnings.filters.remove(ours)  # type: ignore[attr-defined]


def _reset_keras() -> None:
    """Gives Keras its defaults for the rest of this thread's call, if it has not had them yet."""
    if _thread.undo is None or _thread.has_reset_keras:
        return
    import keras
    import tensorflow as tf
    from keras.src.backend.common.global_state import GLOBAL_STATE_TRACKER

    with _Process.lock:
        # On a GPU it rounds float32 products to ten bits, which drowns the meta-loss.
        if tf.config.experimental.tensor_float_32_execution_enabled():
            _Process.undo.callback(tf.config.experimental.enable_tensor_float_32_execution, True)
            tf.config.experimental.enable_tensor_float_32_execution(False)
        for name, default in _KERAS_DEFAULTS.items():
            theirs, change = getattr(keras.config, name)(), getattr(keras.config, f"set_{name}")
            if theirs != default:
                _Process.undo.callback(change, theirs)
                change(default)
    _thread.undo.enter_context(_replaced(GLOBAL_STATE_TRACKER, "dtype_policy", None))
    _thread.undo.enter_context(_replaced(_thread, "has_reset_keras", True))


@contextmanager
def _replaced(owner: object, name: str, value: Any) -> Iterator[None]:
    before = getattr(owner, name, None)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def _after_fork() -> None:
    """The child has none of its parent's threads: not TensorFlow's, nor any that held a lock."""
    for name in ("lock", "importing", "seeding", "redirecting"):
        setattr(_Process, name, threading.RLock())
    eager = sys.modules.get("tensorflow.python.eager.context")
    context = eager.context_safe() if eager else None
    _Process.has_lost_tensorflow = bool(context and context._initialized)


os.register_at_fork(after_in_child=_after_fork)
