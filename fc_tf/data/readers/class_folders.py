"""Labels from the names of folders: `<domain>/<class>/<image>`, with splits at any level."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from fc_tf.data.classes import nearly_same
from fc_tf.data.readers.domain import Domain, Domains, Row, ready
from fc_tf.data.readers.names import SPLITS, are_parts, is_wrapper, split_in
from fc_tf.data.readers.walk import Folder
from fc_tf.utils.errors import UserError
from fc_tf.utils.text import some

LAYOUT = "<domain>/<class>/<image> or <domain>/{train,val,test}/<class>/<image>"
_LEVELS = ("domain", "split", "class", "*")


class _Shelf(NamedTuple):
    """A folder that holds class folders, directly or a level further down."""

    folder: Folder
    split: str
    levels: str
    """Those that lead to it, for the user."""


class _Home(NamedTuple):
    """Where a domain's images are: one folder, or one in each split."""

    folder: Folder
    split: str = ""
    levels: str = "<domain>/"


def find(root: Folder, needs_domains: bool) -> Domains:
    """A domain that is ill-formed is refused only when it is read."""
    top = _unwrapped(root)
    if not top.filled:
        cause = "holds images but no domains" if top.images else "holds no images"
        raise UserError(f"{root.path} {cause}; `data_dir` is a folder laid out as {LAYOUT}")
    if not any(_unwrapped(child).filled for child in top.filled):
        if not needs_domains:
            return ready([read_one(root.name, root)])
        contents = "splits with no class folders" if _splits(top) else "classes"
        raise UserError(
            f"`data_dir={root.path}` is one level too low: it holds {contents}, not domains; "
            f"give a folder laid out as {LAYOUT}, perhaps {root.path.parent}"
        )
    homes = _homes(root, top)

    @functools.cache
    def shelves() -> list[_Shelf]:
        return [shelf for own in homes.values() for home in own for shelf in _shelves(home)]

    return {name: functools.partial(_read, name, own, shelves) for name, own in homes.items()}


def read_one(name: str, folder: Folder) -> Domain:
    """A folder of classes, or of splits of them."""
    home = _Home(folder, levels="")
    return _read(name, [home], lambda: _shelves(home))


def holds_classes(root: Folder) -> bool:
    """Whether the folders in it hold most of their images themselves, as classes do."""
    folders = [_unwrapped(child) for child in _unwrapped(root).filled]
    return 2 * sum(2 * len(folder.images) >= folder.count for folder in folders) >= len(folders)


def follow(root: Folder, layout: str) -> Domains:
    """Reads the folders as `layout` says."""
    levels = [level.strip("<> ").lower() for level in layout.strip("/").split("/")]
    named = [level for level in levels if level != "*"]
    if "class" not in named or len(set(named)) < len(named) or not set(levels) <= set(_LEVELS):
        raise UserError(
            f"`layout={layout}` must name the class level, and may name domain, split and any "
            "number of *, as in domain/*/class"
        )
    rows: dict[str, list[Row]] = defaultdict(list)
    for folder in root.walk():
        parts = folder.path.relative_to(root.path).parts
        if len(parts) == len(levels) and folder.count:
            found = dict(zip(levels, parts, strict=True))
            if not (split := split_in(found.get("split", "train"))):
                raise UserError(f"`layout={layout}`: {folder.path} is not in train, val or test")
            own = rows[found.get("domain", root.name)]
            own += [Row(path, found["class"], split=split) for path in folder.all_images()]
    if not rows:
        raise UserError(f"{root.path} holds no images as deep as `layout={layout}`")
    told = "".join(f"<{level}>/" if level != "*" else "*/" for level in levels) + "<image>"
    domains = [
        replace(Domain.of_files(name, f"{root.path}#{name}", own), layout=told)
        for name, own in sorted(rows.items())
    ]
    return settled(domains, root, "they lie above `layout`'s levels")


def settled(domains: Sequence[Domain], root: Folder, why_unlabelled: str) -> Domains:
    """Domains that are listed already. The first answers for whatever none of them has taken."""
    taken = {path for domain in domains for path in domain.files()}
    by_name = {domain.name: domain for domain in domains}
    for domain in domains:
        taken.update(domain.unlabelled)
    left: dict[str, list[str]] = defaultdict(list)
    for path in root.all_images():
        if path not in taken:
            parts = Path(path).relative_to(root.path).parts
            left[next((part for part in parts if part in by_name), domains[0].name)].append(path)
    for name, paths in left.items():
        by_name[name].leave_out(paths, why_unlabelled)
    known = {note for domain in domains for note in domain.notes}
    domains[0].notes += [note for note in root.all_skipped() if note not in known]
    return ready(domains)


def _homes(root: Folder, top: Folder) -> dict[str, list[_Home]]:
    splits = _splits(top)
    if len(splits) < len(top.filled):
        return {child.name: [_Home(child)] for child in top.filled}
    below = [(child, split) for folder, split in splits.items() for child in _inner(folder).filled]
    names = [child.name for folder, _ in below for child in _unwrapped(folder).filled]
    if any(_unwrapped(folder).images for folder, _ in below) or are_parts(names):
        return {root.name: [_Home(root, levels="")]}
    homes: dict[str, list[_Home]] = defaultdict(list)
    for folder, split in below:
        homes[folder.name].append(_Home(folder, split, "<split>/<domain>/"))
    return dict(sorted(homes.items()))


def _shelves(home: _Home) -> list[_Shelf]:
    folder = _inner(home.folder)
    levels = home.levels + _between(home.folder, folder)
    splits = {} if home.split else _splits(folder)
    # "train" is a class like any other where it holds the images itself.
    if not any(_unwrapped(split).filled for split in splits):
        return [_Shelf(folder, home.split, levels)]
    return [
        _Shelf(inner := _inner(child), split, f"{levels}<split>/{_between(child, inner)}")
        for child, split in splits.items()
    ]


def _read(name: str, homes: Sequence[_Home], all_shelves: Callable[[], list[_Shelf]]) -> Domain:
    rows: list[Row] = []
    notes = [note for home in homes for note in home.folder.all_skipped()]
    layouts = set()
    for home in homes:
        _check(home)
        for shelf in _shelves(home):
            if shelf.folder.filled:
                classes, levels = _class_folders(shelf, all_shelves)
                for folder in classes:
                    rows += _rows(folder, shelf)
                notes += [
                    f"the class {folder.path} is empty" for folder in classes if not folder.count
                ]
                layouts.add(f"{shelf.levels}{levels}<image>")
    if homes[0].levels == "<domain>/" and name.lower() in SPLITS:
        notes.append(f"{name} is read as a domain, as not all the folders beside it are splits")
    origin = str(homes[0].folder.path)
    domain = Domain.of_files(name, origin, rows)
    domain.notes, domain.layout = notes, " and ".join(sorted(layouts))
    taken = set(domain.files())
    loose = [path for home in homes for path in home.folder.all_images() if path not in taken]
    domain.leave_out(loose, "they are in no class folder of a domain or split")
    return domain


def _check(home: _Home) -> None:
    folder = _inner(home.folder)
    splits = {} if home.split else _splits(folder)
    if not folder.filled:
        raise UserError(
            f"{home.folder.path} has images but no class folders; sort them, add a label file, "
            "or move it away"
        )
    classes = [child for child in folder.filled if child not in splits and child.images]
    if classes and any(_unwrapped(split).filled for split in splits):
        raise UserError(
            f"{folder.path} mixes splits ({some(split.name for split in splits)}) with classes "
            f"({some(child.name for child in classes)}); move the classes into a split"
        )
    if len(splits) == len(folder.filled) > 1 and not any(_unwrapped(s).filled for s in splits):
        raise UserError(
            f"the splits in {folder.path} have no class folders; lay it out as {LAYOUT}, "
            "or add a label file"
        )


def _class_folders(
    shelf: _Shelf, all_shelves: Callable[[], list[_Shelf]]
) -> tuple[list[Folder], str]:
    """With two levels to choose from, the classes are the one whose names recur."""
    outer = shelf.folder
    if _has_splits_below(shelf):
        return outer.children, "<class>/<split>/"
    if any(_unwrapped(child).images for child in outer.filled):
        return outer.children, "<class>/"
    shelves = [other.folder for other in all_shelves() if other.folder.filled]
    if len(shelves) > 1 and all(map(_is_corridor, shelves)):
        below = [_Shelf(other.filled[0], "", "") for other in shelves]
        deeper = _Shelf(outer.filled[0], shelf.split, f"{shelf.levels}*/")
        classes, levels = _class_folders(deeper, lambda: below)
        return classes, f"*/{levels}"
    outer_names = [[child.name for child in other.filled] for other in shelves]
    groups = [_unwrapped(child) for other in shelves for child in other.filled]
    inner_names = [[child.name for child in group.filled] for group in groups if group.filled]
    inner = {name for names in inner_names for name in names}
    outer_recur = len(shelves) > 1 and nearly_same(outer_names)
    inner_recur = len(inner) > 1 and nearly_same(inner_names)
    if are_parts(inner) or len(inner) == 1 or (outer_recur and not inner_recur):
        if not any(_splits(group) for group in groups):
            return outer.children, "<class>/*/"
    elif len(shelves) > 1 and inner_recur and not outer_recur:
        classes = [child for group in outer.filled for child in _unwrapped(group).children]
        return classes, "*/<class>/"
    above = re.sub("[<>]", "", shelf.levels)
    raise UserError(
        f"{outer.path.parent if shelf.levels else outer.path} is too high, or has extra levels: "
        f"{outer.filled[0].all_images()[0]} lies deeper than {shelf.levels}<class>/<image>; give a "
        f"lower folder, perhaps {outer.path if shelf.levels else outer.filled[0].path}, or name "
        f"the levels, as in `layout={above}class/*` or `layout={above}*/class`"
    )


def _is_corridor(folder: Folder) -> bool:
    """Whether it leads to one folder alone, which cannot then be a class among others."""
    return len(folder.filled) == 1 and not folder.filled[0].images


def _rows(folder: Folder, shelf: _Shelf) -> list[Row]:
    splits = _splits(folder) if not shelf.split and _holds_only_splits(folder) else {}
    parts = splits or {folder: shelf.split or "train"}
    return [
        Row(path, folder.name, split=split)
        for part, split in parts.items()
        for path in part.all_images()
    ]


def _has_splits_below(shelf: _Shelf) -> bool:
    return not shelf.split and all(map(_holds_only_splits, shelf.folder.filled))


def _holds_only_splits(folder: Folder) -> bool:
    splits = _splits(folder)
    is_flat = all(_unwrapped(split).images for split in splits)
    return is_flat and not folder.images and len(splits) == len(folder.filled)


def _splits(folder: Folder) -> dict[Folder, str]:
    """Names such as `seg_train` count where all the folders have such names, and they differ."""
    loosely = {child: split_in(child.name) for child in folder.filled}
    differ = all(loosely.values()) and len(set(loosely.values())) == len(loosely) > 1
    if differ and any(_unwrapped(child).filled for child in loosely):
        return loosely
    return {child: SPLITS[child.name.lower()] for child in loosely if child.name.lower() in SPLITS}


def _unwrapped(folder: Folder) -> Folder:
    """Past any folder such as `images` that is all it holds."""
    while not folder.images and len(folder.filled) == 1 and is_wrapper(folder.filled[0].name):
        folder = folder.filled[0]
    return folder


def _inner(folder: Folder) -> Folder:
    """Past a lone folder that is called `images`, repeats the name above, or holds the splits."""
    while len(folder.filled) == 1:
        (child,) = folder.filled
        is_repeat = child.name == folder.name and bool(child.filled)
        holds_splits = any(_unwrapped(split).filled for split in _splits(child))
        if not (is_wrapper(child.name) or is_repeat or holds_splits):
            break
        folder = child
    return folder


def _between(outer: Folder, inner: Folder) -> str:
    return "*/" * (len(inner.path.parts) - len(outer.path.parts))
