"""Finding exact and resized copies among many images, without comparing all pairs.

Each image has a small thumbnail. Random hyperplanes give it a code that its copies mostly share,
so sorting by the code puts copies side by side, and only neighbours are compared.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fc_tf.data.images.decoder import Pixels

SIDE = 32
THUMBNAIL_SHAPE = (SIDE, SIDE, 3)

_SORTS = 16
_NEIGHBOURS = 3
_CODE_BITS = 48
_CHUNK = 4096
_MAX_DIFFERENCE = 5.0
"""Root mean square between the thumbnails of copies, in levels."""
_MAX_SHARE = 0.12
"""The same, as a share of their contrast: two pale or noisy images differ little, too."""
_BLANK_RANGE = 2

Positions = NDArray[np.int64]


def thumbnail(pixels: Pixels) -> Pixels:
    return np.asarray(
        Image.fromarray(pixels).resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=3)
    )


def are_blank(thumbnails: Pixels) -> NDArray[np.bool_]:
    """Of one colour throughout."""
    return (
        np.ptp(thumbnails.reshape(len(thumbnails), SIDE * SIDE, 3), axis=1).max(axis=1)
        <= _BLANK_RANGE
    )


class Copy(NamedTuple):
    one: int
    other: int
    kind: str
    """`identical`, `resized`, or `altered`: mirrored, turned or cropped."""


class Copies(NamedTuple):
    pairs: list[Copy]
    """Those that the audit may call copies."""
    groups: Positions
    """A number for each image, which near copies share. A split must keep them together."""

    def sets(self, *kinds: str) -> list[Positions]:
        """The images that pairs of these kinds, or of any, join: two or more to a set."""
        pairs = [pair[:2] for pair in self.pairs if not kinds or pair.kind in kinds]
        set_of = _components(len(self.groups), pairs)
        copied = np.flatnonzero(np.bincount(set_of)[set_of] > 1)
        copied = copied[np.argsort(set_of[copied], kind="stable")]
        sets = np.split(copied, np.flatnonzero(np.diff(set_of[copied])) + 1)
        return [one for one in sets if len(one)]


def find_copies(digests: NDArray[np.uint64], thumbnails: Pixels | None) -> Copies:
    """Without thumbnails, identical images only."""
    _, firsts, same_as = np.unique(digests, return_index=True, return_inverse=True)
    repeats = enumerate(firsts[same_as].tolist())
    pairs = [Copy(first, row, "identical") for row, first in repeats if first != row]
    if thumbnails is not None and len(firsts) > 1:
        found = firsts[np.stack(_alike(thumbnails, firsts), axis=1)]
        pairs += [Copy(*sorted(pair), "resized") for pair in found.tolist()]
    return Copies(pairs, _components(len(digests), [pair[:2] for pair in pairs]))


def _components(count: int, pairs: list[tuple[int, int]]) -> Positions:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    ends = np.array(pairs, np.int64).reshape(-1, 2).T
    links = coo_array((np.ones(len(pairs), bool), tuple(ends)), shape=(count, count))
    return connected_components(links, directed=False)[1].astype(np.int64)


def _alike(thumbnails: Pixels, rows: Positions) -> tuple[Positions, Positions]:
    """Pairs of positions in `rows`."""
    outlines = np.concatenate([_outlines(thumbnails[rows[part]]) for part in _chunks(len(rows))])
    outlines -= outlines.mean(axis=0)  # What all the images have in common tells none apart.
    planes = np.random.default_rng(0).normal(size=(_SORTS, outlines.shape[1], _CODE_BITS))
    candidates = []
    for normals in planes.astype(np.float32):
        order = np.lexsort(np.packbits(outlines @ normals > 0, axis=1).T[::-1])
        ordered = outlines[order]
        for gap in range(1, _NEIGHBOURS + 1):
            steps = ordered[gap:] - ordered[:-gap]
            close = np.einsum("ij,ij->i", steps, steps) < (2 * _MAX_SHARE) ** 2
            candidates.append(np.sort([order[gap:][close], order[:-gap][close]], axis=0))
    one, other = np.unique(np.concatenate(candidates, axis=1), axis=1)
    same = np.zeros(len(one), bool)
    for part in _chunks(len(one)):
        same[part] = _are_copies(thumbnails[rows[one[part]]], thumbnails[rows[other[part]]])
    return one[same], other[same]


def _outlines(thumbnails: Pixels) -> NDArray[np.float32]:
    """Grey at half the side, with no mean and a length of 1."""
    blocks = thumbnails.reshape(-1, SIDE // 4, 4, SIDE // 4, 12)
    grey = blocks.sum(axis=(2, 4), dtype=np.float32).reshape(len(thumbnails), -1)
    grey -= grey.mean(axis=1, keepdims=True)
    return grey / np.maximum(np.linalg.norm(grey, axis=1, keepdims=True), 1)


def _are_copies(one: Pixels, other: Pixels) -> NDArray[np.bool_]:
    difference = np.sqrt(np.square(one - other.astype(np.float32)).mean(axis=(1, 2, 3)))
    contrast = np.sqrt(one.var(axis=(1, 2), dtype=np.float32).mean(axis=1))
    return (difference < np.minimum(_MAX_DIFFERENCE, _MAX_SHARE * contrast)) & ~are_blank(one)


def _chunks(count: int) -> Iterator[slice]:
    return (slice(start, start + _CHUNK) for start in range(0, count, _CHUNK))
