"""`data_dir` as a folder, labelled by its class folders, by label files in it, or by both."""

import contextlib
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from fc_tf.data.classes import name_key
from fc_tf.data.config import DataConfig
from fc_tf.data.readers import class_folders, manifest
from fc_tf.data.readers.candidates import Candidate, find_candidates, unread_tables
from fc_tf.data.readers.columns import Ambiguous
from fc_tf.data.readers.domain import Example, FileDomain, FileDomains, ready
from fc_tf.data.readers.label_files import LabelFile, domain_folder, read_label_file, to_domains
from fc_tf.data.readers.names import are_parts, split_in
from fc_tf.data.readers.tables import NoLabels
from fc_tf.data.readers.walk import Folder, scan
from fc_tf.utils.errors import UserError
from fc_tf.utils.text import counted, some

_AGREEMENT = 0.9


def find(config: DataConfig) -> FileDomains:
    if not config.data_dir:
        raise UserError(f"give `data_dir`, a folder laid out as {class_folders.LAYOUT}")
    if os.path.isfile(config.data_dir):
        return manifest.find(config)
    if not os.path.isdir(config.data_dir):
        raise UserError(
            f"{config.data_dir} does not exist; `data_dir` is a folder laid out as "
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
    candidates = list(find_candidates(root))
    unread = unread_tables(root, candidates)
    if not candidates and not unread:
        return by_folders(root)
    sound = _sound_domains(root, by_folders)
    labels = {e.path: e.label for d in sound if len(_labels(d.listed)) > 1 for e in d.listed}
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
    return by_folders(root) | ready(sound)


def _names_columns(config: DataConfig) -> bool:
    return bool(
        config.label_column or config.path_column or config.domain_column not in ("", "none")
    )


def _sound_domains(root: Folder, by_folders: Callable[[Folder], FileDomains]) -> list[FileDomain]:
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
