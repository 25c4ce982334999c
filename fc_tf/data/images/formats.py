"""Which library opens which file. Sizes are checked from the header, before any decoding."""

import functools
import importlib
import itertools
import zlib
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, JpegImagePlugin

from fc_tf.data.images.intensity import Samples

MAX_PIXELS = 80_000_000
MAX_JPEG_PIXELS = 250_000_000
"""Higher, as a JPEG can be decoded at a fraction of its size."""
MAX_SIDE = 30_000
MAX_INFLATED_BYTES = 500 * 10**6

# Some of these cannot be decoded. They are listed so that they are named, not passed over.
RAW_SUFFIXES = (".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2")
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".tif", ".tiff", ".webp"),
    *(".avif", ".ppm", ".pgm", ".pbm", ".jp2", ".j2k", ".heic", ".heif", ".hif", ".dcm", ".dicom"),
    *(".jxl", ".exr", ".psd", ".tga", ".svg", ".fits", ".nii", ".nii.gz", *RAW_SUFFIXES),
)
ORIENTATION = 0x0112
_PILLOW_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "AVIF", "PPM", "JPEG2000")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_HEAD = 132
_DEFLATED_CHUNK = 2**14
"""It inflates to 17 MB at most."""
_USUAL_NO_DATA = (-9999, -32768, float(np.finfo(np.float32).min))
"""What maps hold in their gaps, also when the tag that says so is lost."""


class Refused(Exception):
    """The message says why the image is not read, and the fix."""


class Raster(NamedTuple):
    """An upright image that Pillow has no mode for: a deep one, or one with further bands."""

    samples: Samples
    """[height, width, bands]"""
    bits: int | None
    """None for floats."""
    has_alpha: bool = False
    """Whether the last band is opacity."""
    profile: bytes | None = None


class Frame(NamedTuple):
    image: Image.Image | Raster
    """One of Pillow's is only opened, and not yet decoded."""
    is_last: bool = True


def open_frame(stream: IO[bytes], index: int, obey_tags: bool) -> Frame:
    """`obey_tags` is as in `Decoding`."""
    head = stream.read(_HEAD)
    stream.seek(0)
    if _is_dicom(head):
        return _dicom(stream, index, obey_tags)
    if head.startswith(_TIFF_STARTS):
        return _tiff(stream, index, obey_tags)
    image: Image.Image
    if head.startswith(b"\xff\xd8\xff"):  # Image.open would apply Pillow's own, lower limit.
        image = JpegImagePlugin.JpegImageFile(stream)
    elif _is_heif(head):
        image = _extra("pillow_heif", "a HEIC file", "heic").HeifImageFile(stream)
    else:
        image = open_with_pillow(stream)
    check_size(*image.size, MAX_JPEG_PIXELS if image.format == "JPEG" else MAX_PIXELS)
    is_animated = getattr(image, "is_animated", False)
    if index:
        check_frame(index, getattr(image, "n_frames", 1))
        image.seek(index)
    # Pillow would keep only the high byte of each colour.
    if image.format == "PNG" and head[24] == 16 and (head[25] or "transparency" in image.info):
        turn, profile = orientation(image), image.info.get("icc_profile")
        stream.seek(0)
        samples = _extra("imagecodecs", "a 16-bit colour PNG", "codecs").png_decode(stream.read())
        return Frame(from_array(upright(samples, turn))._replace(profile=profile))
    return Frame(from_pillow(image), not is_animated)


def open_with_pillow(stream: IO[bytes]) -> Image.Image:
    return Image.open(stream, formats=pillow_formats())


def from_pillow(image: Image.Image) -> Image.Image | Raster:
    if not image.mode.startswith(("I", "F")):
        return image
    samples = upright(np.atleast_3d(np.asarray(image)), orientation(image))
    return Raster(samples, None if image.mode == "F" else 16)


def from_array(array: NDArray[Any]) -> Raster:
    """A second or a fourth band is taken for opacity, as in a PNG."""
    samples = np.atleast_3d(array)
    if samples.ndim != 3 or not samples.size:
        raise Refused(f"has the shape {array.shape}; give [height, width] or [height, width, 3]")
    check_size(*samples.shape[:2])
    bits = None if array.dtype.kind == "f" else 8 * array.itemsize
    return Raster(samples, bits, samples.shape[-1] in (2, 4))


def sniff(path: str) -> str:
    """The name of the format that the file starts like, or none."""
    try:
        with open(path, "rb") as stream:
            head = stream.read(_HEAD)
            if _is_dicom(head) or _is_heif(head):
                return "DICOM" if _is_dicom(head) else "HEIF"
            return str(open_with_pillow(stream).format)
    except Image.DecompressionBombError:
        return "oversized"
    except (OSError, ValueError):
        return ""


def starts_like_image(path: str) -> bool:
    return bool(sniff(path))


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


def check_frame(index: int, count: int) -> None:
    if index >= count:
        raise Refused(f"`frame={index + 1}` is read, and it has only {count}")


def orientation(image: Image.Image) -> int:
    """EXIF's number for it. `ImageOps.exif_transpose` fails if any other tag is oddly typed."""
    try:
        value = image.getexif().get(ORIENTATION, 1)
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
    return np.ascontiguousarray(array, array.dtype.newbyteorder("="))


def _tiff(stream: IO[bytes], index: int, obey_tags: bool) -> Frame:
    import tifffile

    with tifffile.TiffFile(stream) as tiff:
        every: Any = tiff.pages
        # An overview or a mask is stored as a page, but shows nothing further.
        shown = (one for one in every if not one.index or not (one.is_reduced or one.is_mask))
        pages = list(itertools.islice(shown, index + 2))
        check_frame(index, len(pages))
        page, is_last = pages[index], len(pages) == index + 1
        check_size(page.imagewidth, page.imagelength)
        kinds = tifffile.PHOTOMETRIC
        colours = {kinds.MINISBLACK: 1, kinds.MINISWHITE: 1, kinds.RGB: 3}.get(page.photometric)
        further = page.samplesperpixel - (colours or 0)
        has_bands = further > 1 or (further == 1 and 0 in page.extrasamples)
        if colours and (np.max(page.bitspersample) > 8 or has_bands):
            return Frame(_tiff_raster(page, obey_tags), is_last)
    image = open_with_pillow(stream)
    image.seek(page.index)
    if obey_tags and image.mode in ("RGBA", "LA") and not _is_opacity(np.asarray(image), 255):
        return Frame(Raster(np.asarray(image), 8, profile=page.iccprofile), is_last)
    return Frame(from_pillow(image), is_last)


def _tiff_raster(page: Any, obey_tags: bool) -> Raster:
    if page.imagedepth > 1 or page.size > 4 * MAX_PIXELS:
        raise Refused(f"has samples of shape {page.shape}; save one band of it, or three")
    try:
        samples = np.atleast_3d(page.asarray(maxworkers=1))
    except (ValueError, ImportError, NotImplementedError):
        _extra("imagecodecs", "a compressed TIFF", "codecs")
        raise
    if page.axes.startswith("S"):
        samples = np.moveaxis(samples, 0, -1)
    bits = None if samples.dtype.kind == "f" else page.bitspersample
    top = 1 if bits is None else 2**bits - 1
    has_alpha = any(page.extrasamples[-1:]) and (not obey_tags or _is_opacity(samples, top))
    if "GDAL_NODATA" in page.tags and (bits is None or (obey_tags and bits > 8)):
        samples = _with_gaps(samples, samples == page.nodata)
    if obey_tags and samples.dtype.kind != "u":
        samples = _with_gaps(samples, np.isin(samples, _USUAL_NO_DATA))
    if page.photometric.name == "MINISWHITE":
        samples[..., 0] = top - samples[..., 0]
    turn = page.tags.valueof(ORIENTATION, 1)
    return Raster(upright(samples, turn), bits, has_alpha, page.iccprofile)


def _is_opacity(samples: Samples, top: int) -> bool:
    """Many writers mark any fourth band so, infrared too. A real one is mostly all or nothing."""
    last = samples[..., -1]
    return bool(np.mean((last == 0) | (last == top)) > 0.5 or np.ptp(last) == 0)


class _BoundedDicom:
    """pydicom reads to the end only to inflate a deflated file, which it does without a limit."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._read, self.seek, self.tell = stream.read, stream.seek, stream.tell

    def read(self, size: int = -1) -> bytes:
        content = self._read(size)
        if size == -1:
            inflater, total = zlib.decompressobj(-zlib.MAX_WBITS), 0
            for start in range(0, len(content), _DEFLATED_CHUNK):
                total += len(inflater.decompress(content[start : start + _DEFLATED_CHUNK]))
                if total > MAX_INFLATED_BYTES:
                    limit = f"over the limit of {MAX_INFLATED_BYTES // 10**6} MB once inflated"
                    raise Refused(f"{limit}; save it uncompressed")
                if inflater.eof:
                    break
        return content


def _dicom(stream: IO[bytes], index: int, obey_tags: bool) -> Frame:
    """In the scanner's units; or from 0 to 1, if the file says how to show them."""
    pydicom = _extra("pydicom", "a DICOM file", "dicom")
    record = pydicom.dcmread(_BoundedDicom(stream))
    if "Rows" not in record:
        raise Refused("a DICOM file that holds no image")
    check_size(record.Columns, record.Rows)
    count = int(record.get("NumberOfFrames") or 1)
    check_frame(index, count)
    syntax = record.file_meta.TransferSyntaxUID
    # Pillow's, so that lossy pixels do not depend on which other decoders are installed.
    plugin = "pillow" if syntax == pydicom.uid.JPEGBaseline8Bit else ""
    if syntax.is_compressed and not pydicom.pixels.get_decoder(syntax).is_available:
        _extra("libjpeg", f"a DICOM file in {syntax.name}", "dicom")
    stored = pydicom.pixels.pixel_array(record, index=index, decoding_plugin=plugin)
    bits, kind = record.get("BitsStored"), record.PhotometricInterpretation
    if kind == "PALETTE COLOR":
        return Frame(from_array(pydicom.pixels.apply_color_lut(stored, record)), count == 1)
    if bits is not None and bits <= 8:
        samples = 2**bits - 1 - stored if kind == "MONOCHROME1" else stored
        return Frame(from_array(samples.astype(np.uint8)), count == 1)
    samples = pydicom.pixels.apply_modality_lut(stored, record).astype(np.float32)
    if obey_tags and kind.startswith("MONOCHROME"):
        if (shown := _through_voi(samples, record)) is not None:
            samples, bits = shown, None
        samples = _with_gaps(samples, _is_padding(stored, record))
    if kind == "MONOCHROME1":
        samples = (1 if bits is None else 2**bits - 1) - samples
    return Frame(Raster(np.atleast_3d(samples), bits), count == 1)


def _through_voi(samples: Samples, record: Any) -> Samples | None:
    """From 0 to 1, by the file's window or table. None if it has none that shows anything."""
    from pydicom.pixels import apply_voi, apply_windowing

    try:
        if record.get("WindowCenter") is not None and record.get("WindowWidth") is not None:
            black, white = apply_windowing(np.array([-np.inf, np.inf]), record)
            shown = (apply_windowing(samples, record) - black) / (white - black)
        elif record.get("VOILUTSequence"):
            bits = record.VOILUTSequence[0].LUTDescriptor[2]
            shown = apply_voi(np.rint(samples).astype(int), record) / (2**bits - 1)
        else:
            return None
    except (ValueError, AttributeError, KeyError, NotImplementedError):
        return None  # A viewer, too, passes over a malformed one.
    return shown.astype(np.float32) if np.ptp(shown) > 0 else None


def _is_padding(stored: Samples, record: Any) -> NDArray[np.bool_]:
    prefix = {"float32": "Float", "float64": "DoubleFloat"}.get(stored.dtype.name, "")
    tags = (record.get(f"{prefix}PixelPadding{name}") for name in ("Value", "RangeLimit"))
    # A negative one is often stored as unsigned.
    ends = np.array([tag for tag in tags if tag is not None]).astype(stored.dtype)
    if not len(ends):
        return np.zeros(stored.shape, bool)
    return (stored >= ends.min()) & (stored <= ends.max())


def _with_gaps(samples: Samples, is_gap: NDArray[np.bool_]) -> Samples:
    return np.where(is_gap, np.float32(np.nan), samples) if is_gap.any() else samples


def _is_dicom(head: bytes) -> bool:
    return head[128:] == b"DICM"


def _is_heif(head: bytes) -> bool:
    return head[4:8] == b"ftyp" and head[8:12] in _HEIF_BRANDS and b"avif" not in head[:32]


def _extra(module: str, what: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        package = {"libjpeg": "pylibjpeg-libjpeg"}.get(module, module.replace("_", "-"))
        raise Refused(f"{what}, which needs {package}; pip install 'fc_tf[{extra}]'") from None
