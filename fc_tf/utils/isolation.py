"""Public calls run as guests in their caller's process: they neither change its state nor heed it.

Nothing here imports TensorFlow until `load_tensorflow` is called.
"""

import importlib
import logging
import os
import random
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from fc_tf.utils.progress import showing_progress

_TALKATIVE_LOGGERS = ("tensorflow", "absl", "huggingface_hub")
_KERAS_DEFAULTS = {"floatx": "float32", "image_data_format": "channels_last"}

logging.getLogger("fc_tf").addHandler(logging.NullHandler())
_STOPS = signal.SIGINT, signal.SIGTERM


class _Process:
    """What all threads share. The first call to arrive sets it, and the last one puts it back."""

    lock = threading.RLock()
    calls = 0
    undo = ExitStack()


class _Thread(threading.local):
    undo: ExitStack | None = None
    """Set during a call."""
    seeds: random.Random | None = None
    """Stands in for the `random` module, where Keras draws the seeds of its initializers."""

    def randint(self, low: int, high: int) -> int:
        return (self.seeds or random).randint(low, high)


_thread = _Thread()
_importing, _redirecting = threading.Lock(), threading.RLock()


@contextmanager
def isolated_state(progress: bool = True) -> Iterator[None]:
    """Wraps a public call. Calls may nest or overlap.

    Inside, Keras has its defaults, libraries are silent, and `progress=False` hides every bar.
    """
    with ExitStack() as undo:
        undo.enter_context(showing_progress(progress))
        if _thread.undo is None:
            undo.enter_context(_sharing_process())
            undo.enter_context(np.errstate(all="ignore"))
            undo.enter_context(_replaced(_thread, "undo", undo))
            if sklearn := sys.modules.get("sklearn"):
                undo.enter_context(sklearn.config_context(transform_output="default"))
            if "keras" in sys.modules:
                _reset_keras()
        yield


def load_tensorflow() -> None:
    """Imports TensorFlow without its banner. A guest calls this before any module that needs it."""
    with _importing:
        if "tensorflow" not in sys.modules:
            with without_stderr():
                importlib.import_module("tensorflow")
    _reset_keras()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Layers made inside start as after `keras.utils.set_random_seed(seed)`, which is global."""
    from keras.src.backend.common.global_state import GLOBAL_STATE_TRACKER
    from keras.src.random import seed_generator

    seed_generator.python_random = _thread
    with (
        _replaced(_thread, "seeds", random.Random(seed)),
        _replaced(GLOBAL_STATE_TRACKER, "global_seed_generator", None),
    ):
        yield


@contextmanager
def seeding_globals(seed: int) -> Iterator[None]:
    """For users' own code: seeds `random`, NumPy and TensorFlow, and then puts them back."""
    import tensorflow as tf
    from tensorflow.python.eager.context import context

    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        for name in ("_seed", "_rng"):  # TensorFlow has no public way to read them.
            undo.enter_context(_replaced(context(), name, None))
        tf.random.set_seed(seed)
        random.seed(seed)
        np.random.seed(seed)
        yield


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


def _silence_libraries(undo: ExitStack) -> None:
    def drop(record: logging.LogRecord) -> bool:
        return False

    undo.enter_context(warnings.catch_warnings(action="ignore"))
    # absl would give a root logger that has no handler one that prints, for good.
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    undo.callback(logging.root.removeHandler, handler)
    importlib.import_module("absl.logging")  # It must be the first to ask for its logger.
    for logger in map(logging.getLogger, _TALKATIVE_LOGGERS):
        logger.addFilter(drop)
        undo.callback(logger.removeFilter, drop)


def _reset_keras() -> None:
    """Gives Keras its defaults for the rest of this thread's call, if it has not had them yet."""
    if _thread.undo is None or _thread.seeds is not None:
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
    _thread.undo.enter_context(seeded(0))


@contextmanager
def _replaced(owner: object, name: str, value: Any) -> Iterator[None]:
    before = getattr(owner, name, None)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def without_stderr() -> Iterator[None]:
    """No log level turns off the banners of TensorFlow and LiteRT."""
    with _redirecting, open(os.devnull, "w") as nowhere:
        sys.stderr.flush()
        terminal = os.dup(2)
        try:
            os.dup2(nowhere.fileno(), 2)
            yield
        finally:
            os.dup2(terminal, 2)
            os.close(terminal)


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
