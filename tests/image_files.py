"""Image files in the forms that cameras, scanners and optimisers write, and Pillow cannot."""

import io
import struct
import zlib

import numpy as np
import pydicom
import tifffile
from PIL import Image

GREY, COLOUR, PALETTE, GREY_ALPHA, COLOUR_ALPHA = 0, 2, 3, 4, 6
"""PNG's colour types."""


def scene(seed=0, width=40, height=30):
    """A smooth picture in colour, which survives JPEG and resizing, and fills 0 to 255."""
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 5, 3), np.uint8)
    smooth = np.asarray(Image.fromarray(coarse).resize((width, height)), float)
    stretched = (smooth - smooth.min((0, 1))) / np.ptp(smooth, (0, 1))
    return np.rint(255 * stretched).astype(np.uint8)


def encode(image, file_format, **options):
    file = io.BytesIO()
    picture = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    picture.save(file, file_format, **options)
    return file.getvalue()


def png(samples, bits, kind, size=None, **chunks):
    """`size` is what the header claims."""
    height, width = samples.shape[:2]
    if bits == 16:
        rows = samples.astype(">u2").reshape(height, -1).view(np.uint8)
    else:
        digits = np.unpackbits(samples.astype(np.uint8).reshape(height, -1, 1), axis=2)
        rows = np.packbits(digits[..., 8 - bits :].reshape(height, -1), axis=1)
    header = struct.pack(">2I5B", *(size or (width, height)), bits, kind, 0, 0, 0)
    pixels = zlib.compress(np.pad(rows, ((0, 0), (1, 0))).tobytes())
    file = b"\x89PNG\r\n\x1a\n"
    for name, data in {"IHDR": header, **chunks, "IDAT": pixels, "IEND": b""}.items():
        body = name.encode() + data
        file += struct.pack(">I", len(data)) + body + struct.pack(">I", zlib.crc32(body))
    return file


def tiff(samples, **options):
    tifffile.imwrite(file := io.BytesIO(), samples, **options)
    return file.getvalue()


def dicom(samples, kind="MONOCHROME2", **tags):
    record = pydicom.Dataset()
    record.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    record.set_pixel_data(samples, kind, 12)
    record.update(tags)
    record.save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()


def exif(orientation, order="<", number="H"):
    """With a resolution that is text, not a number, as some cameras write it."""
    kind = {"B": 1, "H": 3, "I": 4}[number]
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, 2)
    value = struct.pack(order + number, orientation).ljust(4, b"\0")
    turn = struct.pack(f"{order}HHI", 0x0112, kind, 1) + value
    resolution = struct.pack(f"{order}HHI", 0x011A, 2, 3) + b"72\0\0"
    return b"Exif\0\0" + start + turn + resolution + bytes(4)


def claiming(jpeg, width, height):
    """The JPEG, with another size in its header."""
    at = jpeg.index(b"\xff\xc0") + 5
    return jpeg[:at] + struct.pack(">2H", height, width) + jpeg[at + 4 :]
