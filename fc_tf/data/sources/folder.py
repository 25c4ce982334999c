"""`<domain>/<class>/<image>` or `<domain>/{train,val,test}/<class>/<image>`, domain by domain."""

from functools import partial
from pathlib import Path

from fc_tf.core.config import DataConfig
from fc_tf.core.errors import UserError
from fc_tf.data.domain import SPLITS, Domains, Example, FileDomain, some
from fc_tf.data.images import images_in, subfolders, walk_images

_LAYOUT = "<domain>/<class>/<image> or <domain>/{train,val,test}/<class>/<image>"


def find(config: DataConfig) -> Domains:
    root = Path(config.data_dir)
    if not config.data_dir:
        raise UserError(f"give --data_dir, a folder laid out as {_LAYOUT}")
    if root.is_file():
        raise UserError(f"{root} is a file; give a folder, or --dataset=manifest for a CSV")
    if not root.is_dir():
        raise UserError(f"{root} does not exist; --data_dir is a folder laid out as {_LAYOUT}")
    folders = _with_images(root)
    if not folders:
        cause = "holds images but no domains" if any(images_in(root)) else "holds no images"
        raise UserError(f"{root} {cause}; --data_dir is a folder laid out as {_LAYOUT}")
    if all(map(_is_split, folders)):
        raise _too_low(root, "splits")
    # A misplaced --data_dir makes every name unknown; its cause is the more useful message.
    if not {*config.target, *config.sources} <= {folder.name for folder in folders}:
        for folder in folders:
            _class_parents(folder)
    return {folder.name: partial(read_domain, folder.name, folder) for folder in folders}


def read_domain(name: str, folder: Path) -> FileDomain:
    parents = _class_parents(folder)
    examples, notes = [], []
    for parent, split in parents.items():
        for class_folder in subfolders(parent):
            paths = list(walk_images(class_folder))
            examples += [Example(path, class_folder.name, split) for path in paths]
            if not paths:
                notes.append(f"the class {class_folder} is empty")
    for parent in dict.fromkeys([folder, *parents]):
        if loose := sorted(images_in(parent)):
            notes.append(f"ignored, because they are in no class folder: {some(loose, 3)}")
    if folder not in parents:
        others = (child for child in _with_images(folder) if child not in parents)
        notes += [f"ignored {child}, which is not train, val or test" for child in others]
    return FileDomain(name, str(folder), examples, notes=notes)


def _class_parents(domain: Path) -> dict[Path, str]:
    """The folders that hold the class folders, each with its split."""
    children = _with_images(domain)
    if not children and any(map(_with_images, subfolders(domain.parent))):
        raise UserError(f"{domain} has images but no class folders; sort them or move it away")
    if not children:
        raise _too_low(domain.parent, "classes")
    splits = {child: SPLITS[child.name.lower()] for child in children if _is_split(child)}
    classes = [child for child in children if child not in splits and any(images_in(child))]
    # "train" is a class like any other where it holds the images itself.
    split_layout = any(map(_holds_classes, splits))
    if split_layout and classes:
        raise UserError(
            f"{domain} mixes splits ({some(path.name for path in splits)}) with classes "
            f"({some(path.name for path in classes)}); move the classes into a split"
        )
    if split_layout:
        return splits
    if not _holds_classes(domain):
        raise UserError(
            f"--data_dir={domain.parent} is too high: {next(walk_images(domain))} lies deeper than "
            f"{_LAYOUT}; give the folder that holds the domains, perhaps {domain}"
        )
    if len(splits) == len(children) > 1:
        raise UserError(f"the splits in {domain} have no class folders; lay it out as {_LAYOUT}")
    return {domain: "train"}


def _too_low(root: Path, contents: str) -> UserError:
    return UserError(
        f"--data_dir={root} is one level too low: it holds {contents}, not domains; "
        f"give a folder laid out as {_LAYOUT}, perhaps {root.parent}"
    )


def _with_images(folder: Path) -> list[Path]:
    return [child for child in subfolders(folder) if any(walk_images(child))]


def _holds_classes(folder: Path) -> bool:
    return any(any(images_in(child)) for child in subfolders(folder))


def _is_split(folder: Path) -> bool:
    return folder.name.lower() in SPLITS
