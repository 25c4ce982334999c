"""What the names of folders and files say about the images in them."""

import functools
import re
from collections.abc import Iterable

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "crossval"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
"""What people call the splits, in lower case."""
PATH_NAMES = (
    *("path", "filepath", "imagepath", "imgpath", "filename", "imagename", "imgname", "imagefile"),
    *("file", "image", "img", "fname", "imageid", "imgid", "isicid", "idcode", "id", "name"),
)
"""What they call a column of images, as `name_key` spells it, and the likeliest first."""

_WRAPPERS = {"image", "images", "img", "imgs", "jpegimages", "jpg", "jpeg", "png"}
_PARTS = {
    *("batch", "part", "chunk", "session", "set", "shard", "seq", "video", "clip", "day", "run"),
    *("fold", "patient", "images"),
}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W_]+")


def is_wrapper(name: str) -> bool:
    """Whether a folder's name says only that it holds images."""
    return name.lower() in _WRAPPERS


def are_parts(names: Iterable[str]) -> bool:
    """Whether they go like `batch1`, `batch2`: parts of a whole, and no classes or domains."""
    stems = {tuple(re.findall(r"[^\W\d_]+", name.lower())) for name in names}
    return len(stems) == 1 and not _PARTS.isdisjoint(stems.pop()[-1:])


@functools.lru_cache(1024)
def split_in(name: str) -> str:
    """The one split that a name such as `seg_train` or `val2017` mentions, if any."""
    named = {SPLITS[word] for word in map(str.lower, _WORD.findall(name)) if word in SPLITS}
    return named.pop() if len(named) == 1 else ""


def without_split(name: str) -> str:
    return "_".join(word for word in re.split(r"[\W_]+", name) if not split_in(word))
