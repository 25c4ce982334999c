"""Stored text, and JSON that carries a format version."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fc_tf.core.atomic import replacing
from fc_tf.core.errors import UserError


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Mapping[str, Any], indent: int | None = 1) -> None:
    write_text(path, json.dumps(content, indent=indent, allow_nan=False) + "\n")


def read_json(path: Path, newest_format: int) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"cannot read {path}: {error}") from None
    check_format(path, content.get("format") if isinstance(content, dict) else None, newest_format)
    return dict(content)


def check_format(path: Path, version: object, newest_format: int) -> None:
    if type(version) is not int or version < 1:
        raise UserError(f"{path} has no format version, so it is not a file that fc_tf wrote")
    if version > newest_format:
        raise UserError(f"{path} has format {version}, newer than {newest_format}; upgrade fc_tf")
