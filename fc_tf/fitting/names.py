"""Class names as a prior: SigLIP's text tower says which images each name describes."""

import functools
import re
from collections.abc import Callable, Sequence

import numpy as np

from fc_tf.backbones.build import BackboneSettings
from fc_tf.backbones.text_tower import LENGTH, TextTower
from fc_tf.model.encoder import Encoder, Weights
from fc_tf.model.head import Array, Floats, unit
from fc_tf.model.head_fitting import class_balanced
from fc_tf.utils.cache import Cache

_PROMPTS = ("this is a photo of {}.", "{}", "an image of a {}.")
_MANY_CLASSES = 100
"""With more, one prompt must do: three cost as much as an image."""
_CHUNK = 96
_MAX_COSINES = 2 * 10**7


def embed(classes: Sequence[str], backbone: BackboneSettings, cache: Cache) -> Floats | None:
    """[classes, H], of length 1. None where the names are mere numbers, as `7` and `n0153` are."""
    names = [re.sub(r"[\s_]+", " ", name).strip().lower() for name in classes]
    if len({re.sub(r"[\d\W]", "", name) for name in names}) == 1:
        return None

    tower = functools.cache(lambda: text_encoder(backbone))

    def encode(texts: Array) -> Floats:
        return tower()(texts.tolist())

    prompts = _PROMPTS if len(names) <= _MANY_CLASSES else _PROMPTS[:1]
    texts = np.array([prompt.format(name) for name in names for prompt in prompts])
    chunks = np.split(texts, range(_CHUNK, len(texts), _CHUNK))
    features = [cache.rows(f"{backbone.revision}/text", encode, chunk, True) for chunk in chunks]
    return unit(unit(np.concatenate(features)).reshape(len(names), len(prompts), -1).mean(axis=1))


def text_encoder(backbone: BackboneSettings) -> Callable[[Sequence[str]], Floats]:
    from fc_tf.model.engines.interpreter import Interpreter
    from fc_tf.model.engines.litert_graph import LiteGraph
    from fc_tf.model.engines.vit import Vit

    tower, graph, encoder = TextTower(backbone), LiteGraph(), Encoder.pretrained(backbone)
    tokens = graph.reshape(graph.input((LENGTH, encoder.width)), LENGTH, encoder.width)
    sentence = Vit(graph, encoder, Weights("text", tower.tensors)).sentence(tokens)
    network = Interpreter(graph.finish({"features": sentence}))
    return lambda texts: network.features(tower.inputs(texts))


def centre(features: Array, labels: Array) -> Array:
    """Cosines are taken from here, so that a name that suits no image costs its class nothing."""
    return np.average(features, axis=0, weights=class_balanced(labels))


def trust(names: Array, features: Array, labels: Array) -> float:
    """How far from chance to 100% the names alone get, in balanced accuracy on these images."""
    step = 1 + len(labels) * len(names) // _MAX_COSINES
    cosines, labels = (features[::step] - centre(features, labels)) @ names.T, labels[::step]
    accuracy = np.average(cosines.argmax(axis=1) == labels, weights=class_balanced(labels))
    return max(float(accuracy * len(names) - 1) / (len(names) - 1), 0)
