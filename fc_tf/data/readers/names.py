"""What the names of folders, files and columns say about the images that they hold."""

import functools
import re
from collections.abc import Collection, Iterable
from pathlib import Path

SPLITS = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "crossval", "eval", "evaluation", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "holdout", "heldout"), "test"),
}
"""What people call the splits, in lower case."""
PATH_NAMES = (
    *("path", "filepath", "imagepath", "imgpath", "filename", "imagename", "imgname", "imagefile"),
    *("file", "image", "img", "fname", "imageid", "imgid", "isicid", "idcode", "id", "name"),
)
"""What they call a column of images, as `name_key` spells it, and the likeliest first."""

_WRAPPERS = {"image", "images", "img", "imgs", "jpegimages", "jpg", "jpeg", "png"}
_PARTS = {"batch", "chunk", "shard", "fold", "images", "part", "set", "day", "run"}
_CAMERAS = {"dsc", "dscf", "dscn", "pxl", "pic", "copy", "frame"}
_OF_ANY_TABLE = {"set", "list", "data", "dataset", "labels", "annotations", "meta", "metadata"}
_GROUP = re.compile(
    "(patient|lesion|subject|case|sequence|seq|burst|video|clip|track|session|event|study|series"
    "|exam|encounter|visit|slide|specimen|participant|person|individual|group)"
    "(instance)?(id|uid|uuid|name|number|num|no|nr|code|key|index)?"
)
_BATCH = re.compile(r"(?i:batch|chunk|shard|fold|images)[\W_]?\d+|20\d\d(-\d\d){2}|1\d\d[A-Z_]{5}")
_MASKS = re.compile(r"masks?|segmentation\w*|annotations?|labels?|ground_?truth|gt", re.I)
_UNLABELLED = re.compile(r"(.*[\W_])?(unlabell?ed|pred|predict|prediction|inference)", re.I)
_LABELS = re.compile(r"label(?!.?(map|enc|name))|annot|truth|classification|(\b|_)gt(\b|_)", re.I)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W_]+")


def words_in(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def is_wrapper(name: str) -> bool:
    """Whether a folder's name says only that it holds images."""
    return name.lower() in _WRAPPERS


def is_masks(name: str) -> bool:
    return bool(_MASKS.fullmatch(name))


def is_unlabelled(name: str) -> bool:
    return bool(_UNLABELLED.fullmatch(name))


def is_group(name: str) -> bool:
    """Whether it goes like `patient_id` or `video7`: what several images may show alike."""
    return bool(_GROUP.fullmatch("".join(filter(str.isalpha, name.lower()))))


def is_batch(name: str) -> bool:
    """Whether it goes like `batch2`, a date or a camera's `100CANON`."""
    return bool(_BATCH.fullmatch(name))


def names_labels(name: str) -> bool:
    return bool(_LABELS.search(name))


def names_splits(name: str) -> bool:
    return not {"split", "splits", "partition", "folds"}.isdisjoint(words_in(name))


def are_parts(names: Iterable[str]) -> bool:
    """Whether they go like `batch1`, `batch2`: parts of a whole, and no classes or domains."""
    stems = {tuple(re.findall(r"[^\W\d_]+", name.lower())) for name in names}
    return len(stems) == 1 and any(word in _PARTS or is_group(word) for word in stems.pop()[-1:])


def are_like_splits(names: Collection[str]) -> bool:
    """Whether most name a split, and not the same one, as `toy_train` and `night_train` do."""
    splits = list(filter(None, map(split_in, names)))
    return len(set(splits)) > 1 and 2 * len(splits) > len(names)


@functools.lru_cache(1024)
def split_in(name: str) -> str:
    """The one split that a name such as `seg_train`, `testset` or `val2017` mentions, if any."""
    words = (re.sub("(set|data|list|images)$", "", word) for word in words_in(name))
    named = {SPLITS[word] for word in words if word in SPLITS}
    return named.pop() if len(named) == 1 else ""


def domain_in(name: str) -> str:
    """What a name says beside its split: `photo` for `photo_train`, and nothing for `train_set`."""
    words = [word for word in re.split(r"[\W_]+", name) if word and not split_in(word)]
    return "" if {word.lower() for word in words} <= _OF_ANY_TABLE | _WRAPPERS else "_".join(words)


def class_in(image: str) -> str:
    """An image's name without its number: `dog` for `dog.12.jpg`, and nothing for `IMG_12.jpg`."""
    name = re.sub(r"^[\W\d_]+|[\W\d_]+$", "", Path(image).stem)
    return "" if is_wrapper(name) or name.lower() in _CAMERAS or name.lower() in SPLITS else name
