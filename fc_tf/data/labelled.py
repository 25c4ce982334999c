"""Labelled images as plain rows: what `fit` and `adapt` learn from, however they were laid out."""

import logging
import os
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from fc_tf.core.config import DataConfig
from fc_tf.core.errors import UserError
from fc_tf.data.classes import name_key, spellings
from fc_tf.data.images import ImageInput, find_images, images_in, subfolders
from fc_tf.data.plan import find_domains

logger = logging.getLogger(__name__)


class Row(NamedTuple):
    image: ImageInput
    label: str
    domain: str = ""
    """Empty where the images come from one unnamed source."""
    split: str = "train"


@dataclass(frozen=True)
class Labelled:
    rows: list[Row]
    layout: str
    """How the input was read, in a line for the user."""


def read_domains(config: DataConfig) -> Labelled:
    """Every domain of `--data_dir`. Classes that differ only in spelling become one."""
    domains = [read() for read in find_domains(config).values()]
    for note in (note for domain in domains for note in domain.notes):
        logger.warning("%s", note)
    names = spellings(example.label for domain in domains for example in domain.examples())
    rows = [
        Row(image, names[name_key(example.label)], domain.name, example.split)
        for domain in domains
        for example, image in zip(domain.examples(), domain.images(), strict=True)
    ]
    return Labelled(rows, f"read {config.data_dir} as {len(domains)} domains")


def read_classes(images: str) -> Labelled:
    """What `--images` names: `<class>/<image>` folders."""
    root = Path(os.path.expanduser(images))
    paths = find_images(root)
    layout = "fit needs --images=FOLDER, holding <class>/<image> for two classes or more"
    inside = [path for path in paths if path != root and path.parent != root]
    if not inside:
        raise UserError(f"{root} has no class folders; {layout}")
    if holds_domains(root):
        raise UserError(f"{root} is too high: try {inside[0].parent.parent}; {layout}")
    folders = {path: path.relative_to(root).parts[0] for path in inside}
    for path in paths:
        if path not in folders:
            logger.warning("skipped %s: it is in no class folder", path)
    filled = set(folders.values())
    for folder in subfolders(root):
        if folder.name not in filled:
            logger.warning("skipped the class %s: it holds no images", folder)
    rows = [Row(path, unicodedata.normalize("NFC", name)) for path, name in folders.items()]
    return Labelled(rows, f"read {root} as <class>/<image>")


def holds_domains(path: Path) -> bool:
    """Whether a bare path is to be read as `--data_dir`, and not as `--images`."""
    return path.is_file() or not any(any(images_in(folder)) for folder in subfolders(path))
