"""The failures that end in one line for the user, not in a traceback.

A message or a warning names a keyword in backticks, as `cache_dir` or `method=agg`. Python callers
read it as it is, and the command line shows the keyword as a flag.
"""

import difflib
import re
from collections.abc import Iterable

KEYWORD = re.compile(r"`([a-z]\w*)(=[^`]*)?`")


class UserError(Exception):
    """Bad settings or input. The message names the file or keyword, and the fix."""

    @property
    def param(self) -> str | None:
        """The first keyword that the message names, if any."""
        named = KEYWORD.search(str(self))
        return named[1] if named else None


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
