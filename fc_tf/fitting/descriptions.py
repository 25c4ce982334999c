"""`classes`: the names of classes, and the words that describe them."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

from fc_tf.data.classes import name_key
from fc_tf.data.readers.tables import read_columns
from fc_tf.model.card import Label
from fc_tf.utils.errors import UserError
from fc_tf.utils.files import AnyPath, local_path
from fc_tf.utils.text import printable, some

log = logging.getLogger(__name__)

Classes = AnyPath | Sequence[Label] | Mapping[Any, str]
Descriptions = Mapping[Label, str]
"""Empty for a class that goes by its name."""

MAX_CLASSES = 10_000


def read_descriptions(classes: Classes | None) -> Descriptions:
    descriptions: dict[Label, str] = {}
    seen: dict[str, Label] = {}
    for given, description in _pairs(classes):
        if not isinstance(given, str | Integral) or not isinstance(description, str):
            raise UserError(f"`classes` takes names and descriptions as text, not {given!r}")
        name = printable(given.strip()) if isinstance(given, str) else int(given)
        if name == "":
            raise UserError("`classes` has a class without a name; name it, or remove it")
        if (key := name_key(str(name))) in seen:
            raise UserError(f"`classes` has both {seen[key]!r} and {name!r}; keep one")
        seen[key], descriptions[name] = name, description.strip()
        if len(descriptions) > MAX_CLASSES:
            raise UserError(f"`classes` is over the limit of {MAX_CLASSES:,}; list fewer")
    if len(set(map(type, descriptions))) > 1:
        raise UserError("`classes` mixes text and numbers; name them all alike")
    return descriptions


def in_words(classes: Sequence[Label], descriptions: Descriptions) -> list[str]:
    """Each class's description, or else its name."""
    described = {name_key(str(name)): text for name, text in descriptions.items()}
    return [described.get(name_key(str(name))) or str(name) for name in classes]


def check_against(classes: Sequence[Label], descriptions: Descriptions) -> None:
    """Beside images, whose labels make the classes, `classes` can only describe those."""
    known = {name_key(str(name)) for name in classes}
    unused = [repr(name) for name in descriptions if name_key(str(name)) not in known]
    if descriptions and not any(descriptions.values()):
        raise UserError(
            "the images' labels name the classes already; leave out `classes`, or give it a "
            "description of each, as a CSV file with the columns name,description"
        )
    if unused and len(unused) == len(descriptions):
        theirs = some(map(repr, classes))
        raise UserError(f"`classes` describes none of the images' classes, which are {theirs}")
    if unused:
        log.warning("left out %s of `classes`: no image has that label", some(unused))


def _pairs(classes: Classes | None) -> Iterable[tuple[Any, Any]]:
    if isinstance(classes, Mapping):
        return classes.items()
    if not isinstance(classes, str | os.PathLike):
        return ((name, "") for name in (() if classes is None else classes))
    text = os.fspath(classes)
    if os.path.isfile(text) or Path(text).suffix.lower() in (".csv", ".tsv", ".txt"):
        if not (file := local_path(text, "classes")).exists():
            raise UserError(f"`classes={text}` does not exist")
        if not (rows := read_columns(file, ("name", "description"))):
            raise UserError(f"{text} lists no class; add a row for each")
        return ((name, description) for name, description in rows)
    return ((name, "") for name in text.split(",") if name.strip())
