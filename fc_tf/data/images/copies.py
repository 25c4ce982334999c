"""Finding copies among many images: identical, resized, or mirrored, turned and cropped.

Coarse outlines of each thumbnail, in many poses, propose a few partners for it. Each proposed pair
is then aligned and compared closely. A fixed camera's frames are all much alike, so a pair counts
only if it is far closer than either is to the crowd of its other lookalikes.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fc_tf.data.images.decoder import Pixels

Positions = NDArray[np.int64]
Floats = NDArray[np.float32]

SIDE = 32
THUMBNAIL_SHAPE = (SIDE, SIDE, 3)
MAX_GROUP = 32
"""The most distinct images in a group: a video's frames must not chain into one."""
MAX_POSED = 100_000
"""Among more images, only resized and mirrored copies are looked for, to bound the time."""

_BLANK_RANGE = 2
_CELL = 2000
"""An outline is compared with about this many: those nearest to the same centre as it."""
_CROWD = 8
"""More lookalikes than this are a scene, and not one picture's copies."""
_PARTNERS = 3
_MIN_OUTLINE_LIKENESS = 0.7
_MAX_RESIZED_CHANGE = 12
"""In levels, at any one pixel of the thumbnails. It is down to half in a close crowd."""
_MAX_ALTERED_MISFIT, _MAX_NEAR_MISFIT = 0.12, 0.3
"""What is left of the detail after alignment, as a share of it."""
_MAX_RELIT_MISFIT, _MAX_RELIT_PEAK, _MIN_RELIT_CHANGE = 0.08, 0.15, 2
"""What tells one picture in other light from the frames of a still scene."""
_MAX_TINT = 25
"""In levels, between mean colours. Alignment sees only grey, in which all chessboards agree."""
_MIN_MOVE = 0.06
"""About a pixel of the thumbnail. Less is a camera's shake."""
_CHUNK = 256
_AXIS = np.linspace(-1, 1, SIDE, dtype=np.float32)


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
        from scipy.cluster.hierarchy import DisjointSet

        pairs = [pair[:2] for pair in self.pairs if not kinds or pair.kind in kinds]
        joined = DisjointSet(itertools.chain(*pairs))
        for pair in pairs:
            joined.merge(*pair)
        return [np.array(members) for members in sorted(map(sorted, joined.subsets()))]


def thumbnail(pixels: Pixels) -> Pixels:
    image = Image.fromarray(pixels)
    return np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=8))


def are_blank(thumbnails: Pixels) -> NDArray[np.bool_]:
    """Of one colour throughout."""
    colours = thumbnails.reshape(len(thumbnails), SIDE * SIDE, 3)
    return np.all([np.ptp(colours[..., band], axis=1) <= _BLANK_RANGE for band in range(3)], axis=0)


def find_copies(digests: NDArray[np.uint64], thumbnails: Pixels | None) -> Copies:
    """Without thumbnails, identical images only."""
    from scipy.cluster.hierarchy import DisjointSet

    # In the order of their digests, so that the order of the files decides nothing.
    _, firsts, same_as = np.unique(digests, return_index=True, return_inverse=True)
    originals = firsts[same_as].tolist()
    pairs = [Copy(first, row, "identical") for row, first in enumerate(originals) if first != row]
    joined = DisjointSet(firsts.tolist())
    if thumbnails is not None:
        for pair in _near_copies(thumbnails, firsts[~are_blank(thumbnails)[firsts]]):
            if joined.subset_size(pair.one) + joined.subset_size(pair.other) <= MAX_GROUP:
                joined.merge(pair.one, pair.other)
            if pair.kind:
                pairs.append(pair)
    groups = np.unique([joined[first] for first in originals], return_inverse=True)[1]
    return Copies(sorted(pairs), groups)


def _near_copies(thumbnails: Pixels, rows: Positions) -> list[Copy]:
    """Among these rows, closest first. The kind is empty if they are too unlike for a claim."""
    if len(rows) < 2:
        return []
    proposed, crowd_of = _propose(thumbnails, rows)
    found = []
    for part in _chunks(proposed):
        ones, others = thumbnails[part[:, 0]], thumbnails[part[:, 1]]
        originals, copies = _grey(ones), _grey(others)
        poses = _aligned(originals, copies, _poses()[part[:, 2]])
        misfit, peak = _misfit(originals, copies, poses)
        close = misfit < _MAX_NEAR_MISFIT
        if not close.any():
            continue
        part, poses, misfit = part[close], poses[close], misfit[close]
        ones, others, peak = ones[close], others[close], peak[close]
        # What either has in common with its crowd is no evidence of copying.
        crowd_misfit, crowd_change = np.minimum(
            *(_against_crowd(thumbnails, own, crowd_of[own]) for own in part.T[:2])
        )
        own_share, change = crowd_misfit**2, _change(ones, others)
        has_moved = np.linalg.norm(poses - _poses()[0], axis=(1, 2)) > _MIN_MOVE
        stands_out = 4 * change + _MAX_RESIZED_CHANGE < crowd_change
        allowed = _MAX_RESIZED_CHANGE * (1 + own_share**2) / 2
        is_resized = ~has_moved & (change < allowed) & stands_out
        is_one_hue = np.ptp(ones.mean((1, 2)) - others.mean((1, 2)), axis=1) < _MAX_TINT
        is_altered = has_moved & is_one_hue & (misfit < _MAX_ALTERED_MISFIT * own_share)
        kinds = np.select([is_resized, is_altered], ["resized", "altered"], "")
        # Near even in a crowd: other light changes all of a picture, and an object one spot.
        is_relit = ~has_moved & is_one_hue & (misfit < _MAX_RELIT_MISFIT) & (peak < _MAX_RELIT_PEAK)
        is_relit &= np.abs(_grey(ones) - _grey(others)).mean(axis=(1, 2)) > _MIN_RELIT_CHANGE
        for at in np.flatnonzero(is_resized | is_relit | (misfit < _MAX_NEAR_MISFIT * own_share)):
            one, other = sorted(part[at, :2].tolist())
            found.append((not kinds[at], misfit[at], Copy(one, other, str(kinds[at]))))
    best: dict[tuple[int, int], Copy] = {}
    for *_, pair in sorted(found):
        best.setdefault(pair[:2], pair)
    return list(best.values())


def _against_crowd(thumbnails: Pixels, rows: Positions, lookalikes: Positions) -> Floats:
    """[2, N]: each image's misfit and change from its lookalike; the greatest, if it has none."""
    own, theirs = thumbnails[rows], thumbnails[lookalikes]
    misfit = _misfit(_grey(theirs), _grey(own), _poses()[:1])[0]
    return np.where(lookalikes >= 0, [misfit, _change(theirs, own)], [[1], [255]])


def _propose(thumbnails: Pixels, rows: Positions) -> tuple[Positions, Positions]:
    """Rows of an original, a copy and a pose; and each image's `_CROWD`th lookalike, or -1."""
    poses = _poses()[: 2 if len(rows) > MAX_POSED else None]
    plain = np.concatenate([_outlines(thumbnails[part], poses[:1])[:, 0] for part in _chunks(rows)])
    centres = plain[::_CELL]
    cell_of = (plain @ centres.T).argmax(axis=1)
    cells = {cell: (rows[cell_of == cell], plain[cell_of == cell]) for cell in np.unique(cell_of)}
    crowd_of, proposed = np.full(len(thumbnails), -1), []
    for part in _chunks(rows, 1024):
        outlines = _outlines(thumbnails[part], poses)
        asked = (outlines @ centres.T).argmax(axis=2)
        likeness, partners = np.zeros(asked.shape), np.zeros_like(asked)
        for cell, (members, theirs) in cells.items():
            for image, pose in map(np.transpose, _chunks(np.argwhere(asked == cell))):
                scores = outlines[image, pose] @ theirs.T
                scores[part[image, None] == members] = -1
                likeness[image, pose] = scores.max(axis=1)
                partners[image, pose] = members[scores.argmax(axis=1)]
                if len(members) > _CROWD:
                    ranked = np.argpartition(scores[pose == 0], -_CROWD, axis=1)
                    crowd_of[part[image[pose == 0]]] = members[ranked[:, -_CROWD]]
        for _ in range(_PARTNERS):
            best = np.arange(len(part)), likeness.argmax(axis=1)
            candidates = np.column_stack([part, partners[best], best[1]])
            proposed.append(candidates[likeness[best] > _MIN_OUTLINE_LIKENESS])
            likeness[partners == partners[best][:, None]] = 0
    return np.concatenate(proposed), crowd_of


def _outlines(thumbnails: Pixels, poses: Floats) -> Floats:
    """[N, poses, points]: the coarse pattern of each image's middle, in each pose."""
    grey = _grey(thumbnails)
    band = _blurred(grey, 1.4) - _blurred(grey, 4.5)
    points = (poses @ _disc(8, 0.8)).swapaxes(0, 1).reshape(1, 2, -1)
    return _unit(_sample(band, points).reshape(len(grey), len(poses), -1))


def _aligned(originals: Floats, copies: Floats, poses: Floats) -> Floats:
    """The poses, refined by Lucas and Kanade's method in its inverse compositional form."""
    points = _disc(16, 0.8)
    for fine, coarse, steps in ((1.2, 4, 4), (0.8, 2, 3)):
        source, target = (_blurred(g, fine) - _blurred(g, coarse) for g in (originals, copies))
        wanted = _sample(target, points[None, :2])
        length = np.maximum(np.linalg.norm(wanted, axis=1, keepdims=True), 1)
        gradient = np.gradient(target, 2 / (SIDE - 1), axis=(1, 2))
        slopes = [_sample(slope, points[None, :2]) / length for slope in gradient]
        jacobian = np.stack([slope * axis for slope in slopes for axis in points], axis=1)
        solver = np.linalg.inv(jacobian @ jacobian.mT + np.eye(6, dtype=np.float32) / 100)
        wanted = _unit(wanted)
        for _ in range(steps):
            error = _unit(_sample(source, poses @ points)) - wanted
            step = (solver @ (jacobian @ error[..., None])).reshape(-1, 2, 3).clip(-0.15, 0.15)
            poses = poses - poses[..., :2] @ step
    return poses


def _misfit(originals: Floats, copies: Floats, poses: Floats) -> tuple[Floats, Floats]:
    """The share of the copy's fine detail that the posed original does not explain, from 0 to 1.

    Second, the share of that which lies in its worst pixel.
    """
    grid = np.stack([*np.meshgrid(_AXIS, _AXIS, indexing="ij"), np.ones((SIDE, SIDE), np.float32)])
    places = poses @ grid.reshape(3, -1)
    posed = _sample(originals, places).reshape(-1, SIDE, SIDE)
    is_inside = np.linalg.norm(places, axis=1).reshape(-1, SIDE, SIDE) < 0.95
    shared = (is_inside & (np.hypot(*grid[:2]) < 0.95)).astype(np.float32)
    weights = {sigma: _blurred(shared, sigma) + 1e-6 for sigma in (0.4, 0.8, 1.1, 1.6)}

    def band(grey: Floats, *sigmas: float) -> Floats:
        fine, coarse = (_blurred(grey * shared, sigma) / weights[sigma] for sigma in sigmas)
        return ((fine - coarse) * shared).reshape(len(grey), -1)

    # Each band has its own gain, as zooming and resampling change the sharpness.
    bands = np.stack([band(posed, *sigmas) for sigmas in itertools.pairwise(weights)], axis=1)
    detail = band(copies, 0.8, 1.6)[..., None]
    gains = np.linalg.solve(bands @ bands.mT + np.eye(3, dtype=np.float32) / 10, bands @ detail)
    errors = np.abs(detail - bands.mT @ gains)
    left, whole = (np.linalg.norm(part, axis=(1, 2)) + 1 for part in (errors, detail))
    return left / whole, errors.max(axis=(1, 2)) / left


def _change(one: Pixels, other: Pixels) -> Floats:
    """The greatest difference at any pixel, in levels. Colour counts less, as JPEG blurs it."""
    difference = one.astype(np.float32) - other
    worst = np.maximum(np.abs(_grey(difference)), np.abs(difference).max(axis=3) / 3)
    return worst.max(axis=(1, 2))


@functools.cache
def _poses() -> Floats:
    """[poses, 2, 3]: maps from a copy's coordinates to its original's. The first is no change."""
    poses = []
    for zoom in (1, 0.85, 0.72):
        for angle in np.radians([0, -10, 10, -20, 20]):
            cos, sin = zoom * np.cos(angle), zoom * np.sin(angle)
            shifts = (0,) if angle or zoom == 1 else (0, 0.7 * (zoom - 1), 0.7 * (1 - zoom))
            for down, across in itertools.product(shifts, shifts):
                poses += [[[cos, -sin * way, down], [sin, cos * way, across]] for way in (1, -1)]
    poses += [[[-1, 0, 0], [0, way, 0]] for way in (1, -1)]
    poses += [[[0, a, 0], [b, 0, 0]] for a, b in itertools.product((1, -1), repeat=2)]
    return np.array(poses, np.float32)


def _disc(side: int, radius: float) -> Floats:
    """[3, points]: a grid's points, less the corners, which turning fills with anything."""
    down, across = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j].reshape(2, -1)
    points = np.stack([radius * down, radius * across, np.ones(side * side)])
    return points[:, np.hypot(down, across) <= 1.03].astype(np.float32)


@functools.cache
def _blur(sigma: float) -> Floats:
    from scipy.ndimage import gaussian_filter1d

    return gaussian_filter1d(np.eye(SIDE, dtype=np.float32), sigma, axis=0, mode="nearest")


def _blurred(images: Floats, sigma: float) -> Floats:
    return _blur(sigma) @ images @ _blur(sigma).T


def _grey(thumbnails: Pixels | Floats) -> Floats:
    return np.matmul(thumbnails, np.array([0.3, 0.5, 0.2], np.float32))


def _sample(images: Floats, points: Floats) -> Floats:
    """[N, SIDE, SIDE] at [N, 2, points], bilinearly."""
    places = ((points + 1) * ((SIDE - 1) / 2)).clip(0, SIDE - 1.001)
    whole = np.floor(places)
    (down, across), flat = (places - whole).swapaxes(0, 1), images.ravel()
    first = (whole[:, 0] * SIDE + whole[:, 1]).astype(np.intp)
    first = first + SIDE * SIDE * np.arange(len(images))[:, None]
    above, below = (flat[at] * (1 - across) + flat[at + 1] * across for at in (first, first + SIDE))
    return above + (below - above) * down


def _unit(rows: Floats) -> Floats:
    """With no mean, and a length of 1 unless it is flat."""
    centred = rows - rows.mean(axis=-1, keepdims=True)
    return centred / np.maximum(np.linalg.norm(centred, axis=-1, keepdims=True), 1)


def _chunks(rows: Positions, size: int = _CHUNK) -> Iterator[Positions]:
    return (rows[start : start + size] for start in range(0, len(rows), size))
