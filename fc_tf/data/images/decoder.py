"""Decoding any image to the same upright 8-bit sRGB pixels."""

import errno
import itertools
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from fc_tf.data.fingerprint import digest
from fc_tf.data.images import formats, released
from fc_tf.data.images.colour import to_srgb
from fc_tf.data.images.intensity import Deep, Window, to_8_bits
from fc_tf.utils.errors import RunFailed, UserError

T = TypeVar("T")
Pixels = NDArray[np.uint8]
ImageInput = str | Path | IO[bytes] | Image.Image | NDArray[Any]

LARGE_JPEG = 4_000_000
"""Pixels above which a JPEG is decoded at a half, a quarter or an eighth of its size."""
_THREADS = min(8, os.cpu_count() or 1)
_OUT_OF_MEMORY = "ran out of memory while decoding images; free some, or scale the largest down"


class UnreadableImage(UserError):
    def __init__(self, file: object, reason: str) -> None:
        super().__init__(f"{file}: {reason}")
        self.reason = reason


class Picture(NamedTuple):
    pixels: Pixels
    """uint8 [height, width, 3]"""
    digest: int
    """Of the image's content, whatever the size or window: what a `Fingerprint` is made of."""


def decode(file: ImageInput) -> Pixels:
    """The first frame as uint8 [height, width, 3]: upright, and white where it is transparent."""
    return read(file).pixels


def read(file: ImageInput, window: Window | None = None, least_side: int | None = None) -> Picture:
    """With `least_side`, a large JPEG may come out smaller, but no side of it below that."""
    with _opened(file) as source:
        image = _load(source)
        if isinstance(image, Deep):
            return Picture(_render(image, window), digest(image.samples))
        if image is source or image.format != "JPEG" or image.width * image.height <= LARGE_JPEG:
            pixels = _upright_srgb(image)
            return Picture(pixels, digest(pixels))
        # Known by its smallest decoding, which is quick and the same for every `least_side`.
        if least_side is None:
            is_huge = image.width * image.height > formats.MAX_PIXELS
            least_side = min(image.size) // (2 if is_huge else 1)
        image.draft(None, (1, 1))
        smallest = pixels = _upright_srgb(image)
        if min(image.size) <= least_side:
            again = _load(source)
            assert isinstance(again, Image.Image)
            again.draft(None, (least_side, least_side))
            pixels = _upright_srgb(again)
        return Picture(pixels, digest(smallest))


def read_as_released(file: ImageInput) -> Picture:
    with _opened(file) as source:
        pixels = released.decode(source)
        return Picture(pixels, digest(pixels))


def read_deep(file: ImageInput) -> Deep | None:
    """None for an 8-bit image, of which only the header is read."""
    with _opened(file) as source:
        image = _load(source)
        return image if isinstance(image, Deep) else None


def read_all(
    files: Iterable[ImageInput], work: Callable[[ImageInput], T]
) -> Iterator[T | UnreadableImage]:
    """`work(file)` for each file in order, on several threads and a few at a time."""

    def attempt(file: ImageInput) -> T | UnreadableImage:
        try:
            return work(file)
        except UnreadableImage as error:
            return error
        except MemoryError:
            raise RunFailed(_OUT_OF_MEMORY) from None

    remaining = iter(files)
    with ThreadPoolExecutor(_THREADS) as pool:
        while chunk := list(itertools.islice(remaining, 8 * _THREADS)):
            try:
                outcomes = pool.map(attempt, chunk)
            except RuntimeError:  # There was no room for a thread's stack.
                raise RunFailed(_OUT_OF_MEMORY) from None
            yield from outcomes


@contextmanager
def _opened(file: ImageInput) -> Iterator[Any]:
    """The image in memory, or a stream of its file. A failure in the block names the cause."""
    try:
        if isinstance(file, str | Path):
            if str(file).lower().endswith(formats.RAW_SUFFIXES):
                raise formats.Refused("a camera's raw file; export it as JPEG or TIFF")
            if not stat.S_ISREG(os.stat(file).st_mode):
                raise formats.Refused("not a file")
            with open(file, "rb") as stream:
                yield stream
        else:
            yield formats.from_array(file) if isinstance(file, np.ndarray) else file
        return
    except formats.Refused as error:
        reason = str(error)
    except Image.DecompressionBombError:
        reason = f"over the limit of {formats.MAX_PIXELS // 10**6} million pixels; scale it down"
    except UnidentifiedImageError:
        reason = "not an image in a known format; save it as JPEG or PNG"
    except Exception as error:  # The decoders raise all sorts on damaged files.
        if _is_out_of_memory(error):
            raise RunFailed(_OUT_OF_MEMORY) from None
        first_line = str(error).partition("\n")[0]
        reason = getattr(error, "strerror", None) or f"cannot be decoded: {first_line}"
    raise UnreadableImage(file, reason)


def _is_out_of_memory(error: Exception) -> bool:
    if isinstance(error, OSError) and error.errno:
        return error.errno == errno.ENOMEM
    return isinstance(error, MemoryError) or "out of memory" in str(error).lower()


def _load(source: IO[bytes] | Image.Image | Deep) -> Image.Image | Deep:
    if isinstance(source, Deep):
        formats.check_size(*source.samples.shape[:2])
        return source
    if isinstance(source, Image.Image):
        formats.check_size(*source.size)
        return formats.from_pillow(source)
    source.seek(0)
    return formats.open_image(source)


def _upright_srgb(image: Image.Image) -> Pixels:
    image.load()  # A TIFF turns itself here.
    pixels = np.asarray(to_srgb(image, image.info.get("icc_profile")))
    return formats.upright(pixels, formats.orientation(image))


def _render(image: Deep, window: Window | None) -> Pixels:
    pixels = to_8_bits(image, window)
    shallow = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    return np.asarray(to_srgb(shallow, image.profile))
