"""`Preprocess` as TensorFlow operations, for exports that take encoded images.

It gives the pixels of `decoder.read` for JPEG and PNG files with no colour profile.
"""

import functools
from collections.abc import Callable

import tensorflow as tf

from fc_tf.data.images import graph_headers as headers
from fc_tf.data.images.decoder import LARGE_JPEG
from fc_tf.data.images.formats import MAX_SIDE
from fc_tf.data.images.intensity import DIM, NARROW, OUTLIERS, Window
from fc_tf.data.images.preprocess import Preprocess
from fc_tf.data.images.resize import resize

OK, UNREADABLE, TOO_LARGE = "ok", "unreadable", "too_large"
MAX_PIXELS = 25_000_000
MAX_JPEG_PIXELS = 120_000_000
"""Lower than the commands' limits, as a server's memory is shared by all who call it."""

_RATIOS = (1, 2, 4, 8)
_LEVELS = 2**16


def prepare(image_bytes: tf.Tensor, preprocess: Preprocess) -> tuple[tf.Tensor, tf.Tensor]:
    """From files, [N]: uint8 [N, size, size, 3], and a status for each. A bad one is black."""
    size = preprocess.size

    def refused(status: str) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.zeros([size, size, 3], tf.uint8), tf.constant(status)

    def decoded(file: tf.Tensor, sides: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        pixels = tf.cond(
            tf.io.is_jpeg(file),
            lambda: _jpeg(file, sides, preprocess),
            lambda: _png(file, preprocess),
        )
        return tf.cond(
            tf.size(pixels) > 0,
            lambda: (resize(_upright(pixels, headers.orientation(file)), size), tf.constant(OK)),
            lambda: refused(UNREADABLE),
        )

    def prepared(file: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        is_jpeg = tf.io.is_jpeg(file)
        sides = tf.cond(is_jpeg, lambda: _jpeg_sides(file), lambda: headers.png_sides(file))
        most = tf.where(is_jpeg & preprocess.corrected, MAX_JPEG_PIXELS, MAX_PIXELS)
        is_empty = tf.reduce_min(sides) == 0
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

    is_reduced = (tf.reduce_prod(sides) > LARGE_JPEG) & preprocess.corrected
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
        rgb = rgba[..., :3]
        pixels = rgb if dtype == tf.uint8 else _from_16_bits(rgb, preprocess.window)

        def on_white() -> tf.Tensor:
            opacity = tf.cast(rgba[..., 3:], tf.float32) / dtype.max
            blended = tf.cast(pixels, tf.float32) * opacity + 255 * (1 - opacity)
            return tf.cast(tf.round(blended), tf.uint8)

        # To a PNG of under 8 bits that has no opacity, TensorFlow gives one of next to 0.
        return tf.cond(headers.png_has_opacity(file), on_white, lambda: pixels)

    is_deep = (headers.png_bits(file) == 16) & preprocess.corrected
    return tf.cond(is_deep, lambda: decode(tf.uint16), lambda: decode(tf.uint8))


def _from_16_bits(samples: tf.Tensor, window: Window | None) -> tf.Tensor:
    """As `intensity.to_8_bits`."""
    if window and not window.floats:
        return _stretch(samples, window.low, window.high)
    low, high = _levels(samples)
    uses_little = (high - low < NARROW * _LEVELS) | (high < DIM * _LEVELS)
    return tf.cond(
        (low < high) & uses_little,
        lambda: _stretch(samples, low, high),
        lambda: tf.cast(tf.bitwise.right_shift(samples, 8), tf.uint8),
    )


def _levels(samples: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """As `Deep.levels`."""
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
