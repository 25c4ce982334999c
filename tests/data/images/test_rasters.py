"""Maps, scans and stacks: gaps, other depths, further bands and further frames."""

import io
import sys

import numpy as np
import pydicom
import pytest
from image_files import COLOUR, GREY, dicom, encode, png, scene, tiff
from PIL import Image
from pydicom.data import get_testdata_file

from fc_tf import migrations
from fc_tf.data.images import decode, formats
from fc_tf.data.images.decoder import UnreadableImage
from fc_tf.data.images.preprocess import Preprocess, doubt_warnings
from fc_tf.utils.errors import UserError

RGB = scene()
GREYS = RGB[..., 0].astype(np.int32)
OTHER = scene(1)[..., 0]
PLAIN = Preprocess(8)


def bordered(samples, value, dtype):
    return np.pad(samples.astype(dtype), 6, constant_values=value)


def geotiff(samples, value, dtype):
    return tiff(bordered(samples, value, dtype), extratags=[(42113, "s", 0, str(value), True)])


def assert_grey(pixels, expected=GREYS):
    np.testing.assert_allclose(pixels[..., 0].astype(int), expected, atol=1)


GAPS = {
    "the greatest": geotiff(16 * GREYS, 65535, np.uint16),
    "zero": geotiff(29_000 + GREYS, 0, np.uint16),
    "negative": geotiff(GREYS, -500, np.int16),
    "a float": geotiff(GREYS + 300, 1e20, np.float32),
    "NaN": geotiff(GREYS + 300, np.nan, np.float32),
    "untagged": tiff(bordered(GREYS, -9999, np.float32)),
    "padding": dicom(bordered(GREYS - 88, -2000, np.int16), PixelPaddingValue=-2000),
    "padding, in its window": dicom(
        bordered(GREYS - 88, -2000, np.int16),
        PixelPaddingValue=-2000,
        WindowCenter=40,
        WindowWidth=256,
    ),
    "a range of padding": dicom(
        bordered(GREYS, (3000, 3500), np.uint16),
        PixelPaddingValue=3000,
        PixelPaddingRangeLimit=4000,
        RescaleSlope=2,
        RescaleIntercept=-1000,
    ),
}


@pytest.mark.parametrize("kind", GAPS)
def test_a_border_without_data_sets_no_scale_and_no_window(kind):
    fitted = PLAIN.fitted_to([GAPS[kind]])
    for pixels in (decode(GAPS[kind]), fitted.read(GAPS[kind]).pixels):
        assert_grey(pixels[6:-6, 6:-6])
        assert not pixels[:6].any()


def test_a_deflated_scan_is_read_unless_it_inflates_past_the_limit(monkeypatch):
    record = pydicom.dcmread(io.BytesIO(dicom(np.uint16(4 * GREYS))))
    record.file_meta.TransferSyntaxUID = pydicom.uid.DeflatedExplicitVRLittleEndian
    record.EncapsulatedDocument = bytes(3 * 10**6)
    record.save_as(file := io.BytesIO())
    assert_grey(decode(file.getvalue()))
    monkeypatch.setattr(formats, "MAX_INFLATED_BYTES", 2 * 10**6)
    with pytest.raises(UnreadableImage, match="over the limit of 2 MB"):
        decode(file.getvalue())


def test_a_scans_own_window_or_table_says_what_is_shown():
    samples = np.uint16(4 * GREYS)
    narrow = {"WindowCenter": [128, 900], "WindowWidth": [256, 10]}
    assert_grey(decode(dicom(samples, **narrow)), samples.clip(0, 255))
    assert_grey(decode(dicom(samples, "MONOCHROME1", **narrow)), 255 - samples.clip(0, 255))
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [1024, 0, 10])
    table.add_new("LUTData", "US", list(range(1023, -1, -1)))
    assert_grey(decode(dicom(samples, VOILUTSequence=[table])), 255 - GREYS)
    for useless in ((30_000, 10), (128, 0)):
        assert_grey(decode(dicom(samples, WindowCenter=useless[0], WindowWidth=useless[1])))


@pytest.mark.parametrize(
    ("packed", "plain"),
    [
        ("MR_small_jpeg_ls_lossless.dcm", "MR_small.dcm"),
        ("SC_rgb_jpeg_gdcm.dcm", "SC_rgb_rle.dcm"),
    ],
)
def test_lossless_scans_are_read(packed, plain):
    pixels = (decode(get_testdata_file(name, download=False)) for name in (packed, plain))
    np.testing.assert_array_equal(*pixels)


def at_depth(gain, seeds):
    return [png(gain * scene(seed)[..., 0].astype(int), 16, GREY) for seed in seeds]


@pytest.mark.parametrize(("trained", "met"), [(16, 257), (257, 16), (4, 16), (257, 64)])
def test_an_image_of_another_depth_keeps_its_contrast(trained, met):
    fitted = PLAIN.fitted_to(at_depth(trained, range(3)))
    picture = fitted.read(*at_depth(met, [0]))
    assert_grey(picture.pixels)
    assert "another depth" in picture.doubts[0]


def test_sources_of_different_depths_share_no_window():
    images = at_depth(16, [0, 1]) + at_depth(257, [0, 1])
    assert_grey(PLAIN.fitted_to(images, "aabb").read(images[0]).pixels)


def test_dark_images_stay_dark_if_training_had_such_and_bright_ones_are_counted():
    dark, bright, brighter = (at_depth(gain, [0])[0] for gain in (8, 128, 250))
    fitted = PLAIN.fitted_to([dark, bright, dark, bright], "aabb")
    assert_grey(fitted.read(dark).pixels, GREYS / 16)
    images = [dark, bright, brighter, brighter]
    doubts = [one.doubts for one in fitted.prepare(images)]
    (warning,) = doubt_warnings(zip(images, doubts, strict=True))
    assert warning.startswith("2 images largely outside the training images' levels of 0 to 32640")


def test_a_model_of_the_last_release_reads_a_border_as_it_was_fitted_to():
    stored = {"size": 8, "corrected": True, "window": {"low": 0, "high": 65535, "floats": False}}
    former = migrations.stored_preprocess(stored)
    assert_grey(former.read(GAPS["the greatest"]).pixels, bordered(GREYS / 16.06, 255, float))
    assert migrations.stored_preprocess(former.to_json()) == former


def with_band(count, gain=1, **options):
    """Its last band is `OTHER`."""
    samples = np.dstack([*[GREYS] * (count - 1), OTHER]) * gain
    return tiff(samples.astype(np.uint8 if gain == 1 else np.uint16), **options)


BANDS = {
    "two": (2, with_band(2, photometric="minisblack", planarconfig="contig")),
    "four": (4, with_band(4, photometric="rgb", extrasamples=["unspecified"])),
    "four, deep": (4, with_band(4, 257, photometric="rgb", extrasamples=["unspecified"])),
    "marked as opacity": (4, with_band(4, photometric="rgb", extrasamples=["unassalpha"])),
    "thirteen": (13, with_band(13, 257, photometric="minisblack", planarconfig="contig")),
}


@pytest.mark.parametrize("kind", BANDS)
def test_a_dropped_band_is_told_of_and_can_be_chosen(kind):
    count, file = BANDS[kind]
    first, chosen = PLAIN.read(file), Preprocess(8, bands=(count,)).read(file)
    assert_grey(first.pixels)
    assert f"`bands={count}`" in first.doubts[0]
    assert_grey(chosen.pixels, OTHER)
    assert not chosen.doubts
    with pytest.raises(UnreadableImage, match=f"band 14 is read.* only {count}"):
        Preprocess(8, bands=(14, 2, 1)).read(file)


@pytest.mark.parametrize("gain", [1, 257])
def test_opacity_is_no_band(gain):
    samples = np.dstack([RGB, np.where(OTHER > 128, 255, 0)]) * gain
    picture = PLAIN.read(tiff(samples.astype("u1" if gain == 1 else "u2"), photometric="rgb"))
    assert_grey(picture.pixels, np.where(OTHER > 128, GREYS, 255))
    assert not picture.doubts


TWO = np.stack([GREYS, OTHER]).astype(np.uint8)
FRAMES = {
    **{
        kind: encode(TWO[0], kind, save_all=True, append_images=[Image.fromarray(TWO[1])])
        for kind in ("TIFF", "GIF", "PNG")
    },
    "deep TIFF": tiff(TWO * np.uint16(257)),
    "DICOM": dicom(TWO * np.uint16(4)),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_a_further_frame_is_told_of_and_can_be_chosen(kind):
    first, second = (Preprocess(8, frame=frame).read(FRAMES[kind]) for frame in (None, 2))
    assert_grey(first.pixels)
    assert "`frame=2`" in first.doubts[0]
    assert_grey(second.pixels, OTHER)
    assert not second.doubts
    with pytest.raises(UnreadableImage, match="has only 2"):
        Preprocess(8, frame=3).read(FRAMES[kind])


def test_an_overview_is_no_further_page():
    import tifffile

    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        writer.write(RGB)
        writer.write(RGB[::2, ::2], subfiletype=1)
    assert not PLAIN.read(file).doubts


@pytest.mark.parametrize("choice", [{"bands": (1, 2)}, {"bands": (0,)}, {"frame": -1}])
def test_an_impossible_choice_is_refused(choice):
    with pytest.raises(UserError, match=f"`{next(iter(choice))}`"):
        Preprocess(8, **choice)


def test_only_deep_colour_needs_imagecodecs_and_its_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    assert_grey(decode(png(257 * GREYS, 16, GREY)))
    with pytest.raises(UnreadableImage, match=r"imagecodecs; pip install 'fc_tf\[codecs\]'"):
        decode(png(257 * RGB.astype(int), 16, COLOUR))


def test_a_message_holds_no_bytes_and_can_be_printed(tmp_path):
    with pytest.raises(UnreadableImage, match=r"^an image of 6,000 bytes: not an image"):
        decode(b"secret" * 1000)
    with pytest.raises(UnreadableImage, match=r"caf\\xe9\.png: No such file"):
        decode(tmp_path / "caf\udce9.png")
