"""How a model's images become its pixels. It is saved with the model."""

import base64
import io
import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from statistics import mode
from typing import Any, NamedTuple, TypeVar

from PIL import Image

from fc_tf.data.images.copies import thumbnail
from fc_tf.data.images.decoder import (
    Decoding,
    ImageInput,
    Picture,
    Pixels,
    UnreadableImage,
    name_of,
    read_all,
)
from fc_tf.data.images.formats import sniff
from fc_tf.data.images.intensity import Levels, Window, own_levels
from fc_tf.data.images.resize import resize
from fc_tf.utils.text import counted

T = TypeVar("T")

WINDOW_SAMPLE = 256
"""The most images that a window is learned from."""
_NAMED = 2


class Prepared(NamedTuple):
    pixels: Pixels
    """uint8 [size, size, 3]"""
    digest: int
    thumbnail: Pixels
    """All that the search for copies needs of the pixels."""
    doubts: tuple[str, ...] = ()
    """For `doubt_warnings`."""


@dataclass(frozen=True)
class Preprocess(Decoding):
    size: int
    suffixes: tuple[str, ...] = field(default=(), kw_only=True)
    """If any, a file with another is a run's image only if it is in an everyday format."""

    def read(self, image: ImageInput) -> Picture:
        """Not yet resized."""
        return self.decode(image, self.size)

    def prepare(self, images: Iterable[ImageInput]) -> Iterator[Prepared | UnreadableImage]:
        """One outcome for each image, in order."""

        def prepared(image: ImageInput) -> Prepared:
            pixels, digest, doubts = self.read(image)
            return Prepared(resize(pixels, self.size), digest, thumbnail(pixels), doubts)

        return read_all(images, prepared)

    def pictures(self, images: Iterable[ImageInput], side: int = 128) -> list[str]:
        """For each image, an address that holds its picture; an empty one if it is unreadable."""

        def address(image: ImageInput) -> str:
            small, encoded = Image.fromarray(self.decode(image, side).pixels), io.BytesIO()
            small.thumbnail((side, side))
            small.save(encoded, "JPEG", quality=80)
            return "data:image/jpeg;base64," + base64.b64encode(encoded.getvalue()).decode()

        return [one if isinstance(one, str) else "" for one in read_all(images, address)]

    def finds(self, path: str) -> bool:
        """Whether a listed file counts as an image, readable or not."""
        if not self.suffixes or path.lower().endswith(self.suffixes) or not os.path.exists(path):
            return True
        return sniff(path) not in ("", "DICOM", "HEIF", "JPEG2000")

    def fitted_to(
        self, images: Sequence[ImageInput], domains: Sequence[Hashable] | None = None
    ) -> "Preprocess":
        """With the intensity window of these training images, if any has more than 8 bits.

        Domains of different depths or units get none, so that each image is scaled on its own.
        """
        if self.window or not self.keep_contrast:
            return self
        sample = spread(range(len(images)), WINDOW_SAMPLE)
        outcomes = read_all((images[row] for row in sample), self._measure)
        deep = {row: one for row, one in zip(sample, outcomes, strict=True) if type(one) is tuple}
        if not deep:
            return self
        floats = mode(is_float for is_float, _ in deep.values())
        levels = defaultdict(list)
        for row, (is_float, own) in deep.items():
            if is_float == floats:
                levels[None if domains is None else domains[row]].append(own)
        windows = filter(None, (Window.around(own, floats) for own in levels.values()))
        if not all(one.agrees_with(other) for one, other in itertools.combinations(windows, 2)):
            return self
        return replace(self, window=Window.around([*itertools.chain(*levels.values())], floats))

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Preprocess":
        window = content["window"] and Window(**content["window"])
        typed = {name: tuple(content[name]) for name in ("bands", "suffixes")} | {"window": window}
        return cls(**{**content, **typed})

    def _measure(self, image: ImageInput) -> tuple[bool, Levels] | None:
        """Whether a deep image is of floats, and its levels."""
        deep = self.deep_samples(image)
        return (deep[1] is None, own_levels(deep[0])) if deep else None


def doubt_warnings(doubted: Iterable[tuple[ImageInput, Sequence[str]]]) -> list[str]:
    """One line for each kind of doubt, from images and their `Prepared.doubts`."""
    counts: Counter[str] = Counter()
    names = defaultdict(list)
    for image, doubts in doubted:
        counts.update(doubts)
        for doubt in doubts:
            if counts[doubt] <= _NAMED:  # So that memory is flat, whatever the number of images.
                names[doubt].append(name_of(image))
    rest = {doubt: f" and {n - _NAMED} more" for doubt, n in counts.items() if n > _NAMED}
    return [
        f"{counted(counts[doubt])} {doubt}: {', '.join(own)}{rest.get(doubt, '')}"
        for doubt, own in names.items()
    ]


def spread(items: Sequence[T], most: int) -> list[T]:
    """Up to `most` of them, evenly spaced."""
    count = min(most, len(items))
    return [items[index * len(items) // count] for index in range(count)]
