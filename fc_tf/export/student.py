"""A small model that learns to give a large one's answers, on images that need no labels."""

import itertools
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from sklearn.linear_model import RidgeCV

from fc_tf.backbones.base import Backbone, in_series
from fc_tf.backbones.build import BackboneSettings
from fc_tf.data.benchmark import Benchmark, Source, Split
from fc_tf.data.images.copies import find_copies
from fc_tf.data.images.preprocess import Prepared, spread
from fc_tf.data.splits import grouped_folds
from fc_tf.model.encoder import Encoder
from fc_tf.model.engines import FLOAT32
from fc_tf.model.engines.tensorflow import Forward
from fc_tf.model.exemplars import MAX_EXEMPLARS, Exemplars, evenly
from fc_tf.model.head import Array, LinearHead
from fc_tf.model.head_fitting import HeadSettings, balanced, fit_head, standardisation
from fc_tf.model.model import Model
from fc_tf.training.assembly import train_in_memory
from fc_tf.training.resolve import make_config
from fc_tf.utils.cache import NO_CACHE
from fc_tf.utils.errors import UserError
from fc_tf.utils.isolation import seeded
from fc_tf.utils.text import counted, some

log = logging.getLogger(__name__)

MAX_IMAGES = 20_000
_FOLDS = 5
_PENALTIES = np.logspace(-3, 1, 9)
_USUAL_STEPS = 400
_TRAINING = {
    "method": "agg",
    "batch_size": 32,
    "optimizer": "adam",
    "learning_rate": 1e-4,
    "lr_schedule": "cosine",
    "weight_decay": 0,
    "augment": "shift",  # A flip would turn some classes, such as arrows, into others.
    "precision": "float32",
}


@dataclass(frozen=True)
class Distilled:
    student: Model
    cost: str
    """In words, as measured on images that it did not learn from."""


def distil(
    teacher: Model, paths: Sequence[Path], backbone: BackboneSettings, steps: int = 0
) -> Distilled:
    """Without `steps`, a transformer stays as it is, and only a head is fitted."""
    paths = spread(paths, MAX_IMAGES)
    seen = teacher.embedded(paths)
    paths = list(itertools.compress(paths, seen.readable))
    features, digests, thumbnails = seen.readable_parts()
    logits = teacher.require_head().logits(features)
    labels, names = logits.argmax(axis=1), np.array(list(map(str, teacher.classes)))
    is_held = _held_out(labels, find_copies(digests, thumbnails).groups, names)

    encoder = Encoder.pretrained(backbone)
    preprocess = replace(teacher.preprocess, size=backbone.image_size)
    if encoder.transformer and not steps:
        encoders = (replace(encoder, intermediates=True),)
        student = Model(preprocess, encoders, engine=teacher.engine, cache=teacher.cache)
        features = student.embedded(paths).features
        judged = _regression(features[~is_held], logits[~is_held])
        head = _regression(features, logits)
    else:
        taught = preprocess.prepare(list(itertools.compress(paths, ~is_held)))
        pixels = np.array([one.pixels for one in taught if isinstance(one, Prepared)])
        encoder, head = _fine_tune(backbone, pixels, labels[~is_held], len(names), steps)
        student = Model(preprocess, (encoder,), engine=FLOAT32, cache=NO_CACHE)
        judged, features = head, student.embedded(paths).features

    own = names[judged.logits(features[is_held]).argmax(axis=1)]
    folders = np.array([path.parent.name for path in paths])[is_held]
    cost = _cost(own, names[labels[is_held]], folders, np.isin(folders, names))
    card = teacher.card.followed_by(f"distil: {counted(len(paths))}", scores={})
    exemplars = _exemplars(features, labels)
    return Distilled(replace(student, head=head, card=card, exemplars=exemplars), cost)


def _held_out(labels: Array, copies: Array, names: Array) -> Array:
    """Which images judge the student: a fifth, with all their near copies."""
    if np.sum(np.bincount(labels) > 1) < 2:
        raise UserError("a student needs several images of two classes or more; add to `images`")
    if missing := np.delete(names, labels).tolist():
        log.warning("no image shows %s, so the student will not know it", some(missing))
    if not (folds := grouped_folds(labels, copies, _FOLDS)):
        raise UserError("each class's `images` are copies of one picture; add others")
    return folds[0]


def _exemplars(features: Array, labels: Array) -> Exemplars:
    sources = np.zeros_like(labels)
    kept = evenly(labels, sources, MAX_EXEMPLARS)
    return Exemplars(features[kept], labels[kept], sources[kept])


def _regression(features: Array, logits: Array) -> LinearHead:
    """Matches the teacher's logits (Ba and Caruana 2014), with a penalty by leave-one-out."""
    centre, scale = standardisation(features)
    fitted = RidgeCV(_PENALTIES).fit((features - centre) / scale, logits)
    return LinearHead(centre, fitted.coef_.T / scale, fitted.intercept_)


def _fine_tune(
    settings: BackboneSettings, pixels: Array, labels: Array, classes: int, steps: int
) -> tuple[Encoder, LinearHead]:
    """On the teacher's labels (hard distillation: Touvron et al. 2021)."""
    with seeded(0):
        backbone = settings.build()
    layers = [backbone.normalize, *backbone.stages]
    features = Forward.of(layers)(pixels)
    start = fit_head(features, labels, classes, HeadSettings(penalty=1, centred=False))
    frozen = 1 + settings.entry.defaults["frozen_stages"]
    rows = balanced(labels)
    source = Source("images", tuple(map(str, range(classes))), Split(pixels, rows, labels[rows]))
    kernel, bias = train_in_memory(
        make_config(_TRAINING, steps=steps or _USUAL_STEPS),
        Backbone(in_series(pixels.shape[1:], *layers[:frozen]), layers[frozen:]),
        Benchmark((source,), (), shared=True),
        (start.kernel, start.bias),
    )
    return Encoder.trained(settings, backbone), LinearHead(start.centre, kernel, bias)


def _cost(student: Array, teacher: Array, folders: Array, is_labelled: Array) -> str:
    held_out = counted(len(student), "held-out image")
    cost = f"The student agrees with the model on {np.mean(student == teacher):.1%} of {held_out}."
    if not is_labelled.any():
        return cost
    own, theirs = (np.mean((answers == folders)[is_labelled]) for answers in (student, teacher))
    return (
        f"{cost}\nOn the {is_labelled.sum()} of them in class folders, its accuracy is {own:.1%}, "
        f"and that of the model, which may have learned from them, {theirs:.1%}."
    )
