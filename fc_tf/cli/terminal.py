"""Text for the terminal, where the library's keywords are flags."""

import functools
import importlib
import logging
import re
import shlex
from collections.abc import Iterable

from fc_tf.training.resolve import known_settings
from fc_tf.utils.errors import KEYWORD
from fc_tf.utils.settings import declared

_offered = {"flagfile"}


def offer_flags(names: Iterable[str]) -> None:
    """Those of the running command, which may include a user's own method's."""
    _offered.update(names)


def as_flags(text: str) -> str:
    """Anything in backticks that is no setting, such as a command or a user's text, stays."""

    def flag(keyword: re.Match[str]) -> str:
        if not _is_flag(keyword[1]):
            return keyword[0]
        value = keyword[2] or ""
        return f"--{keyword[1]}" + (f"={shlex.quote(value[1:])}" if "*" in value else value)

    return KEYWORD.sub(flag, text)


def say(text: str) -> None:
    print(as_flags(text))


class FlagFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return as_flags(super().format(record))


def _is_flag(name: str) -> bool:
    return name in _offered or name in _of_every_command()


@functools.cache
def _of_every_command() -> set[str]:
    """A message may name a flag of another command."""
    package = importlib.import_module(__package__)
    commands = (importlib.import_module(f"{__package__}.{name}") for name in package.COMMANDS)
    return {*known_settings(), *declared(*(command.Options for command in commands))}
