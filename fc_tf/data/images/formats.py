"""Which library opens which file. Sizes are checked from the header, before any decoding."""

import functools
import importlib
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, JpegImagePlugin

from fc_tf.data.images.intensity import Deep

MAX_PIXELS = 80_000_000
MAX_JPEG_PIXELS = 250_000_000
"""Higher, as a JPEG can be decoded at a fraction of its size."""
MAX_SIDE = 30_000

# Some of these cannot be decoded. They are listed so that they are named, not passed over.
RAW_SUFFIXES = (".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2")
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".tif", ".tiff", ".webp"),
    *(".avif", ".ppm", ".pgm", ".pbm", ".jp2", ".j2k", ".heic", ".heif", ".hif", ".dcm", ".dicom"),
    *(".jxl", ".exr", ".psd", ".tga", ".svg", ".fits", ".nii", ".nii.gz", *RAW_SUFFIXES),
)
_PILLOW_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "AVIF", "PPM", "JPEG2000")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_HEAD = 132
_ORIENTATION = 0x0112


class Refused(Exception):
    """The message says why the image is not read, and the fix."""


def open_image(stream: IO[bytes]) -> Image.Image | Deep:
    """An 8-bit image is only opened. A deep one is decoded, and upright."""
    head = stream.read(_HEAD)
    stream.seek(0)
    if _is_dicom(head):
        return _dicom(stream)
    if head.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")) and (deep := _deep_tiff(stream)):
        return deep
    stream.seek(0)
    if head.startswith(b"\xff\xd8\xff"):  # Image.open would apply Pillow's own, lower limit.
        jpeg = JpegImagePlugin.JpegImageFile(stream)
        check_size(*jpeg.size, MAX_JPEG_PIXELS)
        return jpeg
    if _is_heif(head):
        image = _extra("pillow_heif", "HEIC").HeifImageFile(stream)
    else:
        image = Image.open(stream, formats=pillow_formats())
    check_size(*image.size)
    if image.format == "PNG" and head[24] == 16:
        return _deep_png(stream, image)
    return from_pillow(image)


def from_pillow(image: Image.Image) -> Image.Image | Deep:
    if not image.mode.startswith(("I", "F")):
        return image
    samples = np.asarray(image)
    return _deep(samples, None if image.mode == "F" else 16, orientation(image))


def from_array(array: NDArray[Any]) -> Image.Image | Deep:
    if array.dtype == np.uint8:
        return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
    return _deep(array, None if array.dtype.kind == "f" else 8 * array.itemsize)


def starts_like_image(path: str) -> bool:
    try:
        with open(path, "rb") as stream:
            head = stream.read(_HEAD)
            return (
                _is_dicom(head)
                or _is_heif(head)
                or bool(Image.open(stream, formats=pillow_formats()))
            )
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError):
        return False


@functools.cache
def pillow_formats() -> tuple[str, ...]:
    """Those that this Pillow has: it raises a KeyError for any other."""
    Image.init()
    return tuple(name for name in _PILLOW_FORMATS if name in Image.OPEN)


def check_size(width: int, height: int, most: int = MAX_PIXELS) -> None:
    if width * height > most:
        raise Refused(f"over the limit of {most // 10**6} million pixels; scale it down")
    if max(width, height) > MAX_SIDE:
        raise Refused(f"a side is over the limit of {MAX_SIDE:,} pixels; scale it down")


def orientation(image: Image.Image) -> int:
    """EXIF's number for it. `ImageOps.exif_transpose` fails if any other tag is oddly typed."""
    try:
        value = image.getexif().get(_ORIENTATION, 1)
        return int(value[0] if isinstance(value, bytes | tuple) else value)
    except MemoryError:
        raise
    except Exception:  # Pillow raises all sorts on damaged EXIF, which leaves the pixels sound.
        return 1


def upright(array: NDArray[Any], orientation: int) -> NDArray[Any]:
    if orientation in (5, 6, 7, 8):
        array = array.swapaxes(0, 1)
    if orientation in (3, 4, 7, 8):
        array = array[::-1]
    if orientation in (2, 3, 6, 7):
        array = array[:, ::-1]
    return np.ascontiguousarray(array)


def _deep(
    array: NDArray[Any], bits: int | None, orientation: int = 1, profile: bytes | None = None
) -> Deep:
    """From grey or RGB samples, with or without opacity as the last channel."""
    array = upright(np.atleast_3d(array).astype(array.dtype.newbyteorder("=")), orientation)
    if array.ndim != 3 or array.shape[-1] > 4:
        raise Refused(f"has samples of shape {array.shape}; save one band of it, or three")
    if array.shape[-1] % 2:
        return Deep(array, bits, None, profile)
    opacity = array[..., -1:].astype(np.float32) / (1 if bits is None else 2**bits - 1)
    return Deep(array[..., :-1], bits, opacity.clip(0, 1), profile)


def _deep_png(stream: IO[bytes], opened: Image.Image) -> Deep:
    """Pillow would keep only the high byte of each colour."""
    import imagecodecs

    turn, profile = orientation(opened), opened.info.get("icc_profile")
    stream.seek(0)
    return _deep(imagecodecs.png_decode(stream.read()), 16, turn, profile)


def _deep_tiff(stream: IO[bytes]) -> Deep | None:
    import tifffile

    with tifffile.TiffFile(stream) as tiff:
        page: Any = tiff.pages.first
        kinds = tifffile.PHOTOMETRIC
        is_plain = page.photometric in (kinds.MINISBLACK, kinds.MINISWHITE, kinds.RGB)
        if np.max(page.bitspersample) <= 8 or not is_plain:
            return None
        check_size(page.imagewidth, page.imagelength)
        bands, has_alpha = page.samplesperpixel, any(page.extrasamples)
        if bands > 4 or page.imagedepth > 1:
            raise Refused(f"has samples of shape {page.shape}; save one band of it, or three")
        samples = np.atleast_3d(page.asarray(maxworkers=1))
        if page.axes.startswith("S"):
            samples = np.moveaxis(samples, 0, -1)
        if not has_alpha:  # A further band, such as infrared, is no opacity.
            samples = samples[..., : 3 if bands >= 3 else 1]
        bits = None if samples.dtype.kind == "f" else page.bitspersample
        if bits is None and "GDAL_NODATA" in page.tags:
            samples = np.where(samples == page.nodata, np.nan, samples)
        if page.photometric == kinds.MINISWHITE:
            samples[..., 0] = (1 if bits is None else 2**bits - 1) - samples[..., 0]
        return _deep(samples, bits, page.tags.valueof(_ORIENTATION, 1), page.iccprofile)


def _dicom(stream: IO[bytes]) -> Image.Image | Deep:
    """The first frame, in the scanner's units."""
    pixels = _extra("pydicom.pixels", "DICOM")
    record = _extra("pydicom", "DICOM").dcmread(stream)
    if "Rows" not in record:
        raise Refused("a DICOM file that holds no image")
    check_size(record.Columns, record.Rows)
    samples = pixels.pixel_array(record, index=0)
    if record.PhotometricInterpretation == "PALETTE COLOR":
        return from_array(pixels.apply_color_lut(samples, record))
    bits = record.get("BitsStored")
    if bits is None or bits > 8:
        samples = pixels.apply_modality_lut(samples, record).astype(np.float32)
    if record.PhotometricInterpretation == "MONOCHROME1":
        samples = (1 if bits is None else 2**bits - 1) - samples
    return (
        _deep(samples, bits) if bits is None or bits > 8 else from_array(samples.astype(np.uint8))
    )


def _is_dicom(head: bytes) -> bool:
    return head[128:] == b"DICM"


def _is_heif(head: bytes) -> bool:
    return head[4:8] == b"ftyp" and head[8:12] in _HEIF_BRANDS and b"avif" not in head[:32]


def _extra(module: str, kind: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        package = module.partition(".")[0].replace("_", "-")
        raise Refused(f"a {kind} file; to read it, pip install {package}") from None
