"""From any of Pillow's 8-bit modes, and any colour profile, to sRGB."""

import functools
import io

import numpy as np
from PIL import Image, ImageCms

_SRGB_TOLERANCE = 2
"""In levels. The many editions of the sRGB profile differ by rounding alone."""


def to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """RGB, and white where it is transparent."""
    mode = {"L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode, "RGB")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if isinstance(profile, bytes) and (transform := _transform(profile, mode)):
        return transform.apply(image.convert(mode))
    return image if image.mode == "RGB" else image.convert("RGB")


@functools.lru_cache(32)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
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
