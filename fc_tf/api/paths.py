"""`--images` and `--out`, checked before any long work. Imports no TensorFlow."""

import logging
import os
import unicodedata
from pathlib import Path

from fc_tf.core.errors import UserError
from fc_tf.data.walk import find_images, scan, subfolders
from fc_tf.inference.description import is_export

logger = logging.getLogger(__name__)

_EXPORT_ENTRIES = {"saved_model.pb", "fingerprint.pb", "variables", "assets", "assets.extra"}


def input_images(images: str) -> list[Path]:
    if not images:
        raise UserError("--images is missing; name a file or folder of images")
    paths = find_images(Path(os.path.expanduser(images)))
    if not paths:
        raise UserError(f"--images={images} holds no images")
    return paths


def labelled_images(images: str) -> dict[Path, str]:
    """The class of each image under `<class>/<image>` folders."""
    paths = input_images(images)
    root = Path(os.path.expanduser(images))
    layout = "fit needs --images=FOLDER, holding <class>/<image> for two classes or more"
    inside = [path for path in paths if path != root and path.parent != root]
    if not inside:
        raise UserError(f"{root} has no class folders; {layout}")
    if not any(folder.images for folder in scan(root).children):
        raise UserError(f"{root} is too high: try {inside[0].parent.parent}; {layout}")
    folders = {path: path.relative_to(root).parts[0] for path in inside}
    filled = set(folders.values())
    if len(filled) == 1:
        raise UserError(f"{root} has only the class {filled.pop()!r}; {layout}")
    for path in paths:
        if path not in folders:
            logger.warning("skipped %s: it is in no class folder", path)
    for folder in subfolders(root):
        if folder.name not in filled:
            logger.warning("skipped the class %s: it holds no images", folder)
    return {path: unicodedata.normalize("NFC", name) for path, name in folders.items()}


def output_file(out: str, overwrite: bool) -> Path:
    path = _writable(out)
    if path.exists() and not path.is_file():
        raise UserError(f"--out={out} is a folder or a device; name a file")
    if path.exists() and not overwrite:
        raise UserError(f"{out} exists; give another --out, or add --overwrite")
    return path


def output_export(out: str, overwrite: bool) -> Path:
    """Replacing a folder deletes all that is in it, so it must hold one of our exports alone."""
    path = _writable(out)
    entries = {entry.name for entry in path.glob("*")} - {".DS_Store"}
    if not path.exists() or (path.is_dir() and not entries):
        return path
    if not is_export(path) or entries - _EXPORT_ENTRIES:
        raise UserError(f"{out} exists and is not just a model from fc_tf; give another --out")
    if not overwrite:
        raise UserError(f"{out} exists; give another --out, or add --overwrite")
    return path


def _writable(out: str) -> Path:
    path = Path(os.path.realpath(os.path.expanduser(out)))
    folder = next((parent for parent in path.parents if parent.exists()), path)
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise UserError(f"cannot write --out={out}: {folder} is not a writable folder")
    return path
