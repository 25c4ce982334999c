"""A small model that learns to give a large one's answers, on images that need no labels."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fc_tf.backbones.base import Backbone, in_series
from fc_tf.backbones.build import BackboneSettings
from fc_tf.data.benchmark import Benchmark, Source, Split
from fc_tf.data.images.copies import find_copies
from fc_tf.data.images.preprocess import Prepared, spread
from fc_tf.data.splits import grouped_folds
from fc_tf.model.encoder import Encoder
from fc_tf.model.engines import FLOAT32
from fc_tf.model.engines.tensorflow import Forward
from fc_tf.model.head import Array, LinearHead
from fc_tf.model.head_fitting import HeadSettings, balanced, fit_head
from fc_tf.model.model import Model
from fc_tf.training.assembly import train_in_memory
from fc_tf.training.resolve import make_config
from fc_tf.utils.errors import UserError
from fc_tf.utils.isolation import seeded
from fc_tf.utils.text import counted, some

log = logging.getLogger(__name__)

MAX_IMAGES = 20_000
_FOLDS = 5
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
    teacher: Model, paths: Sequence[Path], backbone: BackboneSettings, steps: int
) -> Distilled:
    """Trains on the teacher's labels (hard distillation: Touvron et al. 2021)."""
    answers = teacher.predict(spread(paths, MAX_IMAGES)).dropna(subset="label")
    preprocess = replace(teacher.preprocess, size=backbone.image_size)
    outcomes = list(preprocess.prepare(answers["path"]))
    prepared = [one for one in outcomes if isinstance(one, Prepared)]
    answers = answers.loc[[isinstance(one, Prepared) for one in outcomes]]
    labels = np.array([teacher.classes.index(label) for label in answers["label"]], np.int32)
    if np.sum(np.bincount(labels) > 1) < 2:
        raise UserError("a student needs several images of two classes or more; add to `images`")
    if missing := sorted(set(teacher.classes) - set(answers["label"])):
        log.warning("no image shows %s, so the student will not know it", some(map(str, missing)))

    digests = np.array([one.digest for one in prepared], np.uint64)
    copies = find_copies(digests, np.array([one.thumbnail for one in prepared]))
    if not (folds := grouped_folds(labels, copies.groups, _FOLDS)):
        raise UserError("each class's `images` are copies of one picture; add others")
    pixels, is_held = np.array([one.pixels for one in prepared]), folds[0]
    encoder, head = _train(backbone, pixels[~is_held], labels[~is_held], teacher, steps)
    card = teacher.card.followed_by(f"distil: {counted(len(labels))}", scores={})
    student = Model(preprocess, (encoder,), head, card, engine=FLOAT32, cache=teacher.cache)

    names = np.array(list(map(str, teacher.classes)))
    own = names[head.logits(student.features(pixels[is_held], keep=False)).argmax(axis=1)]
    folders = np.array([Path(path).parent.name for path in answers["path"]])[is_held]
    return Distilled(student, _cost(own, names[labels[is_held]], folders, np.isin(folders, names)))


def _train(
    settings: BackboneSettings, pixels: Array, labels: Array, teacher: Model, steps: int
) -> tuple[Encoder, LinearHead]:
    with seeded(0):
        backbone = settings.build()
    layers, classes = [backbone.normalize, *backbone.stages], len(teacher.classes)
    features = Forward.of(layers)(pixels)
    start = fit_head(features, labels, classes, HeadSettings(penalty=1, centred=False))
    frozen = 1 + settings.entry.defaults["frozen_stages"]
    rows = balanced(labels)
    source = Source("images", tuple(map(str, range(classes))), Split(pixels, rows, labels[rows]))
    kernel, bias = train_in_memory(
        make_config(_TRAINING, steps=steps),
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
