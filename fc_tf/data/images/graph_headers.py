"""What a JPEG's or a PNG's header says, as TensorFlow operations: it has none that read EXIF."""

import numpy as np
import tensorflow as tf

_PNG_START = b"\x89PNG"
_EXIF_START = b"Exif\0\0"
_APP1, _START_OF_SCAN = 0xFFE1, 0xFFDA
_ORIENTATION = 0x0112
_ENTRY_BYTES = 12
_MAX_SEGMENTS = 1000


def png_sides(file: tf.Tensor) -> tf.Tensor:
    """int64 [2]; zeros if it is no PNG."""
    is_png = _has(file, 0, _PNG_START) & _has(file, 12, b"IHDR")
    return _number(file, [16, 20], 4) * tf.cast(is_png, tf.int64)


def png_bits(file: tf.Tensor) -> tf.Tensor:
    return _number(file, 24, 1)


def png_has_opacity(file: tf.Tensor) -> tf.Tensor:
    has_channel = _number(file, 25, 1) >= 4
    before_pixels = _split(file, b"IDAT")[0]
    return has_channel | (tf.size(_split(before_pixels, b"tRNS")) > 1)


def orientation(file: tf.Tensor) -> tf.Tensor:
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
    is_wanted = is_exif & (_number(exif, entries, 2, is_little) == _ORIENTATION)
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
