"""How a model's images become its pixels. It is saved with the model."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from fc_tf.data.cache import digest
from fc_tf.data.images import ImageInput, Pixels, UnreadableImage, decode_all, resizer


class Prepared(NamedTuple):
    pixels: Pixels
    """uint8 [size, size, 3]"""
    digest: int
    """Of the image's content, whatever the size: what a `Fingerprint` is made of."""


@dataclass(frozen=True)
class Preprocess:
    size: int
    corrected: bool = True
    """False for models and runs of the first release, which keep its reading of images."""

    @classmethod
    def released(cls, size: int) -> "Preprocess":
        """Under it, a `Split.key` is the one that the first release's checkpoints hold."""
        return cls(size, corrected=False)

    def prepare(self, images: Iterable[ImageInput]) -> Iterator[Prepared | UnreadableImage]:
        """One outcome for each image, in order."""
        resize = resizer(self.size)
        return decode_all(images, lambda pixels: Prepared(resize(pixels), digest(pixels)))

    def fitted_to(self, images: Sequence[ImageInput]) -> "Preprocess":
        """With whatever a new model learns about pixels from its training images."""
        return self

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Preprocess":
        """The first release stored nothing but the size."""
        return cls(int(content["size"]), bool(content.get("corrected")))
