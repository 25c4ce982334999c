import io

import numpy as np
import pytest
from image_files import encode
from PIL import Image, ImageEnhance, ImageOps

from fc_tf.data.images import copies, decode


def photo(seed, side=128):
    """With detail at every scale."""
    rng = np.random.default_rng(seed)
    layers = (rng.integers(0, 256, (n, n, 3), np.uint8) for n in (4, 8, 16))
    smooth = [np.asarray(Image.fromarray(layer).resize((side, side))) for layer in layers]
    return Image.fromarray(np.mean(smooth, axis=0).astype(np.uint8))


def search(images):
    files = [encode(image, "JPEG", quality=90) for image in images]
    thumbnails = np.stack([copies.thumbnail(decode(io.BytesIO(file))) for file in files])
    return copies.find_copies(np.array([files.index(f) for f in files], np.uint64), thumbnails)


def frames(count, side):
    rng = np.random.default_rng(0)
    for seed in range(count):
        frame = photo(999, 256)
        frame.paste(photo(seed, side), rng.integers(0, 256 - side, 2).tolist())
        yield frame


CHANGES = {
    "identical": ("identical", lambda image: image),
    "smaller": ("resized", lambda image: image.resize((90, 90))),
    "mirrored": ("altered", ImageOps.mirror),
    "on its side": ("altered", lambda image: image.rotate(90)),
    "turned": ("altered", lambda image: image.rotate(12, Image.Resampling.BICUBIC)),
    "cropped": ("altered", lambda image: image.crop((6, 14, 116, 124))),
}


@pytest.mark.parametrize("change", CHANGES)
def test_each_kind_of_copy_is_named_and_grouped(change):
    kind, altered = CHANGES[change]
    originals = [photo(seed) for seed in range(30)]
    found = search([*originals, altered(originals[3])])
    assert found.pairs == [(3, 30, kind)]
    assert found.groups[3] == found.groups[30] and len(set(found.groups)) == 30


@pytest.mark.parametrize("side", [3, 24, 60])
def test_a_fixed_cameras_frames_are_no_copies_and_no_group(side):
    found = search(frames(24, side))
    assert not found.pairs
    assert np.bincount(found.groups).max() <= 4


def test_a_turned_frame_is_not_called_a_copy_of_every_frame():
    still = list(frames(24, 10))
    found = search([*still, ImageOps.mirror(still[5]), *map(photo, range(20))])
    assert set(found.pairs) <= {(5, 24, "altered")}
    assert np.bincount(found.groups).max() <= 4


def test_a_dozen_exposures_of_one_picture_are_one_group():
    exposures = map(ImageEnhance.Brightness(photo(0)).enhance, np.linspace(0.7, 1.1, 12))
    groups = search([*exposures, *map(photo, range(1, 20))]).groups
    assert len(set(groups[:12])) == 1 and len(set(groups)) == 20


def test_a_pan_does_not_chain_into_one_group():
    wide = Image.fromarray(np.hstack([photo(seed) for seed in range(6)]))
    found = search(wide.crop((left, 0, left + 128, 128)) for left in range(0, 600, 6))
    assert 1 < np.bincount(found.groups).max() <= copies.MAX_GROUP


def test_copies_are_found_without_comparing_all_pairs(monkeypatch):
    monkeypatch.setattr(copies, "_CELL", 50)
    originals = [photo(seed, 48) for seed in range(300)]
    found = search([*originals, *map(ImageOps.mirror, originals[:40])])
    assert len(found.pairs) >= 38 and all(other == 300 + one for one, other, _ in found.pairs)


@pytest.mark.parametrize("count", [0, 1, 3])
def test_blank_images_are_nobodys_copies(count):
    blank = np.zeros((count, *copies.THUMBNAIL_SHAPE), np.uint8)
    found = copies.find_copies(np.arange(count, dtype=np.uint64), blank)
    assert not found.sets() and len(set(found.groups)) == count
