"""Why a model gives an answer: where a class's evidence lies, and the nearest labelled images.

The head is linear, so a class's lead over the others is a sum over the blocks of features. For a
transformer, each part of the image is scored by what those blocks would be if all were like it.
Any other network is asked how much of the lead is lost when a part is covered.
"""

import itertools
import math
import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from scipy.ndimage import gaussian_filter

from fc_tf.data.dataset import read
from fc_tf.data.images.decoder import Pixels, UnreadableImage
from fc_tf.data.images.resize import resize
from fc_tf.data.readers.arrays import Images, list_images, list_names
from fc_tf.model import engines
from fc_tf.model.card import Label
from fc_tf.model.encoder import TUNED, Encoder, split_prefix
from fc_tf.model.exemplars import reference_set
from fc_tf.model.familiarity import meaningful
from fc_tf.model.head import Array, Floats, in_blocks, unit
from fc_tf.model.model import Model
from fc_tf.utils.errors import UserError, unknown
from fc_tf.utils.files import local_path

SIDE = 28
"""Of a heat map."""

_WINDOWS = 7
"""Across an image: how many groups of patches are pooled, or how many parts are covered."""
_PICTURE_SIDE = 448


@dataclass(frozen=True, eq=False)
class Explanation:
    label: Label
    probability: float
    heat_map: Floats
    """From 0 to 1, with the top row first. It is square, and stretches over the whole image."""
    picture: Image.Image
    """The image, dimmed where the evidence is not."""
    nearest: pd.DataFrame
    """`path`, `label` and `similarity`, the nearest first. A model remembers no path."""


def explain(
    model: Model, image: Images, label: Label | None, labelled: Any, neighbours: int
) -> Explanation:
    """See `Model.explain`."""
    head, names = model.require_head(), list(map(str, model.classes))
    if label is not None and str(label) not in names:
        raise unknown("`label`", str(label), names)
    if not isinstance(neighbours, int | np.integer) or neighbours < 0:
        raise UserError(f"`neighbours` must be a whole number from 0, not {neighbours!r}")
    is_one_array = isinstance(image, np.ndarray) and image.ndim < 4
    if len(listed := list_images([image] if is_one_array else image, "image")) > 1:
        raise UserError(f"`image` holds {len(listed)} images; give one")
    try:
        whole = model.preprocess.read(listed[0]).pixels
    except UnreadableImage as error:
        raise UserError(f"`image` cannot be read: {error}") from None
    pixels = resize(whole, model.preprocess.size)
    features = model.features(pixels[None], keep=False)
    probabilities = head.probabilities(features)[0]
    position = int(probabilities.argmax()) if label is None else names.index(str(label))

    known, theirs = _candidates(model, labelled)
    rows, similarities = nearest(model, features[0], theirs, neighbours)
    table = known.iloc[rows].assign(similarity=similarities).reset_index(drop=True)
    heat, probability = heat_map(model, pixels, position), float(probabilities[position])
    return Explanation(model.classes[position], probability, heat, overlay(whole, heat), table)


def heat_map(model: Model, pixels: Pixels, position: int) -> Floats:
    """For one prepared image, and the class at `position`. What is below the median counts as 0."""
    head = model.require_head()
    lead = head.kernel[:, position] - head.kernel.mean(axis=1)
    if all(encoder.transformer for encoder in model.encoders):
        widths = [encoder.width * len(encoder.blocks) for encoder in model.encoders]
        parts = zip(model.encoders, in_blocks(lead, widths), strict=True)
        grids = [_by_tokens(model, encoder, pixels, own) for encoder, own in parts]
    else:
        grids = [_by_covering(model, pixels, lead)]
    evidence = np.sum([_stretched(grid, (SIDE, SIDE)) for grid in grids], axis=0)
    heat = np.maximum(evidence - np.median(evidence), 0)
    return heat / max(heat.max(), 1e-12)


def overlay(pixels: Pixels, heat: Floats) -> Image.Image:
    """The evidence keeps its brightness, and is tinted, so that it shows on any picture."""
    picture = Image.fromarray(pixels)
    picture.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    share = _stretched(heat, picture.size)[..., None]
    lit = 0.7 * np.asarray(picture) + 0.3 * np.array([255, 170, 0])
    return Image.fromarray((share * lit + (1 - share) * 0.35 * np.asarray(picture)).astype("uint8"))


def nearest(model: Model, features: Array, candidates: Array, count: int) -> tuple[Array, Array]:
    """The rows of the candidates that are most like one image, and their cosine similarities."""
    cosines = [
        unit(candidates[:, columns].astype(np.float32)) @ unit(features[columns].astype(np.float32))
        for columns, _ in meaningful(model.blocks)
    ]
    similarities = np.mean(cosines, axis=0)
    rows = np.argsort(-similarities, kind="stable")[:count]
    return rows, similarities[rows]


def _candidates(model: Model, labelled: Any) -> tuple[pd.DataFrame, Array]:
    """Labelled images' paths and labels, and their features."""
    images: list[Any]
    if labelled is None:
        known = reference_set(model.exemplars)
        labels = [model.classes[at] for at in known.labels] if known else []
        features = known.features if known else np.empty((0, sum(model.widths)))
        return pd.DataFrame({"path": None, "label": labels}), features
    if isinstance(labelled, str | os.PathLike):
        dataset = read(local_path(labelled, "labelled"))
        images, labels = list(dataset.images), list(dataset.labels)
    elif isinstance(labelled, tuple | list) and len(labelled) == 2:
        images = list_images(labelled[0], "labelled[0]")
        labels = list_names(labelled[1], len(images), "labelled[1]")
    else:
        raise UserError("`labelled` must be (images, labels), class folders or a label file")
    embedded = model.embedded(images)
    paths = [os.fspath(one) if isinstance(one, str | os.PathLike) else None for one in images]
    table = pd.DataFrame({"path": paths, "label": labels}, dtype=object)
    return table[embedded.readable], embedded.features[embedded.readable]


def _by_tokens(model: Model, encoder: Encoder, pixels: Pixels, lead: Array) -> Array:
    """From the late tokens. The view of their spread is left out: stray patches would rule it."""
    engine, cache = model.chosen_engine, model.cache
    in_parts = replace(encoder, intermediates=True)
    tokens = split_prefix(engines.prefix(in_parts, pixels[None], engine, cache))[1][0]
    side = math.isqrt(len(tokens))
    patches = tokens[-side * side :]
    patches = unit(patches - patches.mean(axis=1, keepdims=True))

    evidence = np.zeros(side * side)
    is_unit = encoder.intermediates or model.require_head().unit_length
    for block, own in zip(encoder.blocks, np.split(lead, len(encoder.blocks)), strict=True):
        if block.pooling == "centre":
            evidence += patches @ own / np.linalg.norm(patches.mean(axis=0))
        elif block.pooling in ("output", TUNED):
            is_tuned = block.pooling == TUNED
            for window, alone in _windows(tokens, side):
                (output,) = engines.last_stage(in_parts, alone[None], engine, cache, is_tuned)
                evidence[window] += (unit(output) if is_unit else output) @ own
    return gaussian_filter(evidence.reshape(side, side), side / (2 * _WINDOWS))


def _windows(tokens: Array, side: int) -> list[tuple[Array, Array]]:
    """Each window's patches, and the tokens of an image that is that window repeated."""
    places = np.arange(side * side).reshape(side, side)
    class_tokens, patches = np.split(tokens, [-side * side])
    runs = np.array_split(np.arange(side), min(side, _WINDOWS))
    windows = [places[np.ix_(*pair)].ravel() for pair in itertools.product(runs, runs)]
    return [(one, np.vstack([class_tokens, patches[np.resize(one, side**2)]])) for one in windows]


def _by_covering(model: Model, pixels: Pixels, lead: Array) -> Array:
    """Each cover is two cells wide, and overlaps its neighbours by half."""
    head, cells = model.require_head(), _WINDOWS + 1
    edges = np.linspace(0, len(pixels), cells + 1).round().astype(int)
    corners = list(itertools.product(range(_WINDOWS), repeat=2))
    covered = np.repeat(pixels[None], len(corners) + 1, axis=0)
    for image, (top, left) in zip(covered[1:], corners, strict=True):
        image[edges[top] : edges[top + 2], edges[left] : edges[left + 2]] = pixels.mean(axis=(0, 1))
    whole, *others = head.inputs(model.features(covered, keep=False)) @ lead
    losses, covers = np.zeros((2, cells, cells))
    for other, (top, left) in zip(others, corners, strict=True):
        losses[top : top + 2, left : left + 2] += whole - other
        covers[top : top + 2, left : left + 2] += 1
    return losses / covers


def _stretched(grid: Array, size: tuple[int, int]) -> Floats:
    return np.asarray(Image.fromarray(np.float32(grid)).resize(size, Image.Resampling.BILINEAR))
