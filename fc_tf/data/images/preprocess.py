"""How a model's images become its pixels. It is saved with the model."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from statistics import mode
from typing import Any, NamedTuple, TypeVar

from fc_tf.data.audit.copies import thumbnail
from fc_tf.data.images.decoder import (
    ImageInput,
    Picture,
    Pixels,
    UnreadableImage,
    read,
    read_all,
    read_as_released,
    read_deep,
)
from fc_tf.data.images.intensity import Window
from fc_tf.data.images.squash import squash

logger = logging.getLogger(__name__)

T = TypeVar("T")

WINDOW_SAMPLE = 256
"""The most images that a window is learned from."""


class Prepared(NamedTuple):
    pixels: Pixels
    """uint8 [size, size, 3]"""
    digest: int
    """Of the image's content, whatever the size or window: what a `Fingerprint` is made of."""

    @property
    def thumbnail(self) -> Pixels:
        """All that the audit needs of the pixels."""
        return thumbnail(self.pixels)


@dataclass(frozen=True)
class Preprocess:
    size: int
    corrected: bool = True
    """False for models and runs of the first release, which keep its reading of images."""
    window: Window | None = None

    @classmethod
    def released(cls, size: int) -> "Preprocess":
        """Under it, a `Split.key` is the one that the first release's checkpoints hold."""
        return cls(size, corrected=False)

    def read(self, image: ImageInput) -> Picture:
        """Not yet resized."""
        return read(image, self.window, self.size) if self.corrected else read_as_released(image)

    def prepare(self, images: Iterable[ImageInput]) -> Iterator[Prepared | UnreadableImage]:
        """One outcome for each image, in order."""

        def prepared(image: ImageInput) -> Prepared:
            pixels, digest = self.read(image)
            if self.window and (pixels.min() == 255 or pixels.max() == 0):
                name = image if isinstance(image, str | os.PathLike) else "an image"
                logger.warning(
                    "%s comes out blank: the model learned from levels of %g to %g",
                    *(name, self.window.low, self.window.high),
                )
            return Prepared(squash(pixels, self.size), digest)

        return read_all(images, prepared)

    def fitted_to(self, images: Sequence[ImageInput]) -> "Preprocess":
        """With the intensity window of these training images, if any has more than 8 bits."""
        if self.window or not self.corrected:
            return self
        measured = [
            m for m in read_all(spread(images, WINDOW_SAMPLE), _measure) if isinstance(m, tuple)
        ]
        if not measured:
            return self
        floats = mode(is_float for is_float, _ in measured)
        levels = [levels for is_float, levels in measured if is_float == floats]
        return replace(self, window=Window.around(levels, floats))

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Preprocess":
        """The first release stored nothing but the size."""
        window = Window(**content["window"]) if content.get("window") else None
        return cls(int(content["size"]), bool(content.get("corrected")), window)


def spread(items: Sequence[T], most: int) -> list[T]:
    """Up to `most` of them, evenly spaced."""
    count = min(most, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def _measure(image: ImageInput) -> tuple[bool, tuple[float, float]] | None:
    """Whether a deep image is of floats, and its levels."""
    deep = read_deep(image)
    return (deep.bits is None, deep.levels()) if deep else None
