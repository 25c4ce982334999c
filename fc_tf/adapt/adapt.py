"""`adapt`: from a model and images of a new source to a model for that source, and its report."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fc_tf.adapt import report
from fc_tf.adapt.annotations import Labels, annotations_of, exemplars_of, labels_by_content
from fc_tf.adapt.critic import SHIPPED, AdaptationCritic
from fc_tf.adapt.labels import Given, Source, read_labels
from fc_tf.adapt.pool import Pool
from fc_tf.adapt.queries import queries
from fc_tf.adapt.update import update
from fc_tf.data.images.decoder import ImageInput
from fc_tf.model.card import Label
from fc_tf.model.exemplars import UNLABELLED
from fc_tf.model.familiarity import THRESHOLD
from fc_tf.model.head import Array
from fc_tf.model.model import Model
from fc_tf.utils.errors import UserError
from fc_tf.utils.files import AnyPath, local_path

_ONLY_LABELLED = -1
"""The position of an image that is in `labelled`, and not in `images`."""


def adapt(
    model: Model,
    images: Any,
    labelled: Any,
    new_classes: Sequence[Label],
    to_label: int,
    critic_file: AnyPath | None,
    same_mix: bool = False,
) -> Model:
    """See `Model.adapt`."""
    model.require_head()
    if not isinstance(to_label, int | np.integer) or to_label < 0:
        raise UserError(f"`to_label` must be a whole number from 0, not {to_label!r}")
    if not isinstance(same_mix, bool | np.bool_):
        raise UserError(f"`same_mix` must be True or False, not {same_mix!r}")
    source = Source.of(images)
    confirmed = [new_classes] if isinstance(new_classes, Label) else new_classes
    given = read_labels(labelled, source, model.classes, confirmed)
    file = SHIPPED if critic_file is None else local_path(critic_file, "critic")
    critic = AdaptationCritic.load(file)
    pool, told = _embedded(model, source.images, given)
    listed = [*source.images, *(one.image for one in given)]
    kept = [listed[position] for position in pool.positions]
    positions = np.where(pool.positions < len(source.images), pool.positions, _ONLY_LABELLED)

    found = update(model, pool, told, critic, bool(same_mix))
    adapted, annotations = found.model, annotations_of(found.model)
    unfamiliarity = np.where(found.labels == UNLABELLED, pool.through(adapted.unfamiliarity), 0)
    before, after = (_answers(one, pool) for one in (model, adapted))
    chosen = queries(adapted, pool, to_label)
    facts = {
        "changed": adapted.head is not model.head,
        "outcome": found.outcome,
        "same_mix": bool(same_mix),
        "images": len(pool),
        "labelled": int(np.sum(found.labels != UNLABELLED)),
        "remembered": int(np.sum(annotations.labels != UNLABELLED)),
        "skipped": int(np.sum(annotations.labels == UNLABELLED)),
        "contradicted": _contradicted(adapted),
        "unfamiliar": int(np.sum(unfamiliarity > THRESHOLD)),
        "changed_answers": int(np.sum(before != after)),
        "new_classes": sorted(set(adapted.classes) - set(model.classes)),
        "critic": critic.command,
    }
    asked = [
        {
            "path": source.name(kept[row]),
            "position": int(positions[row]),
            "digest": f"{pool.digests[row]:016x}",
            "predicted": after[row],
        }
        for row in chosen
    ]
    findings = {
        "expected_accuracy": found.expected_accuracy,
        "adaptation": facts,
        "to_label": asked,
    }
    adapted = replace(_having_asked(adapted, pool.digests[chosen]), findings=findings)
    return report.with_pages(adapted, report.Shown(kept, before, after, unfamiliarity, chosen))


def _embedded(
    model: Model, images: Sequence[ImageInput], given: Sequence[Given]
) -> tuple[Pool, Labels]:
    """The pool's positions count `images`, and then the labelled ones.

    Those are read first, so that a sheet at odds with itself is refused early.
    """

    def rows(some: Sequence[ImageInput], start: int) -> list[tuple[int, int, Array]]:
        found: list[tuple[bool, int, Array]] = []
        for chunk in model.chunks(some) if some else ():
            halved = chunk.features.astype(np.float16)
            found += zip(chunk.readable, chunk.digests.tolist(), halved, strict=True)
        numbered = enumerate(found, start)
        return [(at, digest, row) for at, (readable, digest, row) in numbered if readable]

    of_given = rows([one.image for one in given], len(images))
    told = labels_by_content((digest, given[at - len(images)]) for at, digest, _ in of_given)
    if not (of_images := rows(images, 0)):
        raise UserError("none of the files in `images` could be read as an image")
    positions, digests, features = zip(*of_images, *of_given, strict=True)
    pool = Pool.of(np.array(digests, np.uint64), np.stack(features))
    return replace(pool, positions=np.take(positions, pool.positions)), told


def _having_asked(model: Model, digests: Array) -> Model:
    exemplars = exemplars_of(model)
    earlier = digests if exemplars.chosen is None else exemplars.chosen
    return replace(model, exemplars=replace(exemplars, chosen=np.union1d(earlier, digests)))


def _contradicted(model: Model) -> int:
    told = annotations_of(model)
    answers = model.require_head().probabilities(told.features.astype(np.float32)).argmax(axis=1)
    return int(np.sum((told.labels != UNLABELLED) & (answers != told.labels)))


def _answers(model: Model, pool: Pool) -> Array:
    head = model.require_head()
    best = pool.through(lambda features: head.probabilities(features).argmax(axis=1))
    return np.array(model.classes, object)[best]
