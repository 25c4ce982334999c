"""`--data_dir` as a folder, labelled by its class folders, by label files in it, or by both."""

import contextlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from fc_tf.core.config import DataConfig
from fc_tf.core.errors import UserError
from fc_tf.data.classes import name_key
from fc_tf.data.domain import Example, FileDomain, FileDomains, counted, ready, some
from fc_tf.data.sources import class_folders, manifest
from fc_tf.data.sources.label_files import LabelFile, domain_folder, read_label_file, to_domains
from fc_tf.data.sources.locator import Locator, index_by_name, name_of
from fc_tf.data.walk import Folder, scan

_MOST_TABLES = 100
"""A folder with more has one for each image: captions or boxes."""
_TABLE_DEPTH = 3
_PEEK_BYTES = 2**16
_AGREEMENT = 0.9
_OWN_OUTPUTS = ("path,domain,split,label,problem", "path,label,probability")
"""The headers that `inspect` and `predict` write."""


class _Candidate(NamedTuple):
    """A text file that mentions images."""

    file: Path
    folder: Folder
    """The one whose images it may list."""
    mentioned: set[str]


def find(config: DataConfig) -> FileDomains:
    if not config.data_dir:
        raise UserError(f"give --data_dir, a folder laid out as {class_folders.LAYOUT}")
    if os.path.isfile(config.data_dir):
        return manifest.find(config)
    if not os.path.isdir(config.data_dir):
        raise UserError(
            f"{config.data_dir} does not exist; --data_dir is a folder laid out as "
            f"{class_folders.LAYOUT}"
        )
    domains = read(scan(Path(os.path.abspath(config.data_dir))), config, class_folders.find)
    # A misplaced --data_dir makes every name unknown; its cause is the more useful message.
    if not {*config.target, *config.sources} <= domains.keys():
        for listing in domains.values():
            listing()
    return domains


def read(
    root: Folder, config: DataConfig, by_folders: Callable[[Folder], FileDomains]
) -> FileDomains:
    """A label file counts unless the class folders say the same, or its columns are in doubt."""
    if config.layout:
        return class_folders.follow(root, config.layout)
    candidates = list(_candidates(root))
    if not candidates:
        return by_folders(root)
    sound = _sound_domains(root, by_folders)
    labels = {e.path: e.label for d in sound if len(_labels(d.listed)) > 1 for e in d.listed}
    used, notes = _choose(candidates, labels, root, config)
    if used:
        domains = _joined(to_domains(used, root.path, config), sound)
        domains[0].notes += notes
        return class_folders.settled(domains, root, "no label file lists them")
    for domain in sound:
        domain.notes += notes
    return by_folders(root) | ready(sound)


def _candidates(root: Folder) -> Iterator[_Candidate]:
    for folder in root.walk():
        depth = len(folder.path.parts) - len(root.path.parts)
        if not folder.tables or len(folder.tables) > _MOST_TABLES or depth > _TABLE_DEPTH:
            continue
        home = _home(folder, root)
        index = index_by_name(home.all_images())
        for file in folder.tables:
            # A competition's sample submission has made-up labels.
            if "submission" not in file.name.lower() and (mentioned := _mentioned(file, index)):
                yield _Candidate(file, home, mentioned)


def _home(folder: Folder, root: Folder) -> Folder:
    """The nearest folder with images: itself, or one above an `annotations` folder."""
    home = root
    for name in folder.path.relative_to(root.path).parts:
        child = next(child for child in home.children if child.name == name)
        if not child.count:
            break
        home = child
    return home


def _mentioned(file: Path, index: Mapping[str, list[str]]) -> set[str]:
    """The images that the file begins with, if it is about several and little else."""
    try:
        with file.open("rb") as stream:
            head = stream.read(_PEEK_BYTES)
    except OSError:
        return set()
    # A file in the wrong encoding is to be noticed here, and refused when it is read.
    text = head.replace(b"\0", b"").decode("utf-8-sig", "replace")
    if text.startswith(_OWN_OUTPUTS):
        return set()
    lines = [_names_in(line) & index.keys() for line in text.splitlines() if re.search(r"\w", line)]
    names = set().union(*lines)
    is_json = text.lstrip().startswith(("[", "{"))
    is_dense = 3 * sum(map(bool, lines)) >= len(lines) or len(names) > 10
    if len(names) > 1 and (is_dense or (is_json and not all(map(str.isdigit, names)))):
        return {path for name in names for path in index[name]}
    return set()


def _names_in(line: str) -> set[str]:
    cells = [cell.strip() for cell in re.split(r'[,;\t|"]', line)]
    cells += [*line.split(), line.strip().rpartition(" ")[0]]
    names = {name_of(cell) for cell in cells if cell}
    return names | {name[9:] for name in names if re.match("[0-9a-f]{8}-", name)}


def _sound_domains(root: Folder, by_folders: Callable[[Folder], FileDomains]) -> list[FileDomain]:
    domains = []
    with contextlib.suppress(UserError):
        for listing in by_folders(root).values():
            with contextlib.suppress(UserError):
                domains.append(listing())
    return domains


def _choose(
    candidates: Sequence[_Candidate], labels: Mapping[str, str], root: Folder, config: DataConfig
) -> tuple[list[LabelFile], list[str]]:
    """The label files to go by, and warnings of the others. `labels` are the folders' own."""
    is_one_set = len({domain_folder(candidate.file, root.path) for candidate in candidates}) == 1
    files, failures = [], []
    for candidate in candidates:
        # Such as the boxes that come with each class of Tiny ImageNet.
        if all(labels.get(path) == candidate.folder.name for path in candidate.mentioned):
            continue
        try:
            files.append(read_label_file(candidate.file, _locator(candidate), config, is_one_set))
        except UserError as error:
            failures.append((candidate, error))

    used, notes, labelled = [], [], set(labels)
    for file in sorted(files, key=lambda file: file.columns.is_guess):
        paths = {row.path for row in file.rows if os.path.exists(row.path)}
        if paths <= labels.keys() and not config.label_column and _names_folders(file, labels):
            if at_odds := _at_odds(file, labels):
                notes.append(
                    f"went by the folders, though {file.table.file} labels "
                    f"{counted(len(at_odds))} otherwise: {some(at_odds, 3)}"
                )
        elif file.columns.is_guess and paths <= labelled:
            notes.append(f"ignored {file.table.file}; to take labels from it, give --label_column")
        else:
            used.append(file)
            labelled |= paths
    is_asked_for = config.label_column or config.path_column or config.domain_column
    for candidate, failure in failures:
        if not candidate.mentioned <= labelled or (is_asked_for and not used):
            raise failure
        notes.append(f"ignored a file that lists images: {failure}")
    return used, notes


def _locator(candidate: _Candidate) -> Locator:
    return Locator(candidate.file, lambda: (candidate.folder.path, candidate.folder.all_images()))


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
    for (folder, label), _ in Counter((labels[row.path], row.label) for row in rows).most_common():
        if folder not in matched and label not in matched.values():
            matched[folder] = label
    return [row.path for row in rows if matched.get(labels[row.path]) != row.label]


def _joined(
    listed: list[FileDomain], sorted_into_folders: Sequence[FileDomain]
) -> list[FileDomain]:
    """Adds the splits and domains that have class folders and that no label file touches."""
    taken = {path for domain in listed for path in domain.files()}
    by_name = {domain.name: domain for domain in listed}
    for domain in sorted_into_folders:
        by_split: dict[str, list[Example]] = defaultdict(list)
        for example in domain.listed:
            by_split[example.split].append(example)
        for examples in by_split.values():
            if len(_labels(examples)) > 1 and taken.isdisjoint(e.path for e in examples):
                joined = by_name.setdefault(domain.name, FileDomain(domain.name, domain.origin, []))
                joined.listed = sorted(joined.listed + examples)
                if domain.layout not in joined.layout:
                    joined.layout = " and ".join(filter(None, (domain.layout, joined.layout)))
    return [by_name[name] for name in sorted(by_name)]


def _labels(examples: Sequence[Example]) -> set[str]:
    return {example.label for example in examples}
