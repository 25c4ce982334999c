"""The precision and recall of the audit's claims of copies, and the time of the search.

    python -m benchmarks.audit PHOTOS SET [SET ...] --out benchmarks/results/audit.json

Each SET is a folder of real images, searched on its own after one image in twenty is given a copy.
Any claim but a planted pair counts as wrong, though the sets have copies of their own, so precision
is a lower bound. Fixed cameras are simulated from PHOTOS, and so are the images that are timed.
"""

import argparse
import io
import itertools
import random
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps
from scipy.stats import binomtest

from fc_tf.data.fingerprint import digest
from fc_tf.data.images import decode
from fc_tf.data.images.copies import find_copies, thumbnail
from fc_tf.data.readers.walk import find_images
from fc_tf.utils.files import write_json

FORMAT = 1
ONE_IN = 20
rng = random.Random(7)


def saved(image: Image.Image, quality: int = 92) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.fromarray(decode(file))


def resized(image: Image.Image) -> Image.Image:
    """Never under 32 px, the size of a thumbnail."""
    scale = rng.uniform(0.5, 0.9)
    smaller = image.resize([max(round(scale * side), min(side, 32)) for side in image.size])
    return saved(smaller, rng.randint(60, 90))


def turned(image: Image.Image) -> Image.Image:
    return image.rotate(rng.choice((-1, 1)) * rng.uniform(5, 20), Image.Resampling.BICUBIC)


def cropped(image: Image.Image, least: float = 0.75, most: float = 0.92) -> Image.Image:
    share = rng.uniform(least, most)
    left, top = (rng.random() * (1 - share) * side for side in image.size)
    box = (left, top, left + share * image.width, top + share * image.height)
    return image.resize(image.size, box=box)


PLANTED: dict[str, Callable[[Image.Image], Image.Image]] = {
    "resized": resized,
    "mirrored": lambda image: saved(ImageOps.mirror(image)),
    "turned": lambda image: saved(turned(image)),
    "cropped": lambda image: saved(cropped(image)),
}


def opened(paths: Iterable[Path]) -> Iterator[Image.Image]:
    return (Image.fromarray(decode(path)) for path in paths)


def camera_frames(photos: Sequence[Path], side: int, is_steady: bool) -> Iterator[Image.Image]:
    """Three scenes of 448 px, each 80 times with another object of `side` px, and sensor noise."""
    noise = np.random.default_rng(0)
    for scene in opened(rng.sample(photos, 3)):
        for thing in opened(rng.sample(photos, 80)):
            frame = scene.resize((448, 448))
            frame.paste(thing.resize((side, side)), [rng.randrange(448 - side) for _ in "xy"])
            if not is_steady:
                frame = ImageEnhance.Brightness(cropped(frame, 0.98, 0.98))
                frame = frame.enhance(rng.uniform(0.9, 1.1))
            noisy = np.asarray(frame) + noise.integers(-4, 5, (448, 448, 1))
            yield saved(Image.fromarray(noisy.clip(0, 255).astype(np.uint8)))


def collages(photos: Sequence[Path], count: int) -> Iterator[Image.Image]:
    """As many different images as are wanted: each is parts of four photos."""
    small = [image.resize((96, 96)) for image in opened(rng.sample(photos, 1000))]
    for _ in range(count):
        collage = Image.new("RGB", (96, 96))
        for corner in itertools.product((0, 48), repeat=2):
            left, top = rng.randrange(48), rng.randrange(48)
            collage.paste(rng.choice(small).crop((left, top, left + 48, top + 48)), corner)
        yield collage


def measure(images: Iterable[Image.Image]) -> Counter[str]:
    origins, digests, thumbnails, planted = [], [], [], defaultdict(list)
    ways = itertools.cycle(PLANTED)
    for number, image in enumerate(images):
        versions = [image]
        if number % ONE_IN == 0:
            way = next(ways)
            versions.append(PLANTED[way](image))
            planted[way].append(len(origins))
        for pixels in map(np.asarray, versions):
            origins.append(number)
            digests.append(digest(pixels))
            thumbnails.append(thumbnail(pixels))
    start = time.process_time()
    copies = find_copies(np.array(digests, np.uint64), np.stack(thumbnails))
    counts = Counter(images=len(origins), seconds=round(time.process_time() - start, 1))
    counts["largest group"] = int(np.bincount(copies.groups).max())
    for one, other, kind in copies.pairs:
        counts[f"{kind} claims"] += 1
        counts[f"{kind} claims, planted"] += origins[one] == origins[other]
    claimed = {pair[:2] for pair in copies.pairs}
    for way, rows in planted.items():
        counts[way] = len(rows)
        counts[f"{way}, claimed"] = sum((row, row + 1) in claimed for row in rows)
        counts[f"{way}, grouped"] = sum(
            int(np.ptp(copies.groups[row : row + 2]) == 0) for row in rows
        )
    return counts


def share(hits: int, trials: int) -> str:
    if not trials:
        return "none"
    low, high = binomtest(hits, trials).proportion_ci(method="wilson")
    return f"{hits} of {trials}, {hits / trials:.0%} ({low:.0%} to {high:.0%})"


def summary(measured: Sequence[Counter[str]]) -> dict[str, object]:
    total = sum(measured, Counter())
    return {
        "images": total["images"],
        "processor seconds": round(total["seconds"], 1),
        "largest group": max(counts["largest group"] for counts in measured),
        **{
            f"precision, {kind}": share(total[f"{kind} claims, planted"], total[f"{kind} claims"])
            for kind in ("resized", "altered")
        },
        **{
            f"recall, {way}, {how}": share(total[f"{way}, {how}"], total[way])
            for way in PLANTED
            for how in ("claimed", "grouped")
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()

    photos, measured, wrong = find_images(options.photos), defaultdict(list), {}
    for folder in options.sets:
        counts = measure(opened(find_images(folder)))
        measured[folder.parent.name].append(counts)
        claims, right = (
            counts[f"resized claims{which}"] + counts[f"altered claims{which}"]
            for which in ("", ", planted")
        )
        if right < 0.8 * claims:
            wrong[folder.name] = share(right, claims)
    for side, is_steady in itertools.product((80, 40, 16, 6), (True, False)):
        measured["fixed cameras"].append(measure(camera_frames(photos, side, is_steady)))
    measured["collages"].append(measure(collages(photos, 50_000)))
    results = {name: summary(own) for name, own in measured.items()}
    protocol = (
        "one run; 95% Wilson intervals; thresholds were set on these sets, after an earlier run"
    )
    content = {"format": FORMAT, "protocol": protocol, **results, "sets under 80%": wrong}
    write_json(options.out, content)


if __name__ == "__main__":
    main()
