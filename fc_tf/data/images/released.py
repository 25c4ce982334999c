"""Images as the first release found and read them. Its models and stopped runs keep to this."""

from typing import IO

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from fc_tf.data.images.colour import to_srgb
from fc_tf.data.images.formats import Refused, check_size, pillow_formats

_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".tif", ".tiff", ".webp"),
    *(".avif", ".ppm", ".pgm", ".heic", ".heif"),
)


def decode(source: IO[bytes] | Image.Image) -> NDArray[np.uint8]:
    """No colour profile, no stretching, and no reduced decoding."""
    image = source if isinstance(source, Image.Image) else _open(source)
    check_size(*image.size)
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    elif image.mode == "F":
        raise Refused("its pixels are floats, which a model of fc_tf's first release cannot take")
    return np.asarray(to_srgb(image, None))


def was_found(path: str) -> bool:
    """Whether a search of its folder took the file for an image."""
    if path.lower().endswith(_SUFFIXES):
        return True
    try:
        with open(path, "rb") as stream:
            _open(stream)
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError):
        return False
    return True


def _open(stream: IO[bytes]) -> Image.Image:
    return Image.open(stream, formats=[name for name in pillow_formats() if name != "JPEG2000"])
