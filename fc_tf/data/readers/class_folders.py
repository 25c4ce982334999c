"""Labels from the names of folders: `<domain>/<class>/<image>`, with splits at any level."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from fc_tf.data.classes import nearly_same
from fc_tf.data.readers import names
from fc_tf.data.readers.domain import Domain, Row
from fc_tf.data.readers.names import SPLITS, are_like_splits, are_parts, is_wrapper, split_in
from fc_tf.data.readers.walk import Folder
from fc_tf.utils.errors import UserError
from fc_tf.utils.text import some

LAYOUT = "<domain>/<class>/<image> or <domain>/{train,val,test}/<class>/<image>"
_LEVELS = ("domain", "split", "class", "group", "name", "*")
_MASK_FILE = re.compile(r"[_-](?:mask|seg|segmentation)(?:_\d+)?\.\w+$", re.I)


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


def find(root: Folder, asked: Collection[str]) -> list[Domain]:
    """`asked` are the names that the user gives as domains', which settles that they are."""
    root = _without_extras(root)
    top = _unwrapped(root)
    if not top.filled:
        cause = "holds images but no domains or classes" if top.images else "holds no images"
        raise UserError(f"{root.path} {cause}; give a folder laid out as {LAYOUT}, or a label file")
    folders = [_unwrapped(child) for child in top.filled]
    if all(2 * len(folder.images) >= folder.count for folder in folders):
        if set(asked) <= {root.name}:
            return [read_one(root.name, root)]
        if not any(folder.filled for folder in folders):
            contents = "splits with no class folders" if _splits(top) else "classes"
            raise UserError(
                f"`data_dir={root.path}` is one level too low: it holds {contents}, not domains; "
                f"give a folder laid out as {LAYOUT}, perhaps {root.path.parent}"
            )
    homes = _homes(root, top, asked)
    shelves = [shelf for own in homes.values() for home in own for shelf in _shelves(home)]
    return [_read(name, own, shelves) for name, own in homes.items()]


def read_one(name: str, folder: Folder) -> Domain:
    """A folder of classes, or of splits of them."""
    home = _Home(_without_extras(folder), levels="")
    return _read(name, [home], _shelves(home))


def holds_classes(root: Folder) -> bool:
    """Whether the folders in it hold most of their images themselves, as classes do."""
    folders = [_unwrapped(child) for child in _unwrapped(root).filled]
    return 2 * sum(2 * len(folder.images) >= folder.count for folder in folders) >= len(folders)


def follow(root: Folder, layout: str) -> list[Domain]:
    """Reads the folders as `layout` says. A last level `name` takes classes from files' names."""
    levels = [level.strip("<> ").lower() for level in layout.strip("/").split("/")]
    named = [level for level in levels if level != "*"]
    above = levels[:-1] if levels[-1] == "name" else levels
    is_known = len(set(named)) == len(named) and set(levels) <= set(_LEVELS)
    if not is_known or "name" in above or ("class" in named) == ("name" in named):
        raise UserError(
            f"`layout={layout}` must name the class level or end in name, and may name domain, "
            "split, group and any number of *, as in domain/*/class"
        )
    rows: dict[str, list[Row]] = defaultdict(list)
    for folder in root.walk():
        parts = folder.path.relative_to(root.path).parts
        found = dict(zip(above, parts, strict=False))
        if len(parts) == len(above) and (split := split_in(found.get("split", "train"))):
            for path in folder.all_images():
                if label := found.get("class") or names.class_in(path):
                    row = Row(path, label, split=split, group=found.get("group", ""))
                    rows[found.get("domain", root.name)].append(row)
    if not rows:
        raise UserError(f"{root.path} holds no images that fit `layout={layout}`")
    told = "".join(f"<{level}>/" if level != "*" else "*/" for level in above)
    told += "<image>" if above is levels else "<class><number>"
    return [
        replace(Domain.of_files(name, f"{root.path}#{name}", own), layout=told)
        for name, own in sorted(rows.items())
    ]


def labels_in_names(root: Folder) -> str:
    """Says so, with the `layout` that reads them, if the images' names go like `dog.12.jpg`."""
    named = {path: label for path in root.all_images() if (label := names.class_in(path))}
    counts = Counter(named.values())
    by_folder = Counter(folder for folder, _ in {(os.path.dirname(p), n) for p, n in named.items()})
    are_mixed = min(by_folder.values(), default=0) > 1
    if not are_mixed or 2 * len(counts) > len(named) or 4 * len(named) < root.count:
        return ""
    example = Path(next(iter(named)))
    parts = example.relative_to(root.path).parts[:-1]
    levels = ["split" if split_in(n) else "*" if is_wrapper(n) else "domain" for n in parts]
    levels = [level if level not in levels[:at] else "*" for at, level in enumerate(levels)]
    return (
        f"the labels seem to be in the files' names ({some(sorted(counts), 3)}), as in {example}; "
        f"to take them from there, give `layout={'/'.join([*levels, 'name'])}`"
    )


def _without_extras(folder: Folder) -> Folder:
    """Without masks, and without a folder of images that are yet to be labelled."""
    has_originals = any(is_wrapper(child.name) for child in folder.filled)
    children = [
        _without_extras(child)
        for child in folder.children
        if not (has_originals and names.is_masks(child.name))
        and not (names.is_unlabelled(child.name) and sum(bool(f.images) for f in child.walk()) < 2)
    ]
    named = [match for path in folder.images if (match := _MASK_FILE.search(path))]
    stems = {os.path.splitext(path)[0] for path in folder.images} if named else ()
    masks = {match.string for match in named if match.string[: match.start()] in stems}
    images = [path for path in folder.images if path not in masks]
    count = len(images) + sum(child.count for child in children)
    return replace(folder, images=images, children=children, count=count)


def _homes(root: Folder, top: Folder, asked: Collection[str]) -> dict[str, list[_Home]]:
    homes: dict[str, list[_Home]] = defaultdict(list)
    splits, folders = _splits(top), [child.name for child in top.filled]
    if len(splits) == len(folders):
        below = [(own, split) for child, split in splits.items() for own in _inner(child).filled]
        inner = [child.name for folder, _ in below for child in _unwrapped(folder).filled]
        if any(_unwrapped(folder).images for folder, _ in below) or are_parts(inner):
            return {root.name: [_Home(root, levels="")]}
        for folder, split in below:
            homes[folder.name].append(_Home(folder, split, "<split>/<domain>/"))
        return dict(sorted(homes.items()))
    if not are_like_splits(folders) or not set(asked).isdisjoint(folders):
        return {child.name: [_Home(child)] for child in top.filled}
    for child in top.filled:
        home = _Home(child, split_in(child.name), "<domain>_<split>/")
        homes[names.domain_in(child.name)].append(home)
    if "" in homes:
        above = _between(root, top)
        raise UserError(
            f"the folders in {top.path} ({some(folders)}) may be splits or domains; "
            f"give `layout={above}split/class` or `layout={above}domain/class`"
        )
    return homes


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


def _read(name: str, homes: Sequence[_Home], all_shelves: Sequence[_Shelf]) -> Domain:
    rows: list[Row] = []
    notes, layouts = [], set()
    try:
        for home in homes:
            _check(home)
            for shelf in _shelves(home):
                if shelf.folder.filled:
                    classes, levels = _class_folders(shelf, all_shelves)
                    _check_classes(shelf, [folder.name for folder in classes if folder.count])
                    rows += (row for folder in classes for row in _rows(folder, shelf))
                    notes += [f"the class {f.path} is empty" for f in classes if _is_empty(f)]
                    layouts.add(f"{shelf.levels}{levels}<image>")
    except UserError as error:
        return Domain.refused(name, error)
    if homes[0].levels == "<domain>/" and name.lower() in SPLITS:
        notes.append(f"{name} is read as a domain, as not all the folders beside it are splits")
    domain = Domain.of_files(name, str(homes[0].folder.path), rows)
    return replace(domain, notes=notes, layout=" and ".join(sorted(layouts)))


def _is_empty(folder: Folder) -> bool:
    """One that holds other files, such as `annotations`, is not meant as a class."""
    return not folder.count and not folder.all_tables()


def _check_classes(shelf: _Shelf, classes: Sequence[str]) -> None:
    """Refuses classes that are named as other levels are. A `train` among others is a vehicle."""
    exact = {name.lower() for name in classes}
    if are_like_splits(classes) or exact == {"train"} or exact & {"val", "test", "testing"}:
        kind = "splits"
    elif len(classes) > 1 and exact & {"images", "imgs", "jpegimages"}:
        kind = "folders of any images"
    elif len(classes) > 1 and all(names.is_group(n) or names.is_batch(n) for n in classes):
        kind = "batches or groups of images"
    else:
        return
    above = re.sub("[<>]", "", shelf.levels).replace("domain_split", "domain")
    regrouped = above.replace("domain", "class") + ("group" if "groups" in kind else "split")
    other = f"if those above them are, give `layout={regrouped}`" if "domain" in above else ""
    raise UserError(
        f"the folders in {shelf.folder.path} ({some(classes)}) are named like {kind}, not classes; "
        f"{other or 'add class folders or a label file'}; if they are, give `layout={above}class`"
    )


def _check(home: _Home) -> None:
    folder = _inner(home.folder)
    splits = {} if home.split else _splits(folder)
    if not folder.filled:
        raise UserError(
            f"{home.folder.path} has images but no class folders; sort them, add a label file or "
            "move it away; if it is a class, give `layout=class`"
        )
    classes = [child for child in folder.filled if child not in splits and child.images]
    if classes and any(_unwrapped(split).filled for split in splits):
        raise UserError(
            f"{folder.path} mixes splits ({some(split.name for split in splits)}) with classes "
            f"({some(child.name for child in classes)}); move the classes into a split"
        )
    if (
        home.levels
        and len(splits) == len(folder.filled) > 1
        and not any(_unwrapped(s).filled for s in splits)
    ):
        raise UserError(
            f"the splits in {folder.path} have no class folders; lay it out as {LAYOUT}, "
            "or add a label file; if it is a class, give `layout=class/split`"
        )


def _class_folders(shelf: _Shelf, all_shelves: Sequence[_Shelf]) -> tuple[list[Folder], str]:
    """With two levels to choose from, the classes are the one whose names recur."""
    outer = shelf.folder
    if _has_splits_below(shelf):
        return outer.children, "<class>/<split>/"
    if any(_unwrapped(child).images for child in outer.filled):
        return outer.children, "<class>/"
    shelves = [other.folder for other in all_shelves if other.folder.filled]
    if len(shelves) > 1 and all(map(_is_corridor, shelves)):
        below = [_Shelf(other.filled[0], "", "") for other in shelves]
        deeper = _Shelf(outer.filled[0], shelf.split, f"{shelf.levels}*/")
        classes, levels = _class_folders(deeper, below)
        return classes, f"*/{levels}"
    outer_names = [[child.name for child in other.filled] for other in shelves]
    groups = [_unwrapped(child) for other in shelves for child in other.filled]
    inner_names = [[child.name for child in group.filled] for group in groups if group.filled]
    inner = {name for own in inner_names for name in own}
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


def _rows(folder: Folder, shelf: _Shelf) -> Iterator[Row]:
    """Those of a class. A folder in it such as `patient7` is a group."""
    splits = _splits(folder) if not shelf.split and _holds_only_splits(folder) else {}
    for part, split in (splits or {folder: shelf.split or "train"}).items():
        yield from (Row(path, folder.name, split=split) for path in part.images)
        for child in part.filled:
            group = child.name if names.is_group(child.name) else ""
            yield from (Row(path, folder.name, "", split, group) for path in child.all_images())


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
