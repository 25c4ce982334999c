"""Finding exact and resized copies among many images, without comparing all pairs.

Each image has a small thumbnail. Random hyperplanes give it a code that its copies mostly share,
so sorting by the code puts copies side by side, and only neighbours are compared.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fc_tf.data.images.decoder import Pixels

SIDE = 16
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
    return np.asarray(Image.fromarray(pixels).resize((SIDE, SIDE), Image.Resampling.BILINEAR))


def are_blank(thumbnails: Pixels) -> NDArray[np.bool_]:
    """Of one colour throughout."""
    return (
        np.ptp(thumbnails.reshape(len(thumbnails), SIDE * SIDE, 3), axis=1).max(axis=1)
        <= _BLANK_RANGE
    )


def find_copies(digests: NDArray[np.uint64], thumbnails: Pixels | None) -> list[Positions]:
    """The groups of two or more that show one picture. Without thumbnails, exact copies only."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    _, firsts, group_of = np.unique(digests, return_index=True, return_inverse=True)
    if thumbnails is not None and len(firsts) > 1:
        one, other = _alike(thumbnails, firsts)
        links = coo_array((np.ones(len(one), bool), (one, other)), shape=(len(firsts),) * 2)
        group_of = connected_components(links, directed=False)[1][group_of]
    copied = np.flatnonzero(np.bincount(group_of)[group_of] > 1)
    copied = copied[np.argsort(group_of[copied], kind="stable")]
    groups = np.split(copied, np.flatnonzero(np.diff(group_of[copied])) + 1)
    return sorted((group for group in groups if len(group)), key=lambda group: group[0])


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
    blocks = thumbnails.reshape(-1, SIDE // 2, 2, SIDE // 2, 6)
    grey = blocks.sum(axis=(2, 4), dtype=np.float32).reshape(len(thumbnails), -1)
    grey -= grey.mean(axis=1, keepdims=True)
    return grey / np.maximum(np.linalg.norm(grey, axis=1, keepdims=True), 1)


def _are_copies(one: Pixels, other: Pixels) -> NDArray[np.bool_]:
    difference = np.sqrt(np.square(one - other.astype(np.float32)).mean(axis=(1, 2, 3)))
    contrast = np.sqrt(one.var(axis=(1, 2), dtype=np.float32).mean(axis=1))
    return (difference < np.minimum(_MAX_DIFFERENCE, _MAX_SHARE * contrast)) & ~are_blank(one)


def _chunks(count: int) -> Iterator[slice]:
    return (slice(start, start + _CHUNK) for start in range(0, count, _CHUNK))
