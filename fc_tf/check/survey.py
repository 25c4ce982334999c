"""What a model makes of each of the images, in little memory."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fc_tf.data.images.decoder import ImageInput
from fc_tf.model.head import Array
from fc_tf.model.model import Model
from fc_tf.utils.errors import UserError

_MAX_FEATURES = 2000
"""How many images' features are kept. More would not sharpen the test of drift."""


@dataclass(frozen=True, eq=False)
class Survey:
    """A row for each distinct readable image."""

    images: list[ImageInput]
    positions: Array
    """Among those given."""
    digests: Array
    labels: Array
    confidence: Array
    unfamiliarity: Array
    featured: Array
    """Some rows, at random, which `features` holds."""
    features: Array

    @classmethod
    def of(cls, model: Model, images: Sequence[ImageInput], seed: int) -> "Survey":
        is_featured = np.random.default_rng(seed).permutation(len(images)) < _MAX_FEATURES
        parts, features, start = [], [], 0
        for chunk in model.chunks(images):
            parts.append(model.answers(chunk.features, details=True) | {"digest": chunk.digests})
            features.append(chunk.features[is_featured[start : start + len(chunk.digests)]])
            start += len(chunk.digests)
        columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

        readable = np.flatnonzero(~np.isnan(columns["probability"]))
        digests, firsts = np.unique(columns["digest"][readable], return_index=True)
        positions = readable[firsts]
        featured = np.flatnonzero(is_featured[positions])
        if not len(featured):
            raise UserError("none of the files in `images` could be read as an image")
        return cls(
            [images[position] for position in positions],
            positions,
            digests,
            columns["label"][positions],
            columns["probability"][positions],
            columns["unfamiliarity"][positions],
            featured,
            np.concatenate(features)[np.cumsum(is_featured)[positions[featured]] - 1],
        )

    def __len__(self) -> int:
        return len(self.images)
