"""Where a folder has class folders, label files or both: which to go by, and what that leaves.

A reading that leaves files unexplained is a guess. It is refused where the classes themselves are
in doubt, and otherwise comes with a warning that names the files.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from os.path import isfile
from pathlib import Path

from fc_tf.data.classes import name_key
from fc_tf.data.config import DataConfig
from fc_tf.data.readers.class_folders import labels_in_names
from fc_tf.data.readers.columns import Ambiguous, NoLabels
from fc_tf.data.readers.domain import Domain
from fc_tf.data.readers.label_files import LabelFile, add_splits, domain_folder, to_domains
from fc_tf.data.readers.locator import Candidate, is_submission
from fc_tf.data.readers.names import are_parts, domain_in, names_labels, names_splits, split_in
from fc_tf.data.readers.walk import Folder, is_archive, why_unreadable
from fc_tf.utils.errors import UserError
from fc_tf.utils.text import counted, some

_AGREEMENT = 0.9
"""The share of a file's labels that must match the folders' for the two to say the same."""


def reconcile(
    by_folders: list[Domain], files: Mapping[LabelFile, Candidate], root: Folder, config: DataConfig
) -> list[Domain]:
    """A label file counts unless the class folders say the same, or its columns are in doubt."""
    sound = [domain for domain in by_folders if len({row.label for row in domain.rows}) > 1]
    labels = {str(row.image): row.label for domain in sound for row in domain.rows}
    # One level of folders may as well be domains, whose labels are elsewhere.
    is_plain = [domain.layout.lstrip("*/") for domain in sound] == ["<class>/<image>"]
    plain = sound[0].layout.replace("<class>/<image>", "class") if is_plain else ""
    or_folders = plain and f"if the folders are the classes, give `layout={plain}`"
    readable = [file for file in files if "" not in file.refusals]
    used, notes = _choose(readable, labels, or_folders, root, config)
    if used:
        domains = _joined(to_domains(used, root.path, config), [] if is_plain else sound)
    else:
        domains = by_folders
    labelled = {path for domain in domains if used or domain in sound for path in domain.files()}
    for file in (file for file in files if file not in readable):
        error, mentioned = file.refusals[""], files[file].mentioned
        is_of_tests = isinstance(error, Ambiguous) and split_in(file.table.file.stem) == "test"
        if isinstance(error, NoLabels) and not _names_columns(config):
            continue  # It may give splits or groups.
        if is_plain and not used and _may_hold_the_labels(file, config):
            raise UserError(f"{error}; {or_folders}")
        is_spare = mentioned <= labelled or (
            labelled and (is_of_tests or isinstance(error, NoLabels))
        )
        if not is_spare or (_names_columns(config) and not used):
            domains = _refusing(domains, mentioned, error, root)
        # Not worth a warning for every class: Tiny ImageNet has a file of boxes in each.
        elif any(labels.get(path) != files[file].folder.name for path in mentioned):
            notes.append(f"ignored a file that lists images: {error}")
    if not used:
        notes += _unexplained(root, files, by_folders, or_folders, config)
    for domain in domains:
        add_splits(domain, [file for file in files if file not in used])
        domain.notes += notes
    return domains


def _choose(
    files: Sequence[LabelFile],
    labels: Mapping[str, str],
    or_folders: str,
    root: Folder,
    config: DataConfig,
) -> tuple[list[LabelFile], list[str]]:
    """The label files to go by, and warnings of what is passed over. `labels` are the folders'."""
    used: list[LabelFile] = []
    is_plain = bool(or_folders)
    agreeing, notes, labelled = [], [], set(labels)
    for file in sorted(files, key=lambda file: file.columns.is_guess):
        name, paths = file.table.file, {row.path for row in file.labelled if isfile(row.path)}
        column = f"`label_column={file.table.columns[file.columns.labels[0]]}`"
        is_in_folders = bool(paths) and paths <= labels.keys() and not config.label_column
        outranks = is_plain and paths.isdisjoint(r.path for other in used for r in other.labelled)
        if is_in_folders and (at_odds := _at_odds(file, labels)) is not None:
            agreeing.append(file)
            if at_odds:
                count = counted(len(at_odds))
                notes.append(
                    f"went by the folders, though {name} labels {count} otherwise: "
                    f"{some(at_odds, 3)}"
                )
        elif (
            file.columns.is_guess
            and paths <= labelled
            and not (outranks and names_labels(name.stem))
        ):
            if outranks and _may_hold_the_labels(file, config):
                raise UserError(
                    f"{name} and the folders label the images differently; to go by the file, "
                    f"give {column}; {or_folders}"
                )
            notes.append(f"ignored {name}; to take labels from it, give {column}")
        else:
            is_news = not is_plain or config.domain_column == "none"
            if is_in_folders and is_news and not are_parts({labels[path] for path in paths}):
                notes.append(f"took the labels from {name}; `layout` takes them from the folders")
            used.append(file)
            labelled |= paths
    if is_plain and agreeing and not used and len(to_domains(agreeing, root.path, config)) > 1:
        return agreeing, []  # They have what the folders lack.
    return used, notes


def _may_hold_the_labels(file: LabelFile, config: DataConfig) -> bool:
    """Of one source, the folders are taken for its classes unless the file's name claims them."""
    return config.domain_column != "none" or names_labels(file.table.file.stem)


def _names_columns(config: DataConfig) -> bool:
    return bool(
        config.label_column or config.path_column or config.domain_column not in ("", "none")
    )


def _at_odds(file: LabelFile, labels: Mapping[str, str]) -> list[str] | None:
    """The images that it labels otherwise; None if its classes are not the folders' at all.

    They may be so by name or by number, and the file may be stale, or predicted.
    """
    rows = [row for row in file.labelled if row.path in labels]
    matched: dict[str, str] = {}
    taken = set()
    for (folder, label), _ in Counter((labels[row.path], row.label) for row in rows).most_common():
        if folder not in matched and label not in taken:
            matched[folder] = label
            taken.add(label)
    odd = [row.path for row in rows if matched.get(labels[row.path]) != row.label]
    own = {name_key(label) for label in {row.label for row in rows}}
    is_alike = len(odd) <= (1 - _AGREEMENT) * len(rows) and len(own) <= len(matched)
    return odd if is_alike or own <= set(map(name_key, set(labels.values()))) else None


def _joined(listed: list[Domain], by_folders: Sequence[Domain]) -> list[Domain]:
    """Adds the splits and domains that have class folders and that no label file touches."""
    taken = {path for domain in listed for path in domain.files()}
    by_name = {domain.name: domain for domain in listed}
    for domain in by_folders:
        by_split = defaultdict(list)
        for row in domain.rows:
            by_split[row.split].append(row)
        for rows in by_split.values():
            if len({row.label for row in rows}) > 1 and taken.isdisjoint(r.image for r in rows):
                joined = by_name.setdefault(domain.name, replace(domain, rows=[]))
                joined.rows = sorted(joined.rows + rows)
                if domain.layout not in joined.layout:
                    joined.layout = f"{domain.layout} and {joined.layout}"
    return [by_name[name] for name in sorted(by_name)]


def _refusing(
    domains: list[Domain], images: set[str], error: UserError, root: Folder
) -> list[Domain]:
    """A bad file about one domain's folder refuses that domain alone."""
    name, *others = {domain_folder(path, root.path) for path in images}
    rest = [domain for domain in domains if domain.name != name]
    if others or not name or root.name in {domain.name for domain in rest}:
        raise error
    return sorted([*rest, Domain.refused(name, error)], key=lambda domain: domain.name)


def _unexplained(
    root: Folder,
    files: Mapping[LabelFile, Candidate],
    domains: Sequence[Domain],
    or_folders: str,
    config: DataConfig,
) -> Iterator[str]:
    """Warns of whatever else may hold labels or splits, or refuses if the classes are in doubt."""
    known = {path for c in files.values() for path in (c.file, *c.sidecars.values())}
    unread = [file for file in root.all_tables() if file not in known and not is_submission(file)]
    unread.sort(key=lambda file: not names_labels(file.stem))
    classes = {row.label for domain in domains for row in domain.rows}
    suspects = [file for file in unread if _is_suspect(file, root.count, classes)]
    in_names = labels_in_names(root) if len(classes) < 2 or or_folders else ""
    if len(classes) < 2 and (refusal := next((d.refusal for d in domains if d.refusal), None)):
        causes = [str(file.refusals[""]) for file in files if "" in file.refusals][:1]
        if cause := "; or ".join(
            filter(None, [*causes, in_names, *map(_why_unread, suspects[:1])])
        ):
            raise UserError(f"{root.path} has no class folders to go by: {cause}")
        if others := [file for file in unread if file.suffix.lower() != ".txt"]:
            raise UserError(f"{refusal}; {_why_unread(others[0])}")
    if or_folders and suspects and names_labels(suspects[0].stem) and not files:
        raise UserError(f"{_why_unread(suspects[0])}; {or_folders}")
    if or_folders and in_names and config.domain_column != "none":
        raise UserError(f"{in_names}; {or_folders}")
    if in_names:
        yield f"took the folders for the classes, but {in_names}"
    if suspects:
        yield (
            f"went by the folders, and did not use {some(map(str, suspects), 3)}; if labels or "
            "splits are there, write them as a CSV file of path,label,split"
        )


def _is_suspect(file: Path, images: int, classes: Collection[str]) -> bool:
    """Whether it is named for splits, or for labels and is more than a list of the classes."""
    is_list = file.suffix.lower() in (".txt", ".csv") and split_in(file.stem)
    if names_splits(file.stem) or (is_list and not domain_in(file.stem)):
        return True
    if why_unreadable(file):
        return names_labels(file.stem) or not is_archive(file)
    if names_labels(file.stem):
        with suppress(OSError), file.open(errors="replace") as stream:
            lines = list(islice(stream, images))
            text = name_key("".join(lines))
            return len(lines) == images and not any(name_key(name) in text for name in classes)
    return False


def _why_unread(file: Path) -> str:
    return why_unreadable(file) or (
        f"{file} names too few of the images; if it holds the labels, correct its paths, or save "
        "them as a CSV file of path,label"
    )
