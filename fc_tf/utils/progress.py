"""Progress: a bar on a terminal or in a notebook, and elsewhere a line now and then."""

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from tqdm import tqdm

SECONDS_BETWEEN_LINES = 30.0


@dataclass
class _Clock:
    """All bars of a call share one, so that many short tasks are not silent either."""

    quiet_since: float = field(default_factory=time.monotonic)


_wanted = ContextVar("progress", default=True)
_clock: ContextVar[_Clock | None] = ContextVar("clock", default=None)


@contextmanager
def showing_progress(wanted: bool) -> Iterator[None]:
    """Once hidden, progress stays so in every call further in."""
    hiding, timing = _wanted.set(wanted and _wanted.get()), _clock.set(_clock.get() or _Clock())
    try:
        yield
    finally:
        _wanted.reset(hiding)
        _clock.reset(timing)


def progress_bar(
    items: Iterable[Any] | None = None, title: str = "", total: int | None = None, **options: Any
) -> Any:
    """A tqdm bar, which takes tqdm's `options`, and is cleared at its end."""
    options |= {"desc": title, "total": total, "disable": not _wanted.get(), "leave": False}
    if "ipykernel" in sys.modules or sys.stderr.isatty():
        from tqdm import auto

        return auto.tqdm(items, **options)
    return _Lines(items, ncols=0, miniters=1, **options)


class _Lines(tqdm):  # type: ignore[type-arg]
    monitor_interval = 0

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        now, clock = time.monotonic(), _clock.get()
        if msg is None and clock and now - clock.quiet_since >= SECONDS_BETWEEN_LINES:
            print(self, file=sys.stderr, flush=True)
            clock.quiet_since = now

    def clear(self, nolock: bool = False) -> None:
        pass
