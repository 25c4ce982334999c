"""Simulated shifts: how another camera, site or style might have shown the same thing.

An image's content seeds its changes, so its changed copy is found in the cache by every later fit.
"""

import io
from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from fc_tf.data.images.decoder import Pixels
from fc_tf.data.images.preprocess import Prepared, Preprocess
from fc_tf.fitting.sample import Sample, Shifts
from fc_tf.model.embed import embed_all
from fc_tf.model.head import Array
from fc_tf.model.model import Model
from fc_tf.utils.errors import UserError

CHANGES_AT_ONCE = 3


def grey(image: Image.Image, rng: Generator) -> Image.Image:
    return image.convert("L").convert("RGB")


def hue(image: Image.Image, rng: Generator) -> Image.Image:
    hues, *others = image.convert("HSV").split()
    turn = int(rng.integers(20, 236))
    return Image.merge("HSV", [hues.point(lambda h: (h + turn) % 256), *others]).convert("RGB")


def colour_cast(image: Image.Image, rng: Generator) -> Image.Image:
    gains, gamma = rng.uniform(0.7, 1.3, (3, 1)), np.exp(rng.uniform(-0.7, 0.7))
    curves = 255 * gains * np.linspace(0, 1, 256) ** gamma
    return image.point(curves.clip(0, 255).astype(int).ravel().tolist())


def contrast(image: Image.Image, rng: Generator) -> Image.Image:
    return ImageEnhance.Contrast(image).enhance(np.exp(rng.uniform(-1, 1)))


def equalising(image: Image.Image, rng: Generator) -> Image.Image:
    return ImageOps.equalize(image)


def inversion(image: Image.Image, rng: Generator) -> Image.Image:
    return ImageOps.invert(image)


def crop(image: Image.Image, rng: Generator) -> Image.Image:
    sides = rng.uniform(0.6, 0.9, 2) * image.size
    corner = rng.random(2) * (image.size - sides)
    return image.resize(image.size, box=(*corner, *(corner + sides)))


def padding(image: Image.Image, rng: Generator) -> Image.Image:
    margins = (rng.uniform(0.05, 0.35, 4) * image.width).astype(int)
    return ImageOps.expand(image, tuple(margins), _background(image)).resize(image.size)


def turn(image: Image.Image, rng: Generator) -> Image.Image:
    return image.rotate(
        rng.uniform(-25, 25), Image.Resampling.BILINEAR, fillcolor=_background(image)
    )


def low_resolution(image: Image.Image, rng: Generator) -> Image.Image:
    side = int(rng.integers(28, 80))
    return image.resize((side, side)).resize(image.size, Image.Resampling.BILINEAR)


def sharpening(image: Image.Image, rng: Generator) -> Image.Image:
    return image.filter(ImageFilter.UnsharpMask(rng.uniform(1, 4), 300, 0))


def noise(image: Image.Image, rng: Generator) -> Image.Image:
    noisy = rng.normal(np.asarray(image), rng.uniform(5, 25))
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))


def compression(image: Image.Image, rng: Generator) -> Image.Image:
    image.save(encoded := io.BytesIO(), "JPEG", quality=int(rng.integers(5, 30)))
    return Image.open(encoded)


CHANGES: tuple[Callable[[Image.Image, Generator], Image.Image], ...] = (
    *(grey, hue, colour_cast, contrast, equalising, inversion),
    *(crop, padding, turn),
    *(low_resolution, sharpening, noise, compression),
)
"""In the order in which they are made: colour and polarity, framing, and then sharpness."""


def simulate(model: Model, sample: Sample, count: int, seed: int) -> Shifts:
    """Embeds about `count` changed copies of the sample's images."""
    rows, repeats = originals(sample.digests, sample.domains, count)
    copies, changes = [], []
    outcomes = model.preprocess.prepare(sample.dataset.take(rows).images)
    for outcome, repeat in zip(outcomes, repeats, strict=True):
        if not isinstance(outcome, Prepared):
            raise UserError(f"an image changed while `fit` ran: {outcome}; fit again")
        copy, chosen = shifted(outcome.pixels, (outcome.digest, repeat, seed))
        copies.append(copy)
        changes.append(chosen)
    features = embed_all(model.features, Preprocess(model.preprocess.size), copies).features
    return Shifts(rows, features - sample.features[rows], np.array(changes))


def shifted(pixels: Pixels, seed: tuple[int, ...]) -> tuple[Pixels, Array]:
    """A changed copy, and a mask of the `CHANGES` that made it."""
    rng, image = np.random.default_rng(seed), Image.fromarray(pixels)
    chosen = rng.permutation(len(CHANGES)) < CHANGES_AT_ONCE
    for index in np.flatnonzero(chosen):
        image = CHANGES[index](image, rng)
    return np.asarray(image), chosen


def originals(digests: Array, domains: Array, count: int) -> tuple[Array, Array]:
    """Which images to change, from each source in turn, and how often each was taken before.

    They are drawn by their content, so that their order and the other sources do not matter.
    """
    sources = np.unique(domains)[:count]
    turns = np.arange(-(-count // len(sources)))
    rows, repeats = [], []
    for source in sources:
        own = np.flatnonzero(domains == source)
        rows.append(own[np.argsort(digests[own], kind="stable")][turns % len(own)])
        repeats.append(turns // len(own))
    return np.concatenate(rows), np.concatenate(repeats)


def _background(image: Image.Image) -> tuple[int, ...]:
    """The colour of the top edge, which is usually the background's."""
    return tuple(np.median(np.asarray(image)[0], axis=0).astype(int))
