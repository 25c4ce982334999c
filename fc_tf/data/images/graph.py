"""`Preprocess` as TensorFlow operations, for exports that take encoded images.

It gives the pixels of `Preprocess.prepare` for JPEG and PNG files with no colour profile.
"""

import functools
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from fc_tf.data.images.decoder import LARGE_JPEG
from fc_tf.data.images.formats import MAX_SIDE, ORIENTATION
from fc_tf.data.images.intensity import DIM, MAX_CLIPPED, NARROW, OUTLIERS, Window
from fc_tf.data.images.preprocess import Preprocess

OK, UNREADABLE, TOO_LARGE = "ok", "unreadable", "too_large"
MAX_PIXELS = 25_000_000
MAX_JPEG_PIXELS = 120_000_000
"""Lower than the commands' limits, as a server's memory is shared by all who call it."""

_RATIOS = (1, 2, 4, 8)
_LEVELS = 2**16
_PNG_START = b"\x89PNG"
_EXIF_START = b"Exif\0\0"
_APP1, _START_OF_SCAN = 0xFFE1, 0xFFDA
_ENTRY_BYTES = 12
_MAX_SEGMENTS = 1000


def resize(images: tf.Tensor, size: int) -> tf.Tensor:
    """uint8 images, one or a batch, to a square of uint8."""
    resized = tf.image.resize(images, (size, size), antialias=True)
    return tf.saturate_cast(tf.round(resized), tf.uint8)


def prepare(image_bytes: tf.Tensor, preprocess: Preprocess) -> tuple[tf.Tensor, tf.Tensor]:
    """From files, [N]: uint8 [N, size, size, 3], and a status for each. A bad one is black."""
    size = preprocess.size

    def refused(status: str) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.zeros([size, size, 3], tf.uint8), tf.constant(status)

    def decoded(file: tf.Tensor, sides: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        pixels = tf.cond(
            tf.io.is_jpeg(file),
            lambda: _chosen_bands(_jpeg(file, sides, preprocess), preprocess),
            lambda: _png(file, preprocess),
        )
        return tf.cond(
            tf.size(pixels) > 0,
            lambda: (resize(_upright(pixels, _orientation(file)), size), tf.constant(OK)),
            lambda: refused(UNREADABLE),
        )

    def prepared(file: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        is_jpeg = tf.io.is_jpeg(file)
        sides = tf.cond(is_jpeg, lambda: _jpeg_sides(file), lambda: _png_sides(file))
        most = tf.where(is_jpeg & preprocess.reduce_jpegs, MAX_JPEG_PIXELS, MAX_PIXELS)
        is_empty = (tf.reduce_min(sides) == 0) | _lacks_choice(file, preprocess)
        is_too_large = tf.reduce_max(sides) > MAX_SIDE
        is_too_large |= tf.reduce_prod(sides) > tf.cast(most, tf.int64)
        return tf.switch_case(
            tf.where(is_empty, 0, tf.where(is_too_large, 1, 2)),
            [lambda: refused(UNREADABLE), lambda: refused(TOO_LARGE), lambda: decoded(file, sides)],
        )

    outputs = (tf.TensorSpec([size, size, 3], tf.uint8), tf.TensorSpec([], tf.string))
    return tf.map_fn(prepared, image_bytes, parallel_iterations=2, fn_output_signature=outputs)


def if_ok(status: tf.Tensor, answers: tf.Tensor) -> tf.Tensor:
    """With zeros, or empty text, for the bad images."""
    is_ok = tf.reshape(status == OK, [-1] + [1] * (answers.shape.rank - 1))
    return tf.where(is_ok, answers, tf.zeros_like(answers))


def _attempt(
    read: Callable[[tf.Tensor], tf.Tensor], file: tf.Tensor, failure: tf.Tensor
) -> tf.Tensor:
    """Only a data set can catch an error in a graph. Each call builds it anew, so keep it small."""
    plain = tf.autograph.experimental.do_not_convert
    outcomes = tf.data.Dataset.from_tensors(file).map(plain(read)).ignore_errors()
    return outcomes.concatenate(tf.data.Dataset.from_tensors(failure)).take(1).get_single_element()


def _jpeg_sides(file: tf.Tensor) -> tf.Tensor:
    read = functools.partial(tf.io.extract_jpeg_shape, output_type=tf.int64)
    return _attempt(read, file, tf.zeros([3], tf.int64))[:2]


def _jpeg(file: tf.Tensor, sides: tf.Tensor, preprocess: Preprocess) -> tf.Tensor:
    """A large one is reduced as far as leaves no side under the model's. Empty if damaged."""

    def decode(ratio: int) -> tf.Tensor:
        options = {"channels": 3, "ratio": ratio, "dct_method": "INTEGER_ACCURATE"}
        nothing = tf.zeros([0, 0, 3], tf.uint8)
        return _attempt(functools.partial(tf.io.decode_jpeg, **options), file, nothing)

    is_reduced = (tf.reduce_prod(sides) > LARGE_JPEG) & preprocess.reduce_jpegs
    fits = tf.reduce_min(sides) // preprocess.size >= _RATIOS[1:]
    return tf.switch_case(
        tf.math.count_nonzero(fits & is_reduced, dtype=tf.int32),
        [functools.partial(decode, ratio) for ratio in _RATIOS],
    )


def _png(file: tf.Tensor, preprocess: Preprocess) -> tf.Tensor:
    """Empty if damaged."""

    def decode(dtype: tf.DType) -> tf.Tensor:
        read = functools.partial(tf.io.decode_png, channels=4, dtype=dtype)
        rgba = _attempt(read, file, tf.zeros([0, 0, 4], dtype))
        rgb = _chosen_bands(rgba, preprocess)
        pixels = rgb if dtype == tf.uint8 else from_16_bits(rgb, preprocess.window)

        def on_white() -> tf.Tensor:
            opacity = tf.cast(rgba[..., 3:], tf.float32) / dtype.max
            blended = tf.cast(pixels, tf.float32) * opacity + 255 * (1 - opacity)
            return tf.cast(tf.round(blended), tf.uint8)

        # To a PNG of under 8 bits that has no opacity, TensorFlow gives one of next to 0.
        is_blended = _png_has_opacity(file) & (not preprocess.bands)
        return tf.cond(is_blended, on_white, lambda: pixels)

    is_deep = (_png_bits(file) == 16) & preprocess.keep_contrast
    return tf.cond(is_deep, lambda: decode(tf.uint16), lambda: decode(tf.uint8))


def _lacks_choice(file: tf.Tensor, preprocess: Preprocess) -> tf.Tensor | bool:
    """Whether it lacks the frame or a band that is read. Only a PNG has a fourth band."""
    last_band = max(preprocess.bands, default=0)
    if last_band > 4 or (preprocess.frame or 1) > 1:
        return True
    return last_band == 4 and tf.io.is_jpeg(file) | ~_png_has_opacity(file)


def _chosen_bands(samples: tf.Tensor, preprocess: Preprocess) -> tf.Tensor:
    if not preprocess.bands:
        return samples[..., :3]
    positions = np.broadcast_to(preprocess.bands, 3) - 1
    # A file that lacks a band never gets here, but its branch must still be valid.
    return tf.gather(samples, np.minimum(positions, samples.shape[-1] - 1), axis=-1)


def from_16_bits(samples: tf.Tensor, window: Window | None) -> tf.Tensor:
    """One image's uint16 samples as uint8, by the rules of `intensity`."""
    low, high = _levels(samples)

    def on_its_own() -> tf.Tensor:
        uses_little = (high - low < NARROW * _LEVELS) | (high < DIM * _LEVELS)
        return tf.cond(
            (low < high) & uses_little,
            lambda: _stretch(samples, low, high),
            lambda: tf.cast(tf.bitwise.right_shift(samples, 8), tf.uint8),
        )

    if not window or window.floats:
        return on_its_own()
    values = tf.cast(samples, tf.float32)
    outside = tf.math.count_nonzero((values < window.near[0]) | (values > window.near[1]))
    clips = tf.cast(outside, tf.float64) > MAX_CLIPPED * tf.cast(tf.size(values), tf.float64)
    lowest, highest = window.widened(1)
    suits = ~(clips & ((low < lowest) | (high > highest)))
    suits &= tf.reduce_max(values) >= (window.min_peak or 0)
    return tf.cond(suits, lambda: _stretch(samples, window.low, window.high), on_its_own)


def _levels(samples: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """As `intensity.own_levels`."""
    counts = tf.math.bincount(tf.cast(tf.reshape(samples, [-1]), tf.int32), minlength=_LEVELS)
    last, skipped = tf.size(samples) - 1, tf.size(samples) // OUTLIERS
    ranked = tf.searchsorted(tf.cumsum(counts), [0, skipped, last - skipped, last], side="right")
    least, low, high, most = tf.unstack(tf.cast(ranked, tf.float32), 4)
    span = high - low
    return (
        tf.where((span == 0) | (least >= low - span), least, low),
        tf.where((span == 0) | (most <= high + span), most, high),
    )


def _stretch(samples: tf.Tensor, low: tf.Tensor | float, high: tf.Tensor | float) -> tf.Tensor:
    values = tf.clip_by_value(tf.cast(samples, tf.float32), low, high)
    return tf.cast(tf.round((values - low) / (high - low) * 255), tf.uint8)


def _upright(pixels: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    """As `formats.upright`."""

    def is_among(*values: int) -> tf.Tensor:
        return tf.reduce_any(tf.equal(orientation, values))

    turned = tf.transpose(pixels, tf.where(is_among(5, 6, 7, 8), [1, 0, 2], [0, 1, 2]))
    flipped = tf.boolean_mask([0, 1], [is_among(3, 4, 7, 8), is_among(2, 3, 6, 7)])
    return tf.ensure_shape(tf.reverse(turned, flipped), [None, None, 3])


# TensorFlow has no operation that reads a PNG's header, or EXIF.


def _png_sides(file: tf.Tensor) -> tf.Tensor:
    """int64 [2]; zeros if it is no PNG."""
    is_png = _has(file, 0, _PNG_START) & _has(file, 12, b"IHDR")
    return _number(file, [16, 20], 4) * tf.cast(is_png, tf.int64)


def _png_bits(file: tf.Tensor) -> tf.Tensor:
    return _number(file, 24, 1)


def _png_has_opacity(file: tf.Tensor) -> tf.Tensor:
    has_channel = _number(file, 25, 1) >= 4
    before_pixels = _split(file, b"IDAT")[0]
    return has_channel | (tf.size(_split(before_pixels, b"tRNS")) > 1)


def _orientation(file: tf.Tensor) -> tf.Tensor:
    """EXIF's number for it, or 0."""
    exif = tf.cond(tf.io.is_jpeg(file), lambda: _jpeg_exif(file), lambda: _png_exif(file))
    is_little = _has(exif, 0, b"II*\0")
    directory = _number(exif, 4, 4, is_little)
    entries = directory + 2 + _ENTRY_BYTES * tf.range(_number(exif, directory, 2, is_little))
    # It should be of 2 bytes, TIFF's type 3, but some cameras write 1 or 4.
    kinds = _number(exif, entries + 2, 2, is_little)
    last_byte = tf.gather(tf.constant([0, 0, 0, 1, 3], tf.int64), tf.minimum(kinds, 4))
    values = _number(exif, entries + 8 + last_byte * tf.cast(~is_little, tf.int64), 1)
    is_exif = is_little | _has(exif, 0, b"MM\0*")
    is_wanted = is_exif & (_number(exif, entries, 2, is_little) == ORIENTATION)
    return tf.concat([values[is_wanted], [0]], 0)[0]


def _png_exif(file: tf.Tensor) -> tf.Tensor:
    """If there is none, the file itself, which does not start as EXIF does."""
    return _split(file, b"eXIf")[-1]


def _jpeg_exif(file: tf.Tensor) -> tf.Tensor:
    """Goes from segment to segment, as a picture embedded in one may have EXIF of its own."""

    def is_exif(at: tf.Tensor) -> tf.Tensor:
        return (_number(file, at, 2) == _APP1) & _has(file, at + 4, _EXIF_START)

    def goes_on(at: tf.Tensor) -> tf.Tensor:
        marker = _number(file, at, 2)
        return (marker > 0xFF00) & (marker != _START_OF_SCAN) & ~is_exif(at)

    (at,) = tf.while_loop(
        goes_on,
        lambda at: [at + 2 + _number(file, at + 2, 2)],
        [tf.constant(2, tf.int64)],
        maximum_iterations=_MAX_SEGMENTS,
    )
    return tf.where(is_exif(at), _part(file, at + 4 + len(_EXIF_START), 2**16), "")


def _number(
    file: tf.Tensor, at: tf.Tensor | int, width: int, is_little: tf.Tensor | bool = False
) -> tf.Tensor:
    """The unsigned integer at each offset. Past the file's end there are zeros."""
    digits = tf.io.decode_raw(_part(file, at, width), tf.uint8, fixed_length=width)
    places = 256 ** np.arange(width, dtype=np.int64)
    weights = tf.where(is_little, places, places[::-1])
    return tf.reduce_sum(tf.cast(digits, tf.int64) * weights, axis=-1)


def _has(file: tf.Tensor, at: tf.Tensor | int, text: bytes) -> tf.Tensor:
    return _part(file, at, len(text)) == text


def _split(file: tf.Tensor, text: bytes) -> tf.Tensor:
    """What comes before the text and, if it occurs, what comes after."""
    return tf.raw_ops.StringSplitV2(input=[file], sep=text, maxsplit=1).values


def _part(file: tf.Tensor, at: tf.Tensor | int, length: int) -> tf.Tensor:
    start = tf.minimum(tf.cast(at, tf.int64), tf.cast(tf.strings.length(file), tf.int64))
    return tf.strings.substr(file, start, tf.zeros_like(start) + length)
