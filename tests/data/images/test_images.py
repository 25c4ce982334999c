import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from fc_tf.data.images import decoder as images
from fc_tf.data.images.graph import resize
from fc_tf.data.images.preprocess import Preprocess
from fc_tf.data.readers.walk import find_images

RGB = np.random.default_rng(0).integers(0, 256, (9, 14, 3), np.uint8)
GREY = RGB[..., 0]


@pytest.mark.parametrize(
    ("mode", "file_format"),
    [
        *(("RGB", name) for name in ("PNG", "GIF", "BMP", "TIFF", "WEBP")),
        *(("RGBA", name) for name in ("PNG", "TIFF", "WEBP")),
        *(("P", name) for name in ("PNG", "BMP")),
        ("CMYK", "TIFF"),
    ],
)
def test_every_lossless_form_gives_the_same_pixels(tmp_path, mode, file_format):
    image = Image.fromarray(RGB)
    path = tmp_path / "été 1.JPG"
    (image.quantize() if mode == "P" else image.convert(mode)).save(
        path, file_format, lossless=True
    )
    np.testing.assert_array_equal(images.decode(path), RGB)


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_jpeg_keeps_its_colours(tmp_path, mode):
    Image.new("RGB", (8, 8), (200, 30, 90)).convert(mode).save(tmp_path / "a.jfif", quality=100)
    np.testing.assert_allclose(images.decode(tmp_path / "a.jfif")[4, 4], (200, 30, 90), atol=2)


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
@pytest.mark.parametrize("stored", [GREY, GREY.astype(np.uint16) * 257], ids=["8", "16"])
def test_grey_of_any_depth(tmp_path, stored, suffix):
    Image.fromarray(stored).save(tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(images.decode(tmp_path / f"a.{suffix}"), np.dstack([GREY] * 3))


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
def test_exif_rotation_is_applied(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6  # Shown turned a quarter clockwise.
    Image.fromarray(np.rot90(RGB)).save(tmp_path / f"a.{suffix}", exif=exif, lossless=True)
    np.testing.assert_array_equal(images.decode(tmp_path / f"a.{suffix}"), RGB)


def test_transparent_pixels_are_white(tmp_path):
    Image.new("RGBA", (2, 2), (0, 0, 0, 0)).save(tmp_path / "a.png")
    assert images.decode(tmp_path / "a.png").min() == 255


def test_a_huge_image_is_refused_from_its_header(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5 9000 9000 255\n")
    with pytest.raises(images.UnreadableImage, match=r"a\.pgm: over the limit of 80 million"):
        images.decode(tmp_path / "a.pgm")


def test_junk_is_ignored_and_images_are_found_under_any_name(tmp_path, draw):
    wanted = [tmp_path / name for name in ("a.PNG", "b/no_extension", "b/wrong.dat")]
    hidden = [tmp_path / name for name in ("._a.png", ".git/a.png", "__MACOSX/a.png", "Thumbs.db")]
    for path in wanted + hidden:
        draw(path)
    (tmp_path / "notes.txt").write_text("BMW photographs, taken in the spring of last year")
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    assert find_images(tmp_path) == wanted
    assert find_images(wanted[0]) == wanted[:1]


def test_images_are_resized_in_order_and_broken_files_keep_their_place(tmp_path, draw):
    paths = [tmp_path / f"{index}.png" for index in range(70)]
    pixels = [draw(path) for path in paths]
    paths[0].write_bytes(paths[0].read_bytes()[:100])
    paths[1].write_bytes(b"")
    cut, empty, *sound = Preprocess(5).prepare(paths)
    expected = resize(tf.constant(np.stack(pixels[2:])), 5)
    np.testing.assert_array_equal([prepared.pixels for prepared in sound], expected)
    assert str(paths[0]) in str(cut) and str(paths[1]) in str(empty)
