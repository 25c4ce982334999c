"""Adapting in memory: from a model, a new source's features and any labels, to a model for it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from fc_tf.adapt.annotations import Labels, annotated, annotations_of, classifier_of, exemplars_of
from fc_tf.adapt.calibration import calibrated
from fc_tf.adapt.classifier import MAX_ANCHORS, Classifier
from fc_tf.adapt.critic import MAX_BATCH, AdaptationCritic
from fc_tf.adapt.estimates import accuracies
from fc_tf.adapt.pool import Pool
from fc_tf.model.exemplars import UNLABELLED
from fc_tf.model.familiarity import THRESHOLD
from fc_tf.model.head import AdaptedHead, Array, LinearHead
from fc_tf.model.model import Model
from fc_tf.utils.text import counted

MIN_IMAGES, MAX_CLASSES = 8, 200
"""The critic is not asked about fewer images, or more classes."""
MAX_SAMPLE = 3 * MAX_BATCH
"""Of the unlabelled images, which shape the head. It bounds the time."""
_MAX_REMEMBERED = 512


@dataclass(frozen=True, eq=False)
class Update:
    model: Model
    outcome: str
    """In words."""
    labels: Array
    """Of each of the pool's images: its class's position, or `UNLABELLED`."""
    expected_accuracy: dict[str, float] | None = None
    """On the pool: `estimate`, `low` and `high`."""


def update(
    model: Model,
    pool: Pool,
    told: Labels,
    critic: AdaptationCritic | None = None,
    same_mix: bool = False,
) -> Update:
    """Adapts to the pool's images, once it is `told` the labels of some of them."""
    stand_ins = pool.features[:MAX_ANCHORS].astype(np.float32)
    taught = annotated(model, told, pool.digests, pool.features, stand_ins)
    annotations = annotations_of(taught)
    known = dict(zip(annotations.digests.tolist(), annotations.labels, strict=True))
    labels = np.array([known.get(digest, UNLABELLED) for digest in pool.digests.tolist()])
    found = _adapted(model, taught, pool, labels, critic or AdaptationCritic.load(), same_mix)

    card = found.model.card
    if found.model.head is not model.head:
        step = f"adapt: {counted(len(pool))}, {np.sum(labels != UNLABELLED)} labelled"
        card = card.followed_by(step, scores={})
    exemplars = replace(exemplars_of(taught), adapted_to=pool.features[:_MAX_REMEMBERED].copy())
    adapted = replace(found.model, card=card, exemplars=exemplars, findings={}, page="", review="")
    return replace(found, model=adapted)


def _adapted(
    model: Model, taught: Model, pool: Pool, labels: Array, critic: AdaptationCritic, same_mix: bool
) -> Update:
    """`taught` has learned the labels alone."""
    classifier, given = classifier_of(taught), np.flatnonzero(labels != UNLABELLED)
    others = pool.features[np.flatnonzero(labels == UNLABELLED)[:MAX_SAMPLE]].astype(np.float32)
    familiar = others[taught.unfamiliarity(others) <= THRESHOLD]
    reason, stated = _obstacle(classifier.classes, len(others), len(familiar)), None
    if not reason:
        features = np.concatenate([familiar, pool.features[given]])
        own_labels = np.append(np.full(len(familiar), UNLABELLED), labels[given])
        if same_mix:
            classifier = classifier.with_mix(features, _training_mix(taught))
        head, expected = critic.propose(classifier, features, own_labels)
        # The range has been shown to hold only for models that keep exemplars.
        if (accuracy := accuracies(expected)) and classifier.exemplars:
            stated = _of_pool(accuracy, len(given) / len(pool), 1 - len(familiar) / len(others))
        adapted = _with_head(taught, head, others, accuracy.get("estimate"))
        before, after = (one.require_head().logits(others).argmax(1) for one in (model, adapted))
        if taught.head is model.head and np.array_equal(before, after):
            reason = "adapting changes no answer"
        elif len(given) or same_mix or expected["gain"] > 0:
            how = f"with {counted(len(given), 'label')}" if len(given) else "without labels"
            return Update(adapted, f"adapted to {counted(len(pool))}, {how}", labels, stated)
        else:
            reason = "the adaptation critic expects no gain on these images"
    if taught.head is model.head:
        return Update(taught, f"{reason}, so the model is unchanged", labels, stated)
    only_taught = _with_head(taught, classifier_of(taught).head, others, None)
    return Update(only_taught, f"{reason}, so only the labels were learned", labels)


def _training_mix(model: Model) -> Array:
    """A class that labels added gets the mean share. A model that has no counts gets even ones."""
    exemplars, told = exemplars_of(model), annotations_of(model)
    counts = np.ones(len(model.classes))
    if exemplars.counts is not None:
        counts[told.base_classes] = exemplars.counts / exemplars.counts.mean()
    elif len(exemplars.labels):
        own = np.bincount(exemplars.labels, minlength=len(counts))[told.base_classes]
        counts[told.base_classes] = own / own.mean()
    return counts.clip(0.01) / counts.clip(0.01).sum()


def _obstacle(classes: int, count: int, familiar: int) -> str:
    """Why the critic cannot be asked, given how many unlabelled images are familiar."""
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


def _with_head(model: Model, head: LinearHead, others: Array, estimate: float | None) -> Model:
    """It agrees with every label that the model has been given, and is no surer without cause."""
    told = annotations_of(model)
    if (is_labelled := told.labels != UNLABELLED).any():
        features = told.features[is_labelled].astype(np.float32)
        classifier = Classifier(head, model.widths, None)
        head = classifier.agreeing_with(features, told.labels[is_labelled], others[:MAX_ANCHORS])
    if len(others):
        head = calibrated(head, told.base, others, int(is_labelled.sum()), estimate)
    return replace(model, head=AdaptedHead.of(head, classifier_of(model).head))


def _of_pool(accuracy: Mapping[str, float], labelled: float, unfamiliar: float) -> dict[str, float]:
    """From the familiar images' accuracy, and these shares of the pool and of its unlabelled part.

    Labelled images are answered as they were labelled. Of unfamiliar ones nothing is known.
    """
    guesses = {"estimate": accuracy["low"], "low": 0, "high": 1}
    unlabelled = {k: (1 - unfamiliar) * accuracy[k] + unfamiliar * guesses[k] for k in guesses}
    return {name: labelled + (1 - labelled) * one for name, one in unlabelled.items()}
