"""How the search for copies grows with the number of images, and how many copies it finds.

    python benchmarks/audit.py [FOLDER]

The growth is timed on smooth random thumbnails. With a folder of real images, some are scaled down
and saved again as JPEG, and then looked for among them all.
"""

import io
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

sys.path.insert(0, str(Path(__file__).parent.parent))

from fc_tf.data.images.copies import THUMBNAIL_SHAPE, find_copies, thumbnail
from fc_tf.data.images.decoder import Pixels, decode
from fc_tf.data.images.preprocess import spread
from fc_tf.data.readers.walk import find_images

COPIES = 500


def count_found(originals: Pixels, copies: Pixels, positions: list[int]) -> int:
    together = np.concatenate([originals, copies])
    groups = find_copies(np.arange(len(together), dtype=np.uint64), together).sets()
    group_of = {row: number for number, group in enumerate(groups) for row in group}
    pairs = enumerate(positions, len(originals))
    return sum(group_of.get(copy, -1) == group_of.get(original) for copy, original in pairs)


def growth() -> None:
    rng = np.random.default_rng(0)
    for count in (12_500, 25_000, 50_000, 100_000, 200_000):
        noise = rng.standard_normal((count, *THUMBNAIL_SHAPE), np.float32)
        originals = (128 + 200 * gaussian_filter(noise, (0, 1.5, 1.5, 0))).clip(2, 253)
        copies = originals[:COPIES] + rng.integers(-2, 3, (COPIES, *THUMBNAIL_SHAPE))
        originals, copies = originals.astype(np.uint8), copies.astype(np.uint8)
        start = time.thread_time()
        found = count_found(originals, copies, list(range(COPIES)))
        print(f"{count:>7} images: {time.thread_time() - start:.1f} s, {found} of {COPIES} found")


def recall(folder: Path) -> None:
    paths = find_images(folder)
    originals = np.stack([thumbnail(decode(path)) for path in paths])
    positions = spread(range(len(paths)), COPIES)
    for scale, quality in ((0.75, 70), (0.5, 70), (0.5, 40)):
        copies = np.stack([thumbnail(degraded(paths[p], scale, quality)) for p in positions])
        found = count_found(originals, copies, positions)
        print(f"scaled by {scale}, quality {quality}: {found} of {len(positions)} found")


def degraded(path: Path, scale: float, quality: int) -> Pixels:
    image, file = Image.fromarray(decode(path)), io.BytesIO()
    smaller = image.resize((round(image.width * scale), round(image.height * scale)))
    smaller.save(file, "JPEG", quality=quality)
    return decode(file)


if __name__ == "__main__":
    recall(Path(sys.argv[1])) if sys.argv[1:] else growth()
