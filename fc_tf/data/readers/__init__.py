"""From what a user points to, to domains of rows. `find_domains` is the one way in.

A new kind of data set is one function in `_READERS`. A new format of label file is one function in
`tables`: its columns are then understood as any other's.
"""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from fc_tf.data.config import DataConfig
from fc_tf.data.readers import benchmarks, folder, tfds
from fc_tf.data.readers.domain import Domain, Domains
from fc_tf.data.readers.folder import holds_domains
from fc_tf.utils.errors import UserError
from fc_tf.utils.text import printable

if TYPE_CHECKING:
    from pandas import DataFrame

__all__ = ["find_domains", "holds_domains"]

_READERS: dict[str, Callable[[DataConfig], Domains]] = {
    "rotated_mnist": benchmarks.find_rotated_mnist,
    "folder": folder.find,
    "manifest": folder.find_in_file,
    "tfds": tfds.find,
    "pacs": benchmarks.find_pacs,
    "decathlon": benchmarks.find_decathlon,
    "vlcs": benchmarks.VLCS.find,
    "office_home": benchmarks.OFFICE_HOME.find,
    "terra_incognita": benchmarks.TERRA_INCOGNITA.find,
}


def find_domains(
    config: DataConfig, frame: "DataFrame | None" = None, *, one_source: bool = False
) -> Domains:
    """Each domain's name, and how to list it. One that is never listed is never refused.

    Args:
        config: What to read, and how.
        frame: A label file's columns, in memory. Its paths start from `config.data_dir`.
        one_source: Whether `config.data_dir` is what `images` names: a single domain.
    """
    if frame is not None:
        found = folder.find_in_frame(frame, config)
    else:
        found = folder.find_one(config) if one_source else _READERS[config.dataset](config)
    return {name: partial(_listed, read, config) for name, read in found.items()}


def _listed(read: Callable[[], Domain], config: DataConfig) -> Domain:
    """With the names of `class_names`, and none that a model or report could not store."""
    domain = read()
    if domain.refusal:
        raise domain.refusal
    if config.class_names:
        _name_classes(domain, Path(config.class_names).expanduser())
    for name in (domain.name, *{row.label for row in domain.rows}):
        if printable(name) != name:
            raise UserError(
                printable(f"the name {name} in {domain.origin} is not UTF-8; rename it")
            )
    return domain


def _name_classes(domain: Domain, file: Path) -> None:
    """The first name is that of class 0. A domain that has names keeps them."""
    labels = {row.label for row in domain.rows}
    if not all(map(str.isdecimal, labels)) or not (names := _class_names(file, domain.name)):
        return
    if (last := max(map(int, labels), default=0)) >= len(names):
        raise UserError(
            f"`class_names={file}` has {len(names)} names, and {domain.name} has a class {last}; "
            "give one for each number from 0"
        )
    domain.rows = [row._replace(label=names[int(row.label)]) for row in domain.rows]
    domain.notes = [note for note in domain.notes if not note.endswith(tfds.ONLY_NUMBERED)]


def _class_names(file: Path, domain: str) -> list[str]:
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
