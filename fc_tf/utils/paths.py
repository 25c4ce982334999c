"""Paths as users give them, and as TensorFlow can take them."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fc_tf.utils.errors import UserError

AnyPath = str | os.PathLike[str]

# One slash is enough, since `Path` drops the second.
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:/")
_PLAIN = re.compile(r"[\w /.,+=-]*")


def local_path(given: AnyPath, keyword: str) -> Path:
    """The path that a keyword, such as "out", was given. A URL is refused."""
    text = os.fspath(given)
    if _URL.match(text):
        raise UserError(f"`{keyword}={text}` is a URL; give a local path, or mount the storage")
    return Path(os.path.expanduser(text))


@contextmanager
def for_tensorflow(folder: Path) -> Iterator[str]:
    """A name for `folder`, which need not exist yet, to give to `tf.saved_model.save` or `load`.

    TensorFlow reads `[`, `*` and `?` in a path as a pattern, so such a folder gets a link.
    """
    folder = folder.absolute()
    if _PLAIN.fullmatch(str(folder)):
        yield str(folder)
        return
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="fc_tf-") as links:
        link = Path(links, "model")
        link.symlink_to(folder)
        yield str(link)
