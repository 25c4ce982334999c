"""Class names as a prior: SigLIP's text tower says which images each name describes."""

import functools
import re
from collections.abc import Sequence

import numpy as np

from fc_tf.backbones.build import BackboneSettings
from fc_tf.backbones.text_tower import TextTower
from fc_tf.model.card import Label
from fc_tf.model.engines.tensorflow import Forward
from fc_tf.model.head import Array, Floats, unit
from fc_tf.utils.cache import Cache

_PROMPTS = ("this is a photo of {}.", "{}", "an image of a {}.")
_MANY_CLASSES = 100
"""With more, one prompt must do: three cost as much as an image."""
_FULL_TRUST_FROM = 0.5
_CHUNK = 96
_MAX_COSINES = 2 * 10**7


def embed(classes: Sequence[Label], backbone: BackboneSettings, cache: Cache) -> Floats | None:
    """[classes, H], of length 1. None where the names are mere numbers, as `7` and `n0153` are."""
    names = [re.sub(r"[\s_]+", " ", str(name)).strip().lower() for name in classes]
    if len({re.sub(r"[\d\W]", "", name) for name in names}) == 1:
        return None

    @functools.cache
    def tower() -> tuple[TextTower, Forward]:
        built = TextTower(backbone)
        return built, Forward.of([built.network])

    def encode(texts: Array) -> Floats:
        built, forward = tower()
        return forward(built.inputs(texts.tolist()))

    prompts = _PROMPTS if len(names) <= _MANY_CLASSES else _PROMPTS[:1]
    texts = np.array([prompt.format(name) for name in names for prompt in prompts])
    chunks = np.split(texts, range(_CHUNK, len(texts), _CHUNK))
    features = [cache.rows(f"{backbone.revision}/text", encode, chunk, True) for chunk in chunks]
    return unit(unit(np.concatenate(features)).reshape(len(names), len(prompts), -1).mean(axis=1))


def trust(names: Array, features: Array, labels: Array) -> float:
    """From 0, for names that rank these images' classes no better than chance would, to 1."""
    step = 1 + len(labels) * len(names) // _MAX_COSINES
    cosines, labels = features[::step] @ names.T, labels[::step]
    own = cosines[np.arange(len(labels)), labels]
    beaten = np.sum(cosines < own[:, None], axis=1) / (len(names) - 1)
    skill = 2 * np.average(beaten, weights=1 / np.bincount(labels)[labels]) - 1
    return float(np.clip(skill / _FULL_TRUST_FROM, 0, 1))
