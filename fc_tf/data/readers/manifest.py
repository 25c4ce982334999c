"""`data_dir` as a label file."""

import glob
import os
from pathlib import Path

from fc_tf.data.config import DataConfig
from fc_tf.data.readers.candidates import mentioned_in
from fc_tf.data.readers.domain import FileDomain, FileDomains, ready
from fc_tf.data.readers.label_files import LabelFile, domain_folder, read_label_file, to_domains
from fc_tf.data.readers.locator import Locator, index_by_name
from fc_tf.data.readers.names import SPLITS, is_wrapper, split_in
from fc_tf.data.readers.walk import scan
from fc_tf.utils.errors import UserError

_BESIDE_THE_IMAGES = {"annotations", "labels", "lists", "meta", "metadata", "splits"}


def find(config: DataConfig) -> FileDomains:
    file = Path(os.path.abspath(config.data_dir))
    if not file.is_file():
        raise UserError(
            f"`data_dir={config.data_dir}` is not a file; give a label file, such as a CSV with "
            "the columns path, label, domain and optionally split"
        )
    own = _read(file, config)
    domains = to_domains([own], _home(file), config)
    if config.target and len(domains) == 1 and own.columns.domain is None:
        domains = _with_siblings(file, config) or domains
    return ready(domains)


def _read(file: Path, config: DataConfig, guess_domain: bool = True) -> LabelFile:
    def nearby() -> tuple[Path, list[str]]:
        folder = file.parent
        if folder.name.lower() in _BESIDE_THE_IMAGES:
            folder = folder.parent
        return folder, scan(folder).all_images()

    return read_label_file(file, Locator(file, nearby), config, guess_domain)


def _home(file: Path) -> Path:
    """The file's folder, or the one above its split."""
    folder = file.parent
    while folder.name.lower() in SPLITS or is_wrapper(folder.name):
        folder = folder.parent
    return folder.parent if folder.name.lower() in _BESIDE_THE_IMAGES else folder


def _with_siblings(file: Path, config: DataConfig) -> list[FileDomain] | None:
    """A file of one domain leaves no source beside a target, so the others' files are read too.

    They are those in the same place in the neighbouring folders, or else those beside it.
    """
    home = _home(file)
    below = ["*" if split_in(part) else glob.escape(part) for part in file.relative_to(home).parts]
    cousins = sorted(home.parent.glob("/".join(["*", *below[:-1], glob.escape(file.name)])))
    folders = {domain_folder(other, home.parent) for other in cousins}
    if len(folders) > 1 and set(config.target) <= folders:
        return to_domains([_read(other, config, False) for other in cousins], home.parent, config)
    beside = sorted(home.glob("/".join([*below[:-1], f"*{file.suffix}"])))
    if all(any(other.name.startswith(name) for other in beside) for name in config.target):
        index = index_by_name(scan(home).all_images())
        lists = [_read(other, config, False) for other in beside if mentioned_in(other, index)]
        return to_domains(lists, home, config) if len(lists) > 1 else None
    return None
