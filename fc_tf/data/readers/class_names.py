"""`class_names`: names for classes that the data only numbers."""

import json
from pathlib import Path

from fc_tf.data.readers.domain import Domain
from fc_tf.utils.errors import UserError


def apply_class_names(domain: Domain, file: Path) -> None:
    """The first name is that of class 0. A domain that has names keeps them."""
    labels = domain.labels()
    if not all(label.isdecimal() for label in labels) or not (names := _read(file, domain.name)):
        return
    if (last := max(map(int, labels), default=0)) >= len(names):
        raise UserError(
            f"`class_names={file}` has {len(names)} names, and {domain.name} has a class {last}; "
            "give one for each number from 0"
        )
    domain.rename({label: names[int(label)] for label in labels})


def _read(file: Path, domain: str) -> list[str]:
    """A name a line, a JSON list, or a JSON object with a list for each domain that needs one."""
    try:
        text = file.read_text(encoding="utf-8-sig").strip()
        names = json.loads(text) if text.startswith(("[", "{")) else text.split("\n")
    except (OSError, ValueError, RecursionError) as error:
        raise UserError(f"cannot read `class_names={file}`: {error}") from None
    if isinstance(names, dict) and all(isinstance(own, list) for own in names.values()):
        names = names.get(domain, [])
    if not isinstance(names, list) or not all(isinstance(n, str) and n.strip() for n in names):
        raise UserError(
            f"`class_names={file}` must hold a name on each line, a JSON list of names, "
            "or a JSON object with such a list for each domain"
        )
    return [name.strip() for name in names]
