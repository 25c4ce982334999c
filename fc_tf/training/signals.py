"""Ctrl-C and SIGTERM."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_STOPS = signal.SIGINT, signal.SIGTERM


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
