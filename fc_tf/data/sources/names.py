"""What the names of folders and files say about the images in them."""

import functools
import re

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "crossval"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
"""What people call the splits, in lower case."""

_WRAPPERS = {"image", "images", "img", "imgs", "jpegimages", "jpg", "jpeg", "png"}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W_]+")


def is_wrapper(name: str) -> bool:
    """Whether a folder's name says only that it holds images."""
    return name.lower() in _WRAPPERS


@functools.lru_cache(1024)
def split_in(name: str) -> str:
    """The one split that a name such as `seg_train` or `val2017` mentions, if any."""
    named = {SPLITS[word] for word in map(str.lower, _WORD.findall(name)) if word in SPLITS}
    return named.pop() if len(named) == 1 else ""


def without_split(name: str) -> str:
    return "_".join(word for word in re.split(r"[\W_]+", name) if not split_in(word))
