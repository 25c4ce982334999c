"""Finding image files, and decoding any of them to the same upright RGB pixels."""

import functools
import itertools
import logging
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from fc_tf.core.errors import UserError
from fc_tf.core.quiet import load_tensorflow

logger = logging.getLogger(__name__)

T = TypeVar("T")
Pixels = NDArray[np.uint8]
ImageFile = str | Path | IO[bytes]
ImageInput = ImageFile | Image.Image | Pixels

MAX_PIXELS = 80_000_000
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "AVIF", "PPM")
# HEIC cannot be decoded. It is listed so that such photographs are named, not passed over.
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".tif", ".tiff", ".webp"),
    *(".avif", ".ppm", ".pgm", ".heic", ".heif"),
)
_JUNK = {"__macosx", "thumbs.db", "@eadir", "$recycle.bin", "lost+found"}
_THREADS = min(8, os.cpu_count() or 1)

# Our limit is below Pillow's, so its warning would only repeat our refusal.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UnreadableImage(UserError):
    def __init__(self, file: object, reason: str) -> None:
        super().__init__(f"{file}: {reason}")
        self.reason = reason


def find_images(path: Path) -> list[Path]:
    """A file itself, or the images anywhere under a folder, sorted."""
    if not path.exists():
        raise UserError(f"{path} does not exist")
    return sorted(map(Path, walk_images(path))) if path.is_dir() else [path]


def walk_images(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[str]:
    """Follows links to folders, unless they lead back to one that is `above`."""
    if (real := folder.resolve()) not in above:
        yield from images_in(folder)
        for child in subfolders(folder):
            yield from walk_images(child, above | {real})


def images_in(folder: Path) -> Iterator[str]:
    """The images directly in a folder, known by their extension or else by their first bytes."""
    for entry in _visible(folder):
        if entry.name.lower().endswith(_SUFFIXES):
            if not entry.is_dir():
                yield entry.path
        elif entry.is_file() and _starts_like_image(entry.path):
            yield entry.path


def subfolders(folder: Path) -> list[Path]:
    return sorted(Path(entry.path) for entry in _visible(folder) if entry.is_dir())


def decode(file: ImageInput) -> Pixels:
    """The first frame as uint8 [height, width, 3]: upright, and white where it is transparent."""
    try:
        if isinstance(file, np.ndarray):
            file = Image.fromarray(file[..., 0] if file.shape[2:] == (1,) else file)
        if isinstance(file, Image.Image):
            return np.asarray(_as_rgb(ImageOps.exif_transpose(file)))
        with Image.open(file, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            return np.asarray(_as_rgb(ImageOps.exif_transpose(image)))
    except Image.DecompressionBombError:
        reason = f"over the limit of {MAX_PIXELS // 10**6} million pixels; scale it down"
    except UnidentifiedImageError:
        reason = "not an image in a known format; save it as JPEG or PNG"
    except Exception as error:  # Pillow's decoders raise all sorts on damaged files.
        reason = getattr(error, "strerror", None) or f"cannot be decoded: {error}"
    raise UnreadableImage(file, reason)


def decode_all(
    files: Iterable[ImageInput], then: Callable[[Pixels], T]
) -> Iterator[T | UnreadableImage]:
    """`then(decode(file))` for each file in order, on several threads and a few at a time."""

    def attempt(file: ImageInput) -> T | UnreadableImage:
        try:
            return then(decode(file))
        except UnreadableImage as error:
            return error

    remaining = iter(files)
    with ThreadPoolExecutor(_THREADS) as pool:
        while chunk := list(itertools.islice(remaining, 8 * _THREADS)):
            yield from pool.map(attempt, chunk)


def load_images(paths: Iterable[Path], size: int) -> Iterator[tuple[Path, Pixels]]:
    """Each image as uint8 [size, size, 3]. Broken files are named and skipped."""
    paths = list(paths)
    for path, outcome in zip(paths, decode_all(paths, resizer(size)), strict=True):
        if isinstance(outcome, UnreadableImage):
            logger.warning("skipped %s", outcome)
        else:
            yield path, outcome


@functools.cache
def resizer(size: int) -> Callable[[Pixels], Pixels]:
    """`resize` for one image of any shape, traced once. Only this imports TensorFlow."""
    load_tensorflow()
    import tensorflow as tf

    from fc_tf.data.resize import resize

    traced: Any = tf.function(lambda image: resize(image, size), autograph=False)
    concrete = traced.get_concrete_function(tf.TensorSpec((None, None, 3), tf.uint8))
    return lambda pixels: concrete(tf.constant(pixels)).numpy()


def _visible(folder: Path) -> Iterator[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        yield from (e for e in entries if e.name[0] != "." and e.name.lower() not in _JUNK)


def _starts_like_image(path: str) -> bool:
    try:
        Image.open(path, formats=_FORMATS).close()
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError):
        return False
    return True


def _as_rgb(image: Image.Image) -> Image.Image:
    # Pillow's own conversion clips deep greys at 255, which turns them white.
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    elif image.mode == "F":
        raise ValueError("its pixels are floats, whose range is unknown; save it as 8 or 16 bits")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
