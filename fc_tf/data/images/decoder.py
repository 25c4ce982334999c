"""The one decoder: any image to upright 8-bit sRGB pixels, and what was lost on the way."""

import errno
import functools
import io
import itertools
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms, UnidentifiedImageError

from fc_tf.data.fingerprint import digest
from fc_tf.data.images import formats
from fc_tf.data.images.formats import Frame, Raster, Refused
from fc_tf.data.images.intensity import Samples, Window, on_its_own, stretch
from fc_tf.utils.errors import RunFailed, UserError
from fc_tf.utils.isolation import thread_pool
from fc_tf.utils.text import counted, printable

T = TypeVar("T")
Pixels = NDArray[np.uint8]
ImageInput = str | Path | bytes | IO[bytes] | Image.Image | NDArray[Any]

LARGE_JPEG = 4_000_000
"""Pixels above which a JPEG is decoded at a half, a quarter or an eighth of its size."""
_SRGB_TOLERANCE = 2
"""In levels. The many editions of the sRGB profile differ by rounding alone."""
_THREADS = min(8, os.cpu_count() or 1)
_OUT_OF_MEMORY = "ran out of memory while decoding images; free some, or scale the largest down"


class UnreadableImage(UserError):
    def __init__(self, image: ImageInput, reason: str) -> None:
        super().__init__(f"{name_of(image)}: {reason}")
        self.reason = reason


class Picture(NamedTuple):
    pixels: Pixels
    """uint8 [height, width, 3]"""
    digest: int
    """Of the image's content, whatever the size or window: what a `Fingerprint` is made of."""
    doubts: tuple[str, ...] = ()
    """What was dropped or guessed, and what to do, in words that follow "3 images"."""


@dataclass(frozen=True, kw_only=True)
class Decoding:
    """The choices that decide an image's pixels."""

    window: Window | None = None
    bands: tuple[int, ...] = ()
    """One to read as grey, or three as colours, numbered from 1. By default, the first."""
    frame: int | None = None
    """The page or frame to read, numbered from 1. By default, the first."""
    obey_tags: bool = True
    """Whether no-data values and DICOM's padding and VOI count, and data is told from opacity."""
    keep_contrast: bool = True
    """If not, Pillow alone reads the file, and a deep image keeps its high byte."""
    apply_profiles: bool = True
    reduce_jpegs: bool = True

    def __post_init__(self) -> None:
        if len(self.bands) not in (0, 1, 3) or any(band < 1 for band in self.bands):
            raise UserError("`bands` takes one band or three, counted from 1, as in `bands=4,3,2`")
        if self.frame is not None and self.frame < 1:
            raise UserError("`frame` is counted from 1")

    def decode(self, image: ImageInput, least_side: int | None = None) -> Picture:
        """With `least_side`, a large JPEG may come out smaller, but no side of it below that."""
        with _opened(image) as source:
            opened, is_last = self._open(source)
            if isinstance(opened, Raster):
                picture = self._render(opened)
            elif opened is not source and _is_large_jpeg(opened) and self.reduce_jpegs:
                picture = self._reduced(source, opened, least_side)
            else:
                picture = self._from_pillow(opened)
        if is_last or self.frame:
            return picture
        doubt = "with several pages or frames, of which only the first is read; to use another, "
        return picture._replace(doubts=(*picture.doubts, doubt + "fit or train with `frame=2`"))

    def deep_samples(self, image: ImageInput) -> tuple[Samples, int | None] | None:
        """With their bits. None for an 8-bit image, of which mostly only the header is read."""
        with _opened(image) as source:
            opened = self._open(source).image
            if isinstance(opened, Raster) and opened.bits != 8:
                return self._chosen_bands(opened), opened.bits
        return None

    def _open(self, source: IO[bytes] | Image.Image | NDArray[Any]) -> Frame:
        if isinstance(source, np.ndarray):
            return Frame(formats.from_array(source))
        if not isinstance(source, Image.Image):
            source.seek(0)
            if self.keep_contrast:
                return formats.open_frame(source, (self.frame or 1) - 1, self.obey_tags)
            source = formats.open_with_pillow(source)
        formats.check_size(*source.size)
        return Frame(formats.from_pillow(source))

    def _reduced(self, source: IO[bytes], jpeg: Image.Image, least_side: int | None) -> Picture:
        """Known by its smallest decoding, which is quick and the same for every `least_side`."""
        if least_side is None:
            is_huge = jpeg.width * jpeg.height > formats.MAX_PIXELS
            least_side = min(jpeg.size) // (2 if is_huge else 1)
        jpeg.draft(None, (1, 1))
        smallest = self._from_pillow(jpeg)
        if min(jpeg.size) > least_side:
            return smallest
        again = self._open(source).image
        assert isinstance(again, Image.Image)
        again.draft(None, (least_side, least_side))
        return self._from_pillow(again)._replace(digest=smallest.digest)

    def _from_pillow(self, image: Image.Image) -> Picture:
        image.load()  # A TIFF turns itself here.
        turn = formats.orientation(image)
        if self.bands:
            samples = np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
            return self._render(Raster(formats.upright(samples, turn), 8))
        profile = image.info.get("icc_profile") if self.apply_profiles else None
        pixels = formats.upright(_to_srgb(image, profile), turn)
        return Picture(pixels, digest(pixels))

    def _render(self, raster: Raster) -> Picture:
        samples, count = self._chosen_bands(raster), raster.samples.shape[-1]
        pixels, doubts = self._to_8_bits(samples, raster.bits)
        if not self.bands and count > samples.shape[-1] + raster.has_alpha:
            doubts += (
                f"with {count} bands, of which band {samples.shape[-1] + 1} is dropped"
                f"{', and those after it' if count > 4 else ''}; to choose one or three, fit or "
                f"train with, say, `bands={count}` or `bands={count},2,1`",
            )
        is_deep = raster.bits != 8 and self.keep_contrast
        if raster.has_alpha and not self.bands and samples.dtype == np.uint8:
            pixels = np.dstack([pixels, raster.samples[..., -1]])
        elif raster.has_alpha and not self.bands:
            top = 1 if raster.bits is None else 2**raster.bits - 1
            opacity = np.nan_to_num(raster.samples[..., -1:].astype(np.float32) / top).clip(0, 1)
            pixels = np.rint(pixels * opacity + 255 * (1 - opacity)).astype(np.uint8)
        shallow = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
        pixels = _to_srgb(shallow, None if self.bands else raster.profile)
        return Picture(pixels, digest(samples if is_deep else pixels), doubts)

    def _chosen_bands(self, raster: Raster) -> Samples:
        count = raster.samples.shape[-1]
        colours = count - raster.has_alpha
        if not self.bands:
            return raster.samples[..., : 3 if colours >= 3 else 1]
        # Grey stands for all three colours, so that opacity is always the fourth band.
        positions = [0, 0, 0, 1][: 2 + count] if colours == 1 else range(count)
        if max(self.bands) > len(positions):
            raise Refused(f"band {max(self.bands)} is read, by `bands`, and it has only {count}")
        return raster.samples[..., [positions[band - 1] for band in self.bands]]

    def _to_8_bits(self, samples: Samples, bits: int | None) -> tuple[Pixels, tuple[str, ...]]:
        """With any doubt of the result."""
        if samples.dtype == np.uint8:
            return samples, ()
        if not self.keep_contrast:
            if bits is None:
                raise Refused("its pixels are floats, which this model cannot take; fit it again")
            return (samples >> 8).clip(0, 255).astype(np.uint8), ()
        window = self.window
        if not window or window.floats != (bits is None):
            return on_its_own(samples, bits), ()
        usual = f"the training images' levels of {window.low:g} to {window.high:g}"
        if not window.suits(samples):
            doubt = f"of another depth or unit than {usual}, so each is scaled by its own range"
            return on_its_own(samples, bits), (doubt,)
        doubt = f"largely outside {usual}, and so clipped; add such images to the training data"
        return stretch(samples, window.low, window.high), (doubt,) if window.clips(samples) else ()


def decode(image: ImageInput) -> Pixels:
    """The first frame as uint8 [height, width, 3]: upright, and white where it is transparent.

    Args:
        image: A path, an encoded image as bytes or a stream, a Pillow image, or an array.
    """
    return Decoding().decode(image).pixels


def name_of(image: ImageInput) -> str:
    """For a message."""
    if isinstance(image, str | os.PathLike):
        return printable(os.fspath(image))
    if isinstance(image, bytes):
        return f"an image of {counted(len(image), 'byte')}"
    return "an image in memory"


def read_all(
    images: Iterable[ImageInput], work: Callable[[ImageInput], T]
) -> Iterator[T | UnreadableImage]:
    """`work(image)` for each image in order, on several threads and a few at a time."""

    def attempt(image: ImageInput) -> T | UnreadableImage:
        try:
            return work(image)
        except UnreadableImage as error:
            return error
        except MemoryError:
            raise RunFailed(_OUT_OF_MEMORY) from None

    remaining = iter(images)
    with thread_pool(_THREADS) as pool:
        while chunk := list(itertools.islice(remaining, 8 * _THREADS)):
            try:
                outcomes = pool.map(attempt, chunk)
            except RuntimeError:  # There was no room for a thread's stack.
                raise RunFailed(_OUT_OF_MEMORY) from None
            yield from outcomes


@contextmanager
def _opened(image: ImageInput) -> Iterator[Any]:
    """The image in memory, or a stream of its file. A failure in the block names the cause."""
    try:
        if isinstance(image, str | Path):
            if str(image).lower().endswith(formats.RAW_SUFFIXES):
                raise Refused("a camera's raw file; export it as JPEG or TIFF")
            if not stat.S_ISREG(os.stat(image).st_mode):
                raise Refused("not a file")
            with open(image, "rb") as stream:
                yield stream
        else:
            yield io.BytesIO(image) if isinstance(image, bytes) else image
        return
    except Refused as error:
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
    raise UnreadableImage(image, reason)


def _is_out_of_memory(error: Exception) -> bool:
    if isinstance(error, OSError) and error.errno:
        return error.errno == errno.ENOMEM
    return isinstance(error, MemoryError) or "out of memory" in str(error).lower()


def _is_large_jpeg(image: Image.Image) -> bool:
    return image.format == "JPEG" and image.width * image.height > LARGE_JPEG


def _to_srgb(image: Image.Image, profile: bytes | None) -> Pixels:
    """From any of Pillow's 8-bit modes, and white where it is transparent."""
    mode = {"L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode, "RGB")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if isinstance(profile, bytes) and (transform := _colour_transform(profile, mode)):
        image = transform.apply(image.convert(mode))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


@functools.lru_cache(32)
def _colour_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None if the profile is sRGB's, or is damaged or for another mode: viewers ignore those."""
    try:
        srgb = ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    cube = np.stack(np.meshgrid(*[np.arange(0, 256, 17, dtype=np.uint8)] * 3), axis=-1)
    chart = Image.fromarray(cube.reshape(64, 64, 3)).convert(mode)
    change = np.asarray(transform.apply(chart), int) - np.asarray(chart.convert("RGB"))
    return transform if np.abs(change).max() > _SRGB_TOLERANCE else None
