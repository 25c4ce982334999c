"""`data_dir` as a folder, labelled by its class folders, by label files in it, or by both."""

import contextlib
import glob
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fc_tf.data.classes import name_key
from fc_tf.data.config import DataConfig
from fc_tf.data.readers import class_folders
from fc_tf.data.readers.candidates import Candidate, find_candidates, mentioned_in, unread_tables
from fc_tf.data.readers.columns import Ambiguous
from fc_tf.data.readers.domain import Domain, Domains, Row, ready
from fc_tf.data.readers.label_files import (
    LabelFile,
    domain_folder,
    labels_in,
    read_label_file,
    to_domains,
)
from fc_tf.data.readers.locator import Locator, index_by_name
from fc_tf.data.readers.names import SPLITS, are_parts, is_wrapper, split_in
from fc_tf.data.readers.tables import NoLabels, from_frame
from fc_tf.data.readers.walk import Folder, scan
from fc_tf.utils.errors import UserError
from fc_tf.utils.paths import local_path
from fc_tf.utils.text import counted, some

_AGREEMENT = 0.9
_BESIDE_THE_IMAGES = {"annotations", "labels", "lists", "meta", "metadata", "splits"}


def find(config: DataConfig) -> Domains:
    if not config.data_dir:
        raise UserError(f"give `data_dir`, a folder laid out as {class_folders.LAYOUT}")
    if os.path.isfile(config.data_dir):
        return find_in_file(config)
    if not os.path.isdir(config.data_dir):
        raise UserError(
            f"{config.data_dir} does not exist; `data_dir` is a folder laid out as "
            f"{class_folders.LAYOUT}"
        )
    root = scan(Path(os.path.abspath(config.data_dir)))
    needs_domains = not {*config.target, *config.sources} <= {root.name}
    domains = read(root, config, lambda folder: class_folders.find(folder, needs_domains))
    # A misplaced --data_dir makes every name unknown; its cause is the more useful message.
    if not {*config.target, *config.sources} <= domains.keys():
        for listing in domains.values():
            listing()
    return domains


def find_one(config: DataConfig) -> Domains:
    """The images of one source, in any layout or label file."""
    root = local_path(config.data_dir, "images")
    config = replace(config, data_dir=str(root), target=(), domain_column="none")
    if root.is_dir():
        return read(scan(Path(os.path.abspath(root))), config, _as_one_domain)
    if not root.is_file():
        raise UserError(f"{root} does not exist")
    return find_in_file(config)


def find_in_frame(frame: Any, config: DataConfig) -> Domains:
    root = Path(os.path.abspath(config.data_dir))
    locator = Locator(root / "DataFrame", lambda: (root, scan(root).all_images()))
    table = from_frame(frame, root / "DataFrame")
    return ready(to_domains([labels_in(table, locator, config, True)], root, config))


def holds_domains(path: Path, config: DataConfig | None = None) -> bool:
    """Whether a bare path is to be read as `data_dir`, and not as `images`."""
    try:
        domains = find(replace(config or DataConfig(), data_dir=str(path)))
        listed = [listing() for listing in domains.values()]
    except UserError:
        return not path.is_dir() or not class_folders.holds_classes(scan(path))
    is_by_folders = all(domain.layout.startswith("<") for domain in listed)
    if is_by_folders and not (config and config.layout) and class_folders.holds_classes(scan(path)):
        return False
    return len(listed) > 1 or listed[0].layout.startswith("<domain>")


def _as_one_domain(root: Folder) -> Domains:
    if not root.filled:
        raise UserError(
            f"{root.path} has no class folders; `images` is a folder of <class>/<image>, "
            "or a label file"
        )
    return ready([class_folders.read_one(root.name, root)])


def read(root: Folder, config: DataConfig, by_folders: Callable[[Folder], Domains]) -> Domains:
    """A label file counts unless the class folders say the same, or its columns are in doubt."""
    if config.layout:
        return class_folders.follow(root, config.layout)
    candidates = list(find_candidates(root))
    unread = unread_tables(root, candidates)
    if not candidates and not unread:
        return by_folders(root)
    sound = _sound_domains(root, by_folders)
    labels = {str(r.image): r.label for d in sound if len(_labels(d.rows)) > 1 for r in d.rows}
    files, failures = _read_all(candidates, labels, root, config)
    used, notes = _choose(files, labels, config)
    labelled = {*labels, *(row.path for file in used for row in file.rows)}
    for candidate, failure in failures:
        has_no_labels = isinstance(failure, NoLabels) or (
            isinstance(failure, Ambiguous) and split_in(candidate.file.stem) == "test"
        )
        is_spare = candidate.mentioned <= labelled or (labelled and has_no_labels)
        if not is_spare or (_names_columns(config) and not used):
            raise failure
        notes.append(f"ignored a file that lists images: {failure}")
    if used:
        domains = _joined(to_domains(used, root.path, config), sound)
        domains[0].notes += notes
        return class_folders.settled(domains, root, "no label file lists them")
    if unread and not labels:
        if not sound:
            raise UserError(f"{root.path} has no class folders to go by, and {unread}")
        notes.append(unread)
    for domain in sound:
        domain.notes += notes
    return {**by_folders(root), **ready(sound)}


def _names_columns(config: DataConfig) -> bool:
    return bool(
        config.label_column or config.path_column or config.domain_column not in ("", "none")
    )


def _sound_domains(root: Folder, by_folders: Callable[[Folder], Domains]) -> list[Domain]:
    domains = []
    with contextlib.suppress(UserError):
        for listing in by_folders(root).values():
            with contextlib.suppress(UserError):
                domains.append(listing())
    return domains


def _read_all(
    candidates: Sequence[Candidate], labels: Mapping[str, str], root: Folder, config: DataConfig
) -> tuple[list[LabelFile], list[tuple[Candidate, UserError]]]:
    """The files that can be read, and why the others cannot. `labels` are the folders' own."""
    is_one_set = len({domain_folder(candidate.file, root.path) for candidate in candidates}) == 1
    files, failures = [], []
    for candidate in candidates:
        try:
            files.append(read_label_file(candidate.file, candidate.locator(), config, is_one_set))
        except UserError as error:
            # Not worth a warning for every class: Tiny ImageNet has a file of boxes in each.
            if any(labels.get(path) != candidate.folder.name for path in candidate.mentioned):
                failures.append((candidate, error))
    return files, failures


def _choose(
    files: Sequence[LabelFile], labels: Mapping[str, str], config: DataConfig
) -> tuple[list[LabelFile], list[str]]:
    """The label files to go by, and warnings of whatever is then passed over."""
    notes: list[str] = []
    used, labelled = [], set(labels)
    for file in sorted(files, key=lambda file: file.columns.is_guess):
        name, paths = file.table.file, {row.path for row in file.rows if os.path.exists(row.path)}
        is_in_folders = bool(paths) and paths <= labels.keys() and not config.label_column
        if is_in_folders and _names_folders(file, labels):
            notes += _passed_over(file, labels)
        elif file.columns.is_guess and paths <= labelled:
            notes.append(f"ignored {name}; to take labels from it, give `label_column`")
        else:
            if is_in_folders and not are_parts({labels[path] for path in paths}):
                notes.append(f"took the labels from {name}; `layout` takes them from the folders")
            used.append(file)
            labelled |= paths
    return used, notes


def _passed_over(file: LabelFile, labels: Mapping[str, str]) -> Iterator[str]:
    """What a file says that the class folders do not."""
    name = file.table.file
    if at_odds := _at_odds(file, labels):
        yield (
            f"went by the folders, though {name} labels {counted(len(at_odds))} otherwise: "
            f"{some(at_odds, 3)}"
        )
    held = [row for row in file.rows if (row.split or split_in(name.stem)) in ("val", "test")]
    if held and not any(map(split_in, Path(held[0].path).parts[-4:-1])):
        column = file.table.columns[file.columns.labels[0]]
        yield (
            f"went by the folders, which have no splits, though {name} holds images out; "
            f"to go by the label files, give `label_column={column}`"
        )


def _names_folders(file: LabelFile, labels: Mapping[str, str]) -> bool:
    """Whether its classes are the folders', by name or by number. It may be stale, or predicted."""
    folders = set(map(name_key, set(labels.values())))
    if {name_key(label) for label in {row.label for row in file.rows}} <= folders:
        return True
    return len(_at_odds(file, labels)) <= (1 - _AGREEMENT) * len(file.rows)


def _at_odds(file: LabelFile, labels: Mapping[str, str]) -> list[str]:
    """The images that break a one-to-one match between the file's labels and the folders'."""
    rows = [row for row in file.rows if row.path in labels]
    matched: dict[str, str] = {}
    taken = set()
    for (folder, label), _ in Counter((labels[row.path], row.label) for row in rows).most_common():
        if folder not in matched and label not in taken:
            matched[folder] = label
            taken.add(label)
    return [row.path for row in rows if matched.get(labels[row.path]) != row.label]


def _joined(listed: list[Domain], sorted_into_folders: Sequence[Domain]) -> list[Domain]:
    """Adds the splits and domains that have class folders and that no label file touches."""
    taken = {path for domain in listed for path in domain.files()}
    by_name = {domain.name: domain for domain in listed}
    for domain in sorted_into_folders:
        by_split: dict[str, list[Row]] = defaultdict(list)
        for example in domain.rows:
            by_split[example.split].append(example)
        for examples in by_split.values():
            if len(_labels(examples)) > 1 and taken.isdisjoint(e.image for e in examples):
                joined = by_name.setdefault(domain.name, Domain(domain.name, domain.origin, []))
                joined.rows = sorted(joined.rows + examples)
                if domain.layout not in joined.layout:
                    joined.layout = " and ".join(filter(None, (domain.layout, joined.layout)))
    return [by_name[name] for name in sorted(by_name)]


def _labels(examples: Sequence[Row]) -> set[str]:
    return {example.label for example in examples}


def find_in_file(config: DataConfig) -> Domains:
    file = Path(os.path.abspath(config.data_dir))
    if not file.is_file():
        raise UserError(
            f"`data_dir={config.data_dir}` is not a file; give a label file, such as a CSV with "
            "the columns path, label, domain and optionally split"
        )
    own = _read_file(file, config)
    domains = to_domains([own], _home(file), config)
    if config.target and len(domains) == 1 and own.columns.domain is None:
        domains = _with_siblings(file, config) or domains
    return ready(domains)


def _read_file(file: Path, config: DataConfig, guess_domain: bool = True) -> LabelFile:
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


def _with_siblings(file: Path, config: DataConfig) -> list[Domain] | None:
    """A file of one domain leaves no source beside a target, so the others' files are read too.

    They are those in the same place in the neighbouring folders, or else those beside it.
    """
    home = _home(file)
    below = ["*" if split_in(part) else glob.escape(part) for part in file.relative_to(home).parts]
    cousins = sorted(home.parent.glob("/".join(["*", *below[:-1], glob.escape(file.name)])))
    folders = {domain_folder(other, home.parent) for other in cousins}
    if len(folders) > 1 and set(config.target) <= folders:
        return to_domains(
            [_read_file(other, config, False) for other in cousins], home.parent, config
        )
    beside = sorted(home.glob("/".join([*below[:-1], f"*{file.suffix}"])))
    if all(any(other.name.startswith(name) for other in beside) for name in config.target):
        index = index_by_name(scan(home).all_images())
        lists = [_read_file(other, config, False) for other in beside if mentioned_in(other, index)]
        return to_domains(lists, home, config) if len(lists) > 1 else None
    return None
