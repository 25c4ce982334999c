"""PACS (Li et al., ICCV 2017), with its standard train and crossval lists or without."""

from functools import partial
from pathlib import Path

from fc_tf.data.config import DataConfig
from fc_tf.data.readers.class_folders import read_domain
from fc_tf.data.readers.domain import Domains, Example, FileDomain, locate, missing
from fc_tf.utils.errors import UserError

DOMAINS = ("art_painting", "cartoon", "photo", "sketch")
_OBTAIN = "https://sketchx.eecs.qmul.ac.uk/downloads/"
_LISTS = {"train": "{}_train_kfold.txt", "val": "{}_crossval_kfold.txt"}


def find(config: DataConfig) -> Domains:
    root = locate(config.data_dir, lambda folder: all((folder / d).is_dir() for d in DOMAINS))
    if root is None:
        layout = f"pacs/{{{','.join(DOMAINS)}}}/<class>/<image>, with the lists in pacs_splits/"
        raise missing("PACS", config.data_dir, _OBTAIN, layout)
    return {name: partial(_domain, config, root, name) for name in DOMAINS}


def _domain(config: DataConfig, root: Path, name: str) -> FileDomain:
    if config.pacs_protocol == "folders":
        return read_domain(name, root / name)
    first_list = _LISTS["train"].format(name)
    places = (root, root.parent, Path(config.data_dir))
    found = (path for place in places for d in ("", "*/") for path in place.glob(d + first_list))
    trains_on_val = config.pacs_protocol == "train_val"
    if listed := next(found, None):
        examples = [
            example
            for split, pattern in _LISTS.items()
            for example in _read_list(listed.with_name(pattern.format(name)), root, split)
        ]
        domain = FileDomain(name, str(root / name), examples)
    elif trains_on_val:  # The two lists together are the whole domain.
        domain = read_domain(name, root / name)
    else:
        raise UserError(
            f"{first_list} was not found in or beside {root}; get PACS's lists from {_OBTAIN}, "
            "or give `pacs_protocol=train_val` or folders, which need none"
        )
    domain.scored_whole, domain.trains_on_val = True, trains_on_val
    return domain


def _read_list(file: Path, root: Path, split: str) -> list[Example]:
    """A line is `<domain>/<class>/<file> <number>`. The folder names the class."""
    examples = []
    lines = file.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    for number, line in enumerate(lines, 1):
        if line.strip():
            path = Path(line.rsplit(maxsplit=1)[0])
            if len(path.parts) != 3:
                raise UserError(f"{file}, line {number}: expected <domain>/<class>/<file> <label>")
            examples.append(Example(str(root / path), path.parent.name, split))
    return examples
