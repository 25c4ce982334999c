"""`adapt`: from a model and images of a new source to a model for that source."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fc_tf.adapt import page, questions
from fc_tf.adapt.classifier import Classifier
from fc_tf.adapt.labels import Given
from fc_tf.adapt.learned import Learned
from fc_tf.adapt.proposal import Proposal, propose
from fc_tf.adapt.scene import UNLABELLED
from fc_tf.data.fingerprint import Fingerprint
from fc_tf.data.images.decoder import ImageInput
from fc_tf.model.card import TrainingDomain
from fc_tf.model.familiarity import THRESHOLD
from fc_tf.model.head import AdaptedHead, Array
from fc_tf.model.model import Model
from fc_tf.utils.errors import UserError
from fc_tf.utils.text import counted

log = logging.getLogger(__name__)

MIN_IMAGES = 8
MAX_CLASSES = 200
_MAX_CANDIDATES = 1500
_ROWS_AT_ONCE = 1024


@dataclass(frozen=True, eq=False)
class Pool:
    """The distinct readable images, in the order of their digests: shuffled, yet reproducible."""

    images: list[ImageInput]
    positions: Array
    """Among those given, where the labelled ones come first."""
    features: Array
    digests: Array
    given: list[Given | None]

    @classmethod
    def of(cls, model: Model, images: Sequence[ImageInput], given: Sequence[Given]) -> "Pool":
        everything = [*(one.image for one in given), *images]
        # Half precision, and no chunk is kept, so that tens of thousands of images fit.
        rows, digests, readable = [], [], []
        for chunk in model.chunks(everything):
            rows += list(chunk.features.astype(np.float16))
            digests += chunk.digests.tolist()
            readable += chunk.readable.tolist()
        if not any(readable[len(given) :]):
            raise UserError("none of the files in `images` could be read as an image")
        kept = np.flatnonzero(readable)
        distinct, first = np.unique(np.array(digests, np.uint64)[kept], return_index=True)
        kept = kept[first]
        features = np.stack([rows[index] for index in kept])
        if not np.isfinite(features).all():
            raise UserError("the model's features are not finite; give another `model`")
        own = [given[index] if index < len(given) else None for index in kept.tolist()]
        return cls([everything[i] for i in kept], kept - len(given), features, distinct, own)

    @property
    def is_labelled(self) -> Array:
        return np.array([one is not None for one in self.given])

    def labels(self, model: Model) -> Array:
        position = {name: index for index, name in enumerate(model.classes)}
        return np.array([position[one.label] if one else UNLABELLED for one in self.given])

    def through(self, function: Any) -> Array:
        parts = np.split(self.features, range(_ROWS_AT_ONCE, len(self.features), _ROWS_AT_ONCE))
        return np.concatenate([function(part.astype(np.float32)) for part in parts])


def adapt(
    model: Model, images: Sequence[ImageInput], given: list[Given], to_label: int, learned: Learned
) -> Model:
    pool = Pool.of(model, images, given)
    is_labelled = pool.is_labelled
    taught = _taught(model, pool) if is_labelled.any() else model
    strangeness = np.where(is_labelled, 0, pool.through(taught.unfamiliarity))
    is_strange = strangeness > THRESHOLD

    adapted, proposal = taught, None
    if obstacle := _obstacle(taught, is_strange[~is_labelled]):
        effect = "only the labels were learned" if is_labelled.any() else "the model is unchanged"
        log.warning("%s", outcome := f"{obstacle}, so {effect}")
    else:
        classifier = classifier_of(taught)
        proposal = propose(learned, classifier, pool.features, pool.labels(taught), ~is_strange)
        adapted, outcome = _decided(taught, proposal, pool)

    before, after = (_answers(one, pool) for one in (model, adapted))
    asked = _asked(adapted, pool, to_label)
    expected = proposal and proposal.expected_accuracy
    findings = {
        "expected_accuracy": expected,
        "adaptation": {
            "changed": adapted is not model,
            "outcome": outcome,
            "images": len(pool.images),
            "labelled": int(is_labelled.sum()),
            "unfamiliar": int(is_strange.sum()),
            "changed_answers": int(np.sum(before != after)),
            "new_classes": sorted(set(adapted.classes) - set(model.classes)),
            "critic": learned.command,
        },
        "to_label": [
            {"path": _path(pool.images[i]), "position": int(pool.positions[i]), "predicted": label}
            for i, label in zip(asked, after[asked], strict=True)
        ],
    }
    card = model.card
    if adapted is not model:
        step = f"adapt: {counted(len(pool.images))}, {is_labelled.sum()} labelled"
        card = adapted.card.followed_by(step, scores={"expected_accuracy": expected})
    adapted = replace(adapted, card=card, findings=findings)
    shown = page.Shown(pool.images, before, after, strangeness, asked)
    return replace(adapted, page=page.render(adapted, shown))


def classifier_of(model: Model) -> Classifier:
    head = model.require_head()
    head = head.origin if isinstance(head, AdaptedHead) else head
    return Classifier(head, model.widths, model.exemplars)


def _taught(model: Model, pool: Pool) -> Model:
    is_labelled, given = pool.is_labelled, list(filter(None, pool.given))
    classes = tuple(sorted({*model.classes, *(one.label for one in given)}))
    pairs = zip(pool.digests[is_labelled].tolist(), given, strict=True)
    fingerprint = Fingerprint.of((digest, str(one.label), "train") for digest, one in pairs)
    domains = (*model.card.domains, TrainingDomain("labelled", fingerprint))
    wider = replace(model, card=replace(model.card, classes=classes, domains=domains))

    positions = np.array([classes.index(name) for name in model.classes])
    classifier = classifier_of(model).with_classes(positions, len(classes))
    others = np.flatnonzero(~is_labelled)[:_MAX_CANDIDATES]
    features, unlabelled = (
        pool.features[rows].astype(np.float32) for rows in (is_labelled, others)
    )
    classifier = classifier.taught(features, pool.labels(wider)[is_labelled], unlabelled)
    return replace(wider, head=classifier.head, exemplars=classifier.exemplars)


def _obstacle(model: Model, is_strange: Array) -> str:
    """Why the critic cannot be asked, given which of the unlabelled images are unfamiliar."""
    count, strangers = len(is_strange), int(is_strange.sum())
    if count >= MIN_IMAGES and 2 * strangers > count:
        return f"{strangers} of {count} images are unfamiliar, and may show none of the classes"
    if count - strangers < MIN_IMAGES:
        kind = "familiar image" if count >= MIN_IMAGES else "unlabelled image"
        found = counted(count - strangers if count >= MIN_IMAGES else count, kind)
        return f"adapting needs {MIN_IMAGES} distinct images or more, and found {found}"
    if not 2 <= len(model.classes) <= MAX_CLASSES:
        return f"the critic handles 2 to {MAX_CLASSES} classes, not {len(model.classes)}"
    return ""


def _decided(model: Model, proposal: Proposal, pool: Pool) -> tuple[Model, str]:
    adapted = replace(model, head=AdaptedHead.of(proposal.head, classifier_of(model).head))
    if labels := int(pool.is_labelled.sum()):
        return adapted, f"adapted to {counted(len(pool.images))}, with {counted(labels, 'label')}"
    is_same = np.array_equal(_answers(model, pool), _answers(adapted, pool))
    # The gain is over the head before any adapting, so it says nothing of one that was adapted.
    if is_same or (proposal.expected_gain <= 0 and not isinstance(model.head, AdaptedHead)):
        return model, "the critic expects no gain on these images, so the model is unchanged"
    return adapted, f"adapted to {counted(len(pool.images))}, without labels"


def _answers(model: Model, pool: Pool) -> Array:
    head = model.require_head()
    best = pool.through(lambda features: head.probabilities(features).argmax(axis=1))
    return np.array(model.classes, object)[best]


def _asked(model: Model, pool: Pool, count: int) -> Array:
    is_labelled = pool.is_labelled
    candidates = np.append(
        np.flatnonzero(is_labelled)[: _MAX_CANDIDATES // 5],
        np.flatnonzero(~is_labelled)[: max(_MAX_CANDIDATES, count)],
    )
    features = pool.features[candidates].astype(np.float32)
    chosen = questions.choose(classifier_of(model), features, is_labelled[candidates], count)
    return candidates[chosen]


def _path(image: ImageInput) -> str | None:
    return os.path.abspath(image) if isinstance(image, Path) else None
