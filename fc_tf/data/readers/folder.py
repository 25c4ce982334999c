"""The domains of what a user points to: a folder, a label file or a DataFrame."""

import glob
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from fc_tf.data.config import DataConfig
from fc_tf.data.readers import class_folders, tables
from fc_tf.data.readers.domain import Domain, Domains, ready
from fc_tf.data.readers.label_files import (
    LabelFile,
    add_groups,
    domain_folder,
    name_unused_columns,
    read_rows,
    to_domains,
)
from fc_tf.data.readers.locator import (
    Candidate,
    Locator,
    find_candidates,
    index_by_name,
    mentioned_in,
)
from fc_tf.data.readers.names import (
    SPLITS,
    is_wrapper,
    split_in,
)
from fc_tf.data.readers.reconcile import reconcile
from fc_tf.data.readers.walk import Folder, scan
from fc_tf.utils.errors import UserError
from fc_tf.utils.files import local_path

if TYPE_CHECKING:
    from pandas import DataFrame

_BESIDE_THE_IMAGES = {"annotations", "labels", "lists", "meta", "metadata", "splits"}

ByFolders = Callable[[Folder], list[Domain]]


def find(config: DataConfig) -> Domains:
    """What `data_dir` names."""
    if os.path.isfile(config.data_dir):
        return find_in_file(config)
    if not os.path.isdir(config.data_dir):
        problem = f"{config.data_dir} does not exist" if config.data_dir else "give `data_dir`"
        raise UserError(f"{problem}; it is a folder laid out as {class_folders.LAYOUT}")
    asked = {*config.target, *config.sources}
    return _find_in_folder(config, lambda root: class_folders.find(root, asked))


def find_one(config: DataConfig) -> Domains:
    """What `images` names: one source, in any layout or label file."""
    path = local_path(config.data_dir, "images")
    config = replace(config, data_dir=str(path), target=(), sources=(), domain_column="none")
    if not path.exists():
        raise UserError(f"{path} does not exist")
    if not path.is_dir():
        return find_in_file(config)
    return _find_in_folder(config, lambda root: [class_folders.read_one(root.name, root)])


def find_in_file(config: DataConfig) -> Domains:
    file = Path(os.path.abspath(config.data_dir))
    if not file.is_file():
        raise UserError(
            f"`data_dir={config.data_dir}` is not a file; give a label file, such as a CSV with "
            "the columns path, label, domain and optionally split"
        )
    files = [_read_file(file, config, guess_domain=True)]
    domains = to_domains(files, _home(file), config)
    if config.target and len(domains) == 1 and files[0].columns.domain is None:
        siblings, root = _siblings(file, config.target)
        if len(siblings) > 1:
            files = [_read_file(other, config, guess_domain=False) for other in siblings]
            domains = to_domains(files, root, config)
    return _finished(domains, files, config)


def find_in_frame(frame: "DataFrame", config: DataConfig) -> Domains:
    """As if it were a label file in `data_dir`, or else in the current folder."""
    table, start = tables.from_frame(frame), Path(os.path.abspath(config.data_dir))
    # The current folder may be a whole disk, so it is searched only for ids.
    has_paths = any(os.path.isfile(start / cell) for row in table.records[:9] for cell in row.cells)
    locator = Locator(start / "_", lambda: (start, [] if has_paths else scan(start).all_images()))
    file = read_rows(table, locator, config, guess_domain=True)
    root = os.path.commonpath([os.path.dirname(row.path) for row in file.listed] or [str(start)])
    domains = to_domains([file], _home(Path(root, "_")), config)
    return _finished(domains, [file], config)


def holds_domains(path: Path, config: DataConfig | None = None) -> bool:
    """Whether a bare path is to be read as `data_dir`, and not as `images`."""
    config = replace(config or DataConfig(), data_dir=str(path))
    try:
        listed = [listing() for listing in find(config).values()]
    except UserError:
        listed = []
    is_by_folders = all(
        d.refusal or (d.layout.startswith("<") and not config.layout) for d in listed
    )
    if is_by_folders and path.is_dir() and class_folders.holds_classes(scan(path)):
        return False
    return len(listed) != 1 or bool(listed[0].refusal) or listed[0].layout.startswith("<domain>")


def _finished(domains: Sequence[Domain], files: Sequence[LabelFile], config: DataConfig) -> Domains:
    add_groups(domains, files, config.group_column)
    for domain in domains:
        name_unused_columns(domain, files)
    # A misread path makes every name unknown; its cause is the more useful message.
    refusal = next((domain.refusal for domain in domains if domain.refusal), None)
    if refusal and not {*config.target, *config.sources} <= {domain.name for domain in domains}:
        raise refusal
    return ready(domains)


def _find_in_folder(config: DataConfig, by_folders: ByFolders) -> Domains:
    root = scan(Path(os.path.abspath(config.data_dir)))
    candidates = list(find_candidates(root))
    is_one_set = len({domain_folder(candidate.file, root.path) for candidate in candidates}) == 1
    files = [_read_candidate(candidate, config, is_one_set) for candidate in candidates]
    if config.layout:
        domains, why_unlabelled = class_folders.follow(root, config.layout), "`layout` omits them"
    else:
        try:
            domains = by_folders(root)
        except UserError as error:
            domains = [Domain.refused(root.name, error)]
        domains = reconcile(domains, dict(zip(files, candidates, strict=True)), root, config)
        has_files = any(domain.label_files for domain in domains)
        why_unlabelled = "no label file lists them" if has_files else "they are in no class folder"
    _leave_out_the_rest(domains, root, why_unlabelled)
    return _finished(domains, files, config)


def _read_candidate(candidate: Candidate, config: DataConfig, guess_domain: bool) -> LabelFile:
    folder = candidate.folder
    locator = Locator(candidate.file, lambda: (folder.path, folder.all_images()))
    try:
        if candidate.sidecars:
            table = tables.from_sidecars(candidate.sidecars)
        else:
            table = tables.read_table(candidate.file, locator.finds, config.path_column)
        return read_rows(table, locator, config, guess_domain)
    except UserError as error:
        return LabelFile.refused(candidate.file, error)


def _leave_out_the_rest(domains: Sequence[Domain], root: Folder, why: str) -> None:
    """An image in no domain's folder is the first domain's to list, and every domain's to tell."""
    taken = {path for domain in domains for path in (*domain.files(), *domain.unlabelled)}
    by_name = {domain.name: domain for domain in domains}
    left: dict[str, list[str]] = defaultdict(list)
    for path in root.all_images():
        if path not in taken:
            parts = Path(path).relative_to(root.path).parts
            left[next((part for part in parts if part in by_name), "")].append(path)
    for name, paths in left.items():
        note = by_name.get(name, domains[0]).leave_out(paths, why)
        for domain in [by_name[name]] if name else domains:
            domain.notes.append(note)
    for domain in domains:
        domain.notes += root.all_skipped()


def _read_file(file: Path, config: DataConfig, guess_domain: bool) -> LabelFile:
    folder = file.parent.parent if file.parent.name.lower() in _BESIDE_THE_IMAGES else file.parent
    locator = Locator(file, lambda: (folder, scan(folder).all_images()))
    table = tables.read_table(file, locator.finds, config.path_column)
    return read_rows(table, locator, config, guess_domain)


def _home(file: Path) -> Path:
    """The file's folder, or the one above its split."""
    folder = file.parent
    while folder.name.lower() in SPLITS or is_wrapper(folder.name):
        folder = folder.parent
    return folder.parent if folder.name.lower() in _BESIDE_THE_IMAGES else folder


def _siblings(file: Path, targets: Sequence[str]) -> tuple[list[Path], Path]:
    """A file of one domain leaves no source beside a target, so the others' files are read too.

    They are those in the same place in the neighbouring folders, or else those beside it. The
    folder that holds them all comes second.
    """
    home = _home(file)
    below = ["*" if split_in(part) else glob.escape(part) for part in file.relative_to(home).parts]
    cousins = sorted(home.parent.glob("/".join(["*", *below[:-1], glob.escape(file.name)])))
    folders = {domain_folder(other, home.parent) for other in cousins}
    if len(folders) > 1 and set(targets) <= folders:
        return cousins, home.parent
    beside = sorted(home.glob("/".join([*below[:-1], f"*{file.suffix}"])))
    if not all(any(other.name.startswith(name) for other in beside) for name in targets):
        return [], home
    index = index_by_name(scan(home).all_images())
    return [other for other in beside if mentioned_in(other, index)], home
