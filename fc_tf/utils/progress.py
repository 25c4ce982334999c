"""The one progress bar: shown on a terminal or in a notebook, unless the caller has hidden it."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_wanted = ContextVar("progress", default=True)


@contextmanager
def showing_progress(wanted: bool) -> Iterator[None]:
    """Once hidden, bars stay so in every call further in."""
    token = _wanted.set(wanted and _wanted.get())
    try:
        yield
    finally:
        _wanted.reset(token)


def progress_bar(
    items: Iterable[Any] | None = None, title: str = "", total: int | None = None, **options: Any
) -> Any:
    """A tqdm bar, which takes tqdm's `options`, and is cleared at its end unless `leave=True`."""
    from tqdm.auto import tqdm

    watched = "ipykernel" in sys.modules or sys.stderr.isatty()
    hidden = not (watched and _wanted.get())
    return tqdm(items, desc=title, total=total, disable=hidden, **{"leave": False, **options})
