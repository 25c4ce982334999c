"""Deep samples, colour profiles, other formats and large files."""

import io
import sys

import numpy as np
import pillow_heif
import pytest
from image_files import COLOUR, GREY, claiming, dicom, encode, exif, png, scene, tiff
from imagecodecs import cms_profile
from PIL import Image

import fc_tf
from fc_tf.data.images import formats
from fc_tf.data.images.decoder import UnreadableImage, decode
from fc_tf.data.images.preprocess import Preprocess

COLOURED = scene().astype(np.int32)
GREYS = COLOURED[..., 0]


def decoded(content):
    return decode(io.BytesIO(content)).astype(int)


DEEP = {
    "10 bits in 16": (png(4 * GREYS, 16, GREY), GREYS),
    "12 bits in 16, in colour": (png(16 * COLOURED, 16, COLOUR), COLOURED),
    "all 16 bits": (png(257 * COLOURED, 16, COLOUR), COLOURED),
    "thermal": (tiff(np.uint16(29_000 + 4 * GREYS)), GREYS),
    "signed": (tiff(np.int16(8 * GREYS - 1000)), GREYS),
    "floats to 1": (tiff(np.float32(COLOURED / 255), photometric="rgb"), COLOURED),
    "floats in kelvin": (tiff(np.float32(280 + GREYS / 10)), GREYS),
    "DICOM": (dicom(np.uint16(4 * GREYS)), GREYS),
    "inverted DICOM": (dicom(np.uint16(4095 - 4 * GREYS), "MONOCHROME1"), GREYS),
}


@pytest.mark.parametrize("kind", DEEP)
def test_deep_images_keep_their_contrast(kind):
    content, expected = DEEP[kind]
    assert np.abs(decoded(content) - np.atleast_3d(expected)).max() <= 1


def test_a_hot_pixel_or_a_gap_does_not_set_the_scale():
    samples = np.float32(GREYS + 1000)
    samples[0, 0], samples[0, 1] = 60_000, np.nan
    assert np.abs(decoded(tiff(samples))[1:, :, 0] - GREYS[1:]).mean() < 2


def test_a_model_saves_its_window_so_that_absolute_levels_count(tmp_path):
    import keras

    def frames(level, seeds):
        return [Image.fromarray(np.uint16(level) + scene(seed)[..., 0]) for seed in seeds]

    layers = [keras.layers.Rescaling(1 / 255, -0.5), keras.layers.GlobalAveragePooling2D()]
    mean = keras.Sequential([keras.Input((8, 8, 3)), *layers])
    images, labels = frames(29_000, range(3)) + frames(31_000, range(3)), [0, 0, 0, 1, 1, 1]
    fc_tf.fit(images, labels, model=mean, engine="float32").save(tmp_path / "model")
    model, new = fc_tf.load(tmp_path / "model"), frames(29_000, [7]) + frames(31_000, [7])
    assert model.predict(new)["label"].tolist() == [0, 1]
    np.testing.assert_array_equal(*(one.pixels for one in Preprocess(8).prepare(new)))


def test_a_colour_profile_is_applied():
    primaries = [0.64, 0.33, 1, 0.30, 0.60, 1, 0.15, 0.06, 1]
    linear = cms_profile("rgb", whitepoint=[0.3127, 0.329, 1], primaries=primaries, gamma=1.0)
    light = COLOURED / 255
    srgb = 255 * np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    assert np.abs(decoded(encode(scene(), "PNG", icc_profile=linear)) - srgb).mean() < 1.5
    np.testing.assert_array_equal(decoded(encode(scene(), "PNG", icc_profile=b"junk")), COLOURED)


def test_heic_is_read_or_its_package_named(monkeypatch):
    pillow_heif.from_pillow(Image.fromarray(scene())).save(file := io.BytesIO(), quality=95)
    assert np.abs(decode(file) - COLOURED).mean() < 6
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(UnreadableImage, match=r"pillow-heif; pip install .fc_tf\[heic"):
        decode(file)


def test_an_oddly_typed_exif_tag_spoils_nothing():
    turned = decoded(encode(scene(), "JPEG", exif=exif(6)))
    np.testing.assert_array_equal(turned, np.rot90(decoded(encode(scene(), "JPEG")), -1))


def test_each_side_has_a_limit_and_a_jpeg_a_higher_one_in_all():
    with pytest.raises(UnreadableImage, match="a side is over the limit of 30,000"):
        decoded(png(GREYS, 8, GREY, size=(3_000_000, 1)))
    with pytest.raises(UnreadableImage, match="limit of 250 million"):
        decoded(claiming(encode(scene(), "JPEG"), 20_000, 20_000))


def test_a_large_photograph_is_decoded_at_an_eighth():
    photo = io.BytesIO(encode(Image.fromarray(scene()).resize((4000, 3000), 0), "JPEG"))
    assert Preprocess(224).read(photo).pixels.shape == (375, 500, 3)


def test_a_pillow_without_avif_names_a_stray_file(monkeypatch):
    Image.init()
    monkeypatch.delitem(Image.OPEN, "AVIF")
    monkeypatch.setattr(formats, "pillow_formats", formats.pillow_formats.__wrapped__)
    with pytest.raises(UnreadableImage, match="not an image"):
        decoded(b"some notes")
