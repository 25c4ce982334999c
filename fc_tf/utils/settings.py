"""Dataclass fields that know their help text and limits, so that flags can be made from them."""

import dataclasses
import math
import typing
from collections.abc import Mapping
from typing import Any, TypeVar

from fc_tf.utils.errors import UserError, unknown

T = TypeVar("T")

Settings = Mapping[str, Any]
"""Values by name: only those that somebody chose, with the defaults still to come."""

_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_KINDS = {bool: "true or false", int: "a whole number", float: "a finite number"}


def setting(
    default: T,
    help: str,
    *,
    choices: tuple[str, ...] = (),
    minimum: float = 0,
    maximum: float = 2**31 - 1,
    neutral: bool = False,
) -> T:
    """Declares a field of a settings dataclass, which is then a keyword and a flag.

    Args:
        default: Its value where none is given.
        help: One line for the help.
        choices: The values that a string may have, if not any.
        minimum: The least that a number may be.
        maximum: The most that a number may be.
        neutral: Whether it leaves a run's result as it is, and so may change on resuming.
    """
    limits = {"choices": choices, "minimum": minimum, "maximum": maximum}
    return dataclasses.field(default=default, metadata={"help": help, "neutral": neutral, **limits})


def declared(*groups: type) -> dict[str, dataclasses.Field[Any]]:
    """The settings of some dataclasses, by name."""
    fields = {}
    for group in groups:
        for field in dataclasses.fields(group):
            if isinstance(field.type, str):  # Under `from __future__ import annotations`.
                field.type = typing.get_type_hints(group)[field.name]
            if "help" in field.metadata:
                fields[field.name] = field
    return fields


def parse(field: dataclasses.Field[Any], value: object) -> Any:
    """Checks a value, given as flag text, JSON or Python, and returns it in the field's type."""
    if typing.get_origin(field.type) is not tuple:
        return _parse_scalar(field, field.type, value)
    items = value if isinstance(value, list | tuple) else str(value).split(",")
    kind = typing.get_args(field.type)[0]
    texts = (str(item).strip() for item in items)
    return tuple(_parse_scalar(field, kind, text) for text in texts if text)


def build(group: type[T], settings: Settings, **others: object) -> T:
    """Fills a dataclass with those of `settings` that it declares."""
    fields = declared(group).items()
    chosen = {name: parse(field, settings[name]) for name, field in fields if name in settings}
    return group(**chosen, **others)


def as_text(value: object) -> str:
    """What `parse` reads back."""
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def changed(old: Settings, new: Settings) -> str:
    """Names the settings that differ. One that `old` lacks may have any value."""
    return ", ".join(
        f"`{name}={as_text(old[name])}` (now {as_text(value)})"
        for name, value in new.items()
        if old.get(name, value) != value
    )


def _parse_scalar(field: dataclasses.Field[Any], kind: Any, value: object) -> Any:
    text, limits = str(value), field.metadata
    if kind is str:
        if limits["choices"] and text not in limits["choices"]:
            raise unknown(f"`{field.name}`", text, filter(None, limits["choices"]))
        return text
    try:
        parsed = _TRUTH[text.lower()] if kind is bool else kind(text)
        if not math.isfinite(parsed):
            raise ValueError
    except (KeyError, ValueError, OverflowError):
        raise UserError(f"`{field.name}` must be {_KINDS[kind]}, not {text!r}") from None
    if parsed < limits["minimum"]:
        raise UserError(f"`{field.name}={text}` is too small; the least is {limits['minimum']}")
    if parsed > limits["maximum"]:
        raise UserError(f"`{field.name}={text}` is too large; the most is {limits['maximum']}")
    return parsed
