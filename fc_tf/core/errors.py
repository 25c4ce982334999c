"""The failures that end in one line for the user, not in a traceback."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """Bad flags or input. The message names the file or flag, and the fix."""


class RunFailed(Exception):
    """Work that started well could not go on: a non-finite loss, a full disk."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the work, after its state was saved. `except Exception` lets it pass."""


def unknown(what: str, name: str, valid: Iterable[str]) -> UserError:
    """The error for a name that is not among `valid`, pointing to the nearest one that is."""
    options = list(valid)
    if not options:
        return UserError(f"unknown {what} {name!r}")

    def likeness(option: str) -> tuple[float, int]:
        pair = name.lower(), option.lower()
        same_places = sum(a == b for a, b in zip(*pair, strict=False))
        return difflib.SequenceMatcher(None, *pair).ratio(), same_places

    nearest = max(options, key=likeness)
    listing = f" (one of: {', '.join(options)})" if 1 < len(options) <= 10 else ""
    return UserError(f"unknown {what} {name!r}; did you mean {nearest!r}?{listing}")
