"""Stored text, and JSON that carries a format version."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from fc_tf.utils.atomic import replacing
from fc_tf.utils.errors import UserError


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Mapping[str, Any], indent: int | None = 1) -> None:
    write_text(path, json.dumps(content, indent=indent, allow_nan=False) + "\n")


def read_json(path: Path, newest_format: int, keys: Iterable[str] = ()) -> dict[str, Any]:
    """The content of a file of ours, which must have `keys`."""
    with naming_damage(path):
        content = json.loads(path.read_bytes())
        version = content.get("format") if isinstance(content, dict) else None
        check_format(path, version, newest_format)
        for key in keys:
            if key not in content:
                raise KeyError(key)
    return dict(content)


@contextmanager
def reading_json(path: Path, newest_format: int) -> Iterator[dict[str, Any]]:
    """Yields the content. What the block then finds missing or misshapen is blamed on the file."""
    with naming_damage(path):
        yield read_json(path, newest_format)


@contextmanager
def naming_damage(path: Path) -> Iterator[None]:
    """Turns a failure to read or to interpret a stored file into one line that names it."""
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror or error}") from None
    except (LookupError, TypeError, ValueError, AttributeError, EOFError, BadZipFile) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).split("\n")[0]
        raise UserError(
            f"cannot read {path}, which is damaged ({cause}); restore it, or make it again"
        ) from error


def check_format(path: Path, version: object, newest_format: int) -> None:
    if type(version) is not int or version < 1:
        raise UserError(f"{path} has no format version, so it is not a file that fc_tf wrote")
    if version > newest_format:
        raise UserError(f"{path} has format {version}, newer than {newest_format}; upgrade fc_tf")
