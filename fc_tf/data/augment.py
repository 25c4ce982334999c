"""Augmentation of a whole batch at once, as a pure function of a seed."""

import math
from dataclasses import dataclass

import tensorflow as tf

_LUMA = (0.299, 0.587, 0.114)
_JITTER = 0.3


@dataclass(frozen=True)
class Augmentation:
    augment: str
    crop_padding: int


def augment(images: tf.Tensor, seed: tf.Tensor, config: Augmentation) -> tf.Tensor:
    """Maps uint8 [N, size, size, channels] to the same."""
    move_seed, flip_seed, colour_seed = tf.unstack(tf.random.split(seed, 3))
    match config.augment:
        case "shift":
            return _shift(images, move_seed, config.crop_padding)
        case "flip_crop":
            return _flip(_shift(images, move_seed, config.crop_padding), flip_seed)
        case "strong":
            cropped = _resized_crop(_flip(images, flip_seed), move_seed)
            return tf.saturate_cast(tf.round(_jitter(cropped, colour_seed)), tf.uint8)
    return images


def _shift(images: tf.Tensor, seed: tf.Tensor, padding: int) -> tf.Tensor:
    count, size = images.shape[:2]
    padded = tf.pad(images, [[0, 0], [padding, padding], [padding, padding], [0, 0]])
    corners = tf.random.stateless_uniform([2, count, 1], seed, 0, 2 * padding + 1, tf.int32)
    rows, columns = tf.unstack(corners + tf.range(size))
    return tf.gather(tf.gather(padded, rows, axis=1, batch_dims=1), columns, axis=2, batch_dims=1)


def _flip(images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    flipped = tf.random.stateless_uniform([images.shape[0], 1, 1, 1], seed) < 0.5
    return tf.where(flipped, tf.reverse(images, [2]), images)


def _resized_crop(images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """DomainBed's crop: 70-100% of the area, with sides in a ratio of 3:4 to 4:3."""
    count, size = images.shape[:2]
    area, aspect, top, left = tf.unstack(tf.random.stateless_uniform([4, count], seed))
    area, aspect = 0.7 + 0.3 * area, (4 / 3) ** (2 * aspect - 1)
    height, width = (tf.minimum(tf.sqrt(square), 1) for square in (area / aspect, area * aspect))
    top, left = top * (1 - height), left * (1 - width)
    boxes = tf.stack([top, left, top + height, left + width], axis=1)
    # Rounding can put an edge just outside the image, where it would come out black.
    boxes = tf.minimum(boxes, 1 - 1e-6)
    return tf.image.crop_and_resize(images, boxes, tf.range(count), (size, size))


def _jitter(images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Brightness, contrast, saturation and hue by up to 0.3, then grey one time in ten."""
    noise = tf.unstack(tf.random.stateless_uniform([5, images.shape[0], 1, 1, 1], seed, -1, 1))
    brightness, contrast, saturation = (1 + _JITTER * draw for draw in noise[:3])
    images = tf.minimum(images * brightness, 255)
    mean = tf.reduce_mean(images, [1, 2, 3], keepdims=True)
    images = mean + contrast * (images - mean)
    if images.shape[-1] == 1:
        return images
    # One matrix an image: colour turns about the grey axis and is scaled; luma stays.
    angle = 2 * math.pi * _JITTER * noise[3]
    to_grey = tf.constant([[weight] * 3 for weight in _LUMA])
    quarter_turn = tf.constant([[0.0, 1, -1], [-1, 0, 1], [1, -1, 0]]) / math.sqrt(3)
    colour = (tf.cos(angle) * tf.eye(3) + tf.sin(angle) * quarter_turn) @ (tf.eye(3) - to_grey)
    matrix = to_grey + tf.where(noise[4] > 0.8, 0.0, saturation) * colour
    pixels = tf.reshape(images, [images.shape[0], -1, 3])
    return tf.reshape(pixels @ matrix[:, 0], images.shape)
