"""`adapt`: from a model and images of a new source to a model for that source."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax

from fc_tf.adapt import report
from fc_tf.adapt.annotations import (
    Labels,
    annotated,
    annotations_of,
    classifier_of,
    labels_by_content,
)
from fc_tf.adapt.labels import Given, Source, read_labels
from fc_tf.data.images.decoder import ImageInput
from fc_tf.model.card import Label
from fc_tf.model.exemplars import UNLABELLED
from fc_tf.model.familiarity import THRESHOLD
from fc_tf.model.head import AdaptedHead, Array, LinearHead
from fc_tf.model.model import Model
from fc_tf.utils.errors import UserError
from fc_tf.utils.files import AnyPath, local_path
from fc_tf.utils.isolation import load_tensorflow
from fc_tf.utils.text import counted

if TYPE_CHECKING:
    from fc_tf.adapt.critic import AdaptationCritic

MIN_IMAGES, MAX_CLASSES = 8, 200
"""The critic is not asked about fewer images, or more classes."""
_MAX_SAMPLE = 1500
"""Of the images: those that queries are chosen among, and that hold the logits in place."""
_ROWS_AT_ONCE = 1024
_MIN_FACTOR = 0.01
"""On the logits, so that cooling never rounds the answers into ties."""


@dataclass(frozen=True, eq=False)
class Pool:
    """The distinct readable images, in the order of their digests: shuffled, yet reproducible."""

    images: list[ImageInput]
    positions: Array
    """Among those given."""
    digests: Array
    features: Array
    """In half precision, so that tens of thousands of images fit."""

    def through(self, function: Callable[[Array], Array]) -> Array:
        parts = np.split(self.features, range(_ROWS_AT_ONCE, len(self.features), _ROWS_AT_ONCE))
        return np.concatenate([function(part.astype(np.float32)) for part in parts])

    def sample(self, among: Array | slice = slice(None)) -> Array:
        return self.features[np.arange(len(self.features))[among][:_MAX_SAMPLE]].astype(np.float32)


def adapt(
    model: Model,
    images: Any,
    labelled: Any,
    new_classes: Sequence[Label],
    to_label: int,
    critic_file: AnyPath | None,
) -> Model:
    """See `Model.adapt`."""
    model.require_head()
    if not isinstance(to_label, int | np.integer) or to_label < 0:
        raise UserError(f"`to_label` must be a whole number from 0, not {to_label!r}")
    source = Source.of(images)
    confirmed = [new_classes] if isinstance(new_classes, Label) else new_classes
    given = read_labels(labelled, source, model.classes, confirmed)
    load_tensorflow()
    from fc_tf.adapt.critic import SHIPPED, AdaptationCritic

    file = SHIPPED if critic_file is None else local_path(critic_file, "critic")
    critic = AdaptationCritic.load(file)
    pool, told = _embedded(model, source.images, given)

    updated = annotated(model, told, pool.digests, pool.features, pool.sample())
    annotations = annotations_of(updated)
    known = dict(zip(annotations.digests.tolist(), annotations.labels, strict=True))
    labels = np.array([known.get(digest, UNLABELLED) for digest in pool.digests.tolist()])
    unfamiliarity = np.where(labels == UNLABELLED, pool.through(updated.unfamiliarity), 0)
    is_familiar = unfamiliarity <= THRESHOLD
    adapted, outcome = _adapted(model, updated, critic, pool, labels, is_familiar)

    before, after = (_answers(one, pool) for one in (model, adapted))
    queries = _queries(adapted, pool, np.isin(pool.digests, annotations.digests), to_label)
    facts = {
        "changed": adapted.head is not model.head,
        "outcome": outcome,
        "images": len(pool.images),
        "labelled": int(np.sum(labels != UNLABELLED)),
        "remembered": int(np.sum(annotations.labels != UNLABELLED)),
        "skipped": int(np.sum(annotations.labels == UNLABELLED)),
        "contradicted": _contradicted(adapted),
        "unfamiliar": int(np.sum(~is_familiar)),
        "changed_answers": int(np.sum(before != after)),
        "new_classes": sorted(set(adapted.classes) - set(model.classes)),
        "critic": critic.command,
    }
    asked = [
        {
            "path": source.name(pool.images[row]),
            "position": int(pool.positions[row]),
            "digest": f"{pool.digests[row]:016x}",
            "predicted": after[row],
        }
        for row in queries
    ]
    card = adapted.card
    if facts["changed"]:
        step = f"adapt: {counted(len(pool.images))}, {facts['labelled']} labelled"
        card = card.followed_by(step, scores={})
    findings = {"expected_accuracy": None, "adaptation": facts, "to_label": asked}
    shown = report.Shown(pool.images, before, after, unfamiliarity, queries)
    return report.with_pages(replace(adapted, card=card, findings=findings), shown)


def no_surer(head: LinearHead, base: LinearHead, features: Array, has_labels: bool) -> LinearHead:
    """The head, cooled until it is no surer of these images than `base` is. No answer changes.

    The critic sharpens wrong answers as well as right ones, and nothing here tells them apart. An
    image counts by `base`'s chance of being wrong about it, since the mistakes lie there. Labels
    mend many of those, so after labels all the images count alike.
    """
    logits, before = head.logits(features), base.probabilities(features).max(axis=1)
    weights = np.ones_like(before) if has_labels else np.maximum(1 - before, 1e-6)

    def excess(factor: float) -> float:
        return float(weights @ (softmax(factor * logits, axis=1).max(axis=1) - before))

    if excess(1) <= 0:
        return head
    return head.scaled(_MIN_FACTOR if excess(_MIN_FACTOR) >= 0 else brentq(excess, _MIN_FACTOR, 1))


def _embedded(
    model: Model, images: Sequence[ImageInput], given: Sequence[Given]
) -> tuple[Pool, Labels]:
    """The labelled images come first, so that a sheet at odds with itself is refused early."""

    def rows(some: Sequence[ImageInput]) -> list[tuple[int, int, Array]]:
        found: list[tuple[bool, int, Array]] = []
        for chunk in model.chunks(some) if some else ():
            halved = chunk.features.astype(np.float16)
            found += zip(chunk.readable, chunk.digests.tolist(), halved, strict=True)
        return [(at, digest, row) for at, (readable, digest, row) in enumerate(found) if readable]

    of_given = rows([one.image for one in given])
    told = labels_by_content((digest, given[at]) for at, digest, _ in of_given)
    if not (of_images := rows(images)):
        raise UserError("none of the files in `images` could be read as an image")
    distinct = {digest: (given[at].image, -1, row) for at, digest, row in of_given}
    distinct |= {digest: (images[at], at, row) for at, digest, row in reversed(of_images)}
    digests = sorted(distinct)
    kept, positions, features = zip(*map(distinct.get, digests), strict=True)
    pool = Pool(list(kept), np.array(positions), np.array(digests, np.uint64), np.stack(features))
    if not np.isfinite(pool.features).all():
        raise UserError("the model's features are not finite; give another `model`")
    return pool, told


def _adapted(
    model: Model,
    updated: Model,
    critic: "AdaptationCritic",
    pool: Pool,
    labels: Array,
    is_familiar: Array,
) -> tuple[Model, str]:
    """The model to return, and the outcome in words. `updated` has learned the labels alone."""
    classifier, count = classifier_of(updated), int(np.sum(labels != UNLABELLED))
    reason = _obstacle(classifier.classes, is_familiar[labels == UNLABELLED])
    if not reason:
        head, gain = critic.propose(classifier, pool.features[is_familiar], labels[is_familiar])
        adapted = _with_head(updated, head, pool, labels)
        is_same = np.array_equal(_answers(model, pool), _answers(adapted, pool))
        if is_same and updated.head is model.head:
            reason = "adapting changes no answer"
        elif count or gain > 0:
            how = f"with {counted(count, 'label')}" if count else "without labels"
            return adapted, f"adapted to {counted(len(pool.images))}, {how}"
        else:
            reason = "the adaptation critic expects no gain on these images"
    if updated.head is model.head:
        return updated, f"{reason}, so the model is unchanged"
    only_updated = _with_head(updated, classifier.head, pool, labels)
    return only_updated, f"{reason}, so only the labels were learned"


def _obstacle(classes: int, is_familiar: Array) -> str:
    """Why the critic cannot be asked, given which of the unlabelled images are familiar."""
    count, familiar = len(is_familiar), int(is_familiar.sum())
    if count >= MIN_IMAGES and 2 * familiar < count:
        unfamiliar = f"{count - familiar} of {count} images are unfamiliar"
        return f"{unfamiliar}, and may show none of the classes"
    if familiar < MIN_IMAGES:
        kind = "familiar image" if count >= MIN_IMAGES else "unlabelled image"
        found = counted(familiar if count >= MIN_IMAGES else count, kind)
        return f"adapting needs {MIN_IMAGES} distinct images or more, and found {found}"
    if not 2 <= classes <= MAX_CLASSES:
        return f"the adaptation critic handles 2 to {MAX_CLASSES} classes, not {classes}"
    return ""


def _with_head(model: Model, head: LinearHead, pool: Pool, labels: Array) -> Model:
    """It agrees with every label that the model has been given, and is no surer than at first."""
    classifier, told = classifier_of(model), annotations_of(model)
    others, is_labelled = pool.sample(labels == UNLABELLED), told.labels != UNLABELLED
    if is_labelled.any():
        features = told.features[is_labelled].astype(np.float32)
        head = replace(classifier, head=head).agreeing_with(
            features, told.labels[is_labelled], others
        )
    if len(others):
        head = no_surer(head, told.base, others, is_labelled.any())
    return replace(model, head=AdaptedHead.of(head, classifier.head))


def _contradicted(model: Model) -> int:
    told = annotations_of(model)
    answers = model.require_head().probabilities(told.features.astype(np.float32)).argmax(axis=1)
    return int(np.sum((told.labels != UNLABELLED) & (answers != told.labels)))


def _answers(model: Model, pool: Pool) -> Array:
    head = model.require_head()
    best = pool.through(lambda features: head.probabilities(features).argmax(axis=1))
    return np.array(model.classes, object)[best]


def _queries(model: Model, pool: Pool, is_annotated: Array, count: int) -> Array:
    candidates = np.append(
        np.flatnonzero(is_annotated)[: _MAX_SAMPLE // 5],
        np.flatnonzero(~is_annotated)[: max(_MAX_SAMPLE, count)],
    )
    features = pool.features[candidates].astype(np.float32)
    chosen = classifier_of(model).select_queries(features, is_annotated[candidates], count)
    return candidates[chosen]
