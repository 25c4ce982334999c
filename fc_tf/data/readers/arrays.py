"""Images and labels as a Python caller holds them."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fc_tf.data.images.decoder import ImageInput
from fc_tf.data.readers.walk import find_images
from fc_tf.utils.errors import UserError
from fc_tf.utils.text import printable

Images = str | os.PathLike[str] | Image.Image | bytes | Iterable[Any]
"""A path, a uint8 array [N, height, width, 3], or a sequence of paths, bytes, images, arrays."""

_CHANNELS = (1, 3, 4)
_ONE_IMAGE = (Image.Image, bytes, bytearray, memoryview)


def list_images(
    images: Images, argument: str = "images", allow_empty: bool = False
) -> list[ImageInput]:
    """The images in the order given; those under a folder, sorted."""
    if isinstance(images, str | os.PathLike):
        found = find_images(Path(images).expanduser())
        if not found:
            raise UserError(f"{argument}: {images} holds no images")
        return list(found)
    if isinstance(images, _ONE_IMAGE):
        return [_checked(images, argument)]
    if hasattr(images, "__array__"):
        images = _unstacked(np.asarray(images), argument)
    if not isinstance(images, Iterable) or isinstance(images, Mapping):
        raise UserError(
            f"{argument} must be a path, or a list of paths, encoded images, Pillow images or "
            f"uint8 arrays, not {type(images).__name__}"
        )
    listed = [_checked(image, f"{argument}[{index}]") for index, image in enumerate(images)]
    if not listed and not allow_empty:
        raise UserError(f"{argument} is empty; give at least one image")
    return listed


def list_names(values: Any, count: int, argument: str) -> list[Any]:
    """One label or domain for each of `count` images, as plain Python values."""
    import pandas as pd

    column = np.asarray(list(values) if isinstance(values, Iterable) else values, object)
    if hasattr(values, "columns"):
        column = np.asarray(values, object)
    if column.shape[1:] == (1,):
        column = column[:, 0]
    if column.ndim != 1 or isinstance(values, str | Mapping):
        raise UserError(f"{argument} must hold one name or number an image; undo a one-hot coding")
    if len(column) != count:
        raise UserError(f"{argument} has {len(column)} entries for {count} images; give one each")
    names = [value.numpy() if hasattr(value, "numpy") else value for value in column]
    names = [name.item() if isinstance(name, np.generic) else name for name in names]
    for index, name in enumerate(names):
        if not isinstance(name, str | int | float) or pd.isna(name) or name == "":
            raise UserError(f"{argument}[{index}] is {name!r}; name it, or leave its image out")
        if isinstance(name, str) and printable(name) != name:
            raise UserError(f"{argument}[{index}], {printable(name)}, is not UTF-8; rename it")
        if isinstance(name, float) and not name.is_integer():
            raise UserError(f"{argument}[{index}] is {name}; give names or whole numbers")
    if len({isinstance(name, str) for name in names}) > 1:
        raise UserError(f"{argument} mixes names and numbers; make them all one or the other")
    return [int(name) if isinstance(name, float) else name for name in names]


def _unstacked(array: np.ndarray, argument: str) -> Iterable[Any]:
    if array.dtype.kind in "OUS" or array.shape == (0,):  # A column of paths or images.
        return array[:, 0] if array.shape[1:] == (1,) else array
    # Three axes are grey images, unless they read better as one image in colour.
    if array.ndim == 4 or (array.ndim == 3 and array.shape[-1] not in _CHANNELS):
        return array
    fix = "put a single image in a list" if array.ndim == 3 else "reshape it"
    raise UserError(f"{argument} has shape {array.shape}, not [N, height, width, 3]; {fix}")


def _checked(image: Any, argument: str) -> ImageInput:
    if isinstance(image, str | os.PathLike):
        return Path(image).expanduser()
    if isinstance(image, _ONE_IMAGE):
        return image if isinstance(image, Image.Image) else bytes(image)
    if not hasattr(image, "__array__"):
        raise UserError(
            f"{argument} is of type {type(image).__name__}; "
            "give a path, an encoded image's bytes, a Pillow image or an array"
        )
    pixels = np.asarray(image)
    is_image = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[-1] in _CHANNELS)
    if not is_image or not pixels.size:
        first = pixels.ndim == 3 and pixels.shape[0] in _CHANNELS
        fix = "move the channels last" if first else "reshape it"
        raise UserError(f"{argument} has shape {pixels.shape}, not [height, width, 3]; {fix}")
    if pixels.dtype != np.uint8:
        is_fraction = pixels.dtype.kind in "fb" and pixels.min() >= 0 and pixels.max() <= 1
        fix = "multiply by 255" if is_fraction else "scale it to 0-255"
        raise UserError(
            f"{argument} is {pixels.dtype} from {pixels.min():.3g} to {pixels.max():.3g}, "
            f"not uint8; {fix}, then use astype('uint8')"
        )
    return pixels
