import functools
import io

import numpy as np
import pytest
import tensorflow as tf
from image_files import (
    COLOUR,
    COLOUR_ALPHA,
    GREY,
    GREY_ALPHA,
    PALETTE,
    claiming,
    encode,
    exif,
    png,
    scene,
)
from PIL import Image

from fc_tf.data.images import graph
from fc_tf.data.images.intensity import Window
from fc_tf.data.images.preprocess import Preprocess
from fc_tf.migrations import first_release_preprocess

PLAIN = Preprocess(24)
WINDOWED = Preprocess(24, window=Window(29_100, 29_900))
RGB = scene()
WIDE = RGB.astype(np.uint16)
JPEG = encode(RGB, "JPEG")


@functools.cache
def traced(preprocess):
    files = tf.TensorSpec([None], tf.string)
    return tf.function(
        lambda image_bytes: graph.prepare(image_bytes, preprocess), [files], autograph=False
    )


def assert_as_the_commands(files, preprocess=PLAIN, tolerance=0):
    pixels, status = traced(preprocess)(files)
    assert status.numpy().tolist() == [b"ok"] * len(files)
    expected = [prepared.pixels for prepared in preprocess.prepare(map(io.BytesIO, files))]
    np.testing.assert_allclose(pixels.numpy().astype(int), expected, atol=tolerance)


@pytest.mark.parametrize("file_format", ["JPEG", "PNG"])
@pytest.mark.parametrize("order", "<>")
def test_exif_rotation_is_applied(file_format, order):
    tags = [exif(turn, order) for turn in range(10)] + [exif(6, order, "B"), exif(8, order, "I")]
    assert_as_the_commands([encode(RGB, file_format, exif=tag) for tag in tags])


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_damaged_or_embedded_exif_turns_nothing():
    tags = [exif(6)[:length] for length in (7, 12, 15)] + [exif(6)[:10] + b"\xff" * 30]
    files = [encode(RGB, "JPEG", exif=tag) for tag in tags]
    assert_as_the_commands([*files, JPEG + encode(RGB, "JPEG", exif=exif(6))])


def test_jpegs_of_every_mode():
    image = Image.fromarray(RGB)
    assert_as_the_commands([encode(image.convert("L"), "JPEG"), encode(RGB, "JPEG", progressive=1)])
    assert_as_the_commands([encode(image.convert("CMYK"), "JPEG")], tolerance=1)


@pytest.mark.parametrize("bits", [1, 2, 4, 8])
def test_pngs_of_few_bits(bits):
    levels = RGB[..., 0] >> (8 - bits)
    palette = np.random.default_rng(0).bytes(3 * 2**bits)
    files = [png(levels, bits, GREY), png(levels, bits, PALETTE, PLTE=palette)]
    assert_as_the_commands([*files, png(levels, bits, PALETTE, PLTE=palette, tRNS=b"\x00\x80")])


def test_transparency_lies_on_white():
    alpha = scene(1)[..., :1]
    files = [png(np.dstack([RGB, alpha]), 8, COLOUR_ALPHA), png(RGB[..., :2], 8, GREY_ALPHA)]
    assert_as_the_commands([*files, png(RGB[..., 0], 8, GREY, tRNS=b"\0\0")])


@pytest.mark.parametrize(
    "preprocess",
    [PLAIN, WINDOWED, first_release_preprocess(24)],
    ids=["bare", "window", "released"],
)
def test_pngs_of_16_bits(preprocess):
    thermal = WIDE * 4 + 29_000
    hot_pixel = thermal[..., 0].copy()
    hot_pixel[0, 0] = 65_535
    grey = [png(one, 16, GREY) for one in (WIDE[..., 0] * 257, WIDE[..., 0] * 16, hot_pixel)]
    with_alpha = png(np.dstack([thermal, WIDE[..., :1] * 257]), 16, COLOUR_ALPHA)
    assert_as_the_commands([*grey, png(thermal, 16, COLOUR), with_alpha], preprocess)


def test_a_png_of_another_depth_leaves_the_window_alike():
    files = [png(WIDE[..., 0] * gain, 16, GREY) for gain in (1, 8, 16, 24, 64, 257)]
    assert_as_the_commands(files, Preprocess(24, window=Window(0, 4080, min_peak=1000)))


@pytest.mark.parametrize("bands", [(4,), (3, 2, 1)])
def test_bands_are_chosen_alike(bands):
    chosen, rgba = Preprocess(24, bands=bands), np.dstack([WIDE, scene(1)[..., 0]])
    files = [png(rgba, 8, COLOUR_ALPHA), png(rgba * 16, 16, COLOUR_ALPHA)]
    assert_as_the_commands([*files, png(rgba[..., 2:] * 257, 16, GREY_ALPHA)], chosen)
    if 4 in bands:
        assert traced(chosen)([JPEG])[1].numpy().tolist() == [b"unreadable"]
    else:
        assert_as_the_commands([JPEG, png(RGB[..., 0], 8, GREY)], chosen)


@pytest.mark.parametrize(("width", "height"), [(2400, 1700), (25_000, 170)])
def test_a_large_jpeg_is_reduced_alike(width, height):
    noise = np.random.default_rng(0).integers(0, 64, (height, width, 1), np.uint8)
    assert_as_the_commands([encode(scene(0, width, height) // 2 + noise, "JPEG", exif=exif(6))])


def test_bad_images_get_a_status_and_spare_their_batch():
    sound = encode(RGB, "PNG")
    cases = {
        JPEG: b"ok",
        b"": b"unreadable",
        b"<html>This picture has moved to another address.</html>": b"unreadable",
        JPEG[:20]: b"unreadable",
        JPEG[:-200]: b"unreadable",
        sound[:-200]: b"unreadable",
        encode(RGB, "GIF"): b"unreadable",
        png(RGB, 8, COLOUR, size=(6000, 6000)): b"too_large",
        png(RGB, 8, COLOUR, size=(3_000_000, 1)): b"too_large",
        claiming(JPEG, 12_000, 12_000): b"too_large",
        sound: b"ok",
    }
    pixels, status = traced(PLAIN)(list(cases))
    assert status.numpy().tolist() == list(cases.values())
    assert not pixels[1:-1].numpy().any()
    np.testing.assert_array_equal(pixels.numpy()[[0, -1]], traced(PLAIN)([JPEG, sound])[0])
