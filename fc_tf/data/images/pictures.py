"""Small pictures of images, to stand inside a page."""

import base64
import io
from collections.abc import Iterable

from PIL import Image

from fc_tf.data.images.decoder import ImageInput, UnreadableImage, read, read_all
from fc_tf.data.images.intensity import Window


def pictures(
    images: Iterable[ImageInput], window: Window | None = None, side: int = 128
) -> list[str]:
    """For each image, an address that holds its picture; an empty one if it is unreadable."""

    def address(image: ImageInput) -> str:
        small, encoded = Image.fromarray(read(image, window, side).pixels), io.BytesIO()
        small.thumbnail((side, side))
        small.save(encoded, "JPEG", quality=80)
        return "data:image/jpeg;base64," + base64.b64encode(encoded.getvalue()).decode()

    return ["" if isinstance(one, UnreadableImage) else one for one in read_all(images, address)]
