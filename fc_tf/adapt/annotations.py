"""What a model has been told: each image's latest label, and the head that those labels make."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from fc_tf.adapt.classifier import Classifier, widened
from fc_tf.adapt.labels import Given
from fc_tf.data.fingerprint import Fingerprint
from fc_tf.data.images.decoder import name_of
from fc_tf.model.card import Label, TrainingDomain
from fc_tf.model.exemplars import UNLABELLED, Annotations, Exemplars, reference_set
from fc_tf.model.head import AdaptedHead, Array
from fc_tf.model.model import Model
from fc_tf.utils.errors import UserError

Labels = Mapping[int, Label | None]
"""By the images' digests. None is a skip."""


def classifier_of(model: Model) -> Classifier:
    """As labels alone made it: adapting again does not start from its own guesses."""
    head = model.require_head()
    head = head.origin if isinstance(head, AdaptedHead) else head
    base = None
    if model.exemplars and (told := model.exemplars.annotations):
        base = widened(told.base, told.base_classes, len(model.classes))
    return Classifier(head, model.widths, reference_set(model.exemplars), base)


def exemplars_of(model: Model) -> Exemplars:
    return model.exemplars or Exemplars.empty(len(model.require_head().kernel))


def annotations_of(model: Model) -> Annotations:
    if model.exemplars and model.exemplars.annotations:
        return model.exemplars.annotations
    head = classifier_of(model).head
    nothing = np.empty(0, np.uint64), np.empty((0, len(head.kernel)), np.float16), np.empty(0, int)
    return Annotations(*nothing, head, np.arange(len(head.bias)))


def labels_by_content(given: Iterable[tuple[int, Given]]) -> Labels:
    """From one round's labels, each with its image's digest. A label outweighs a skip."""
    chosen: dict[int, Given] = {}
    for digest, one in given:
        if one.digest not in ("", f"{digest:016x}"):
            raise UserError(
                f"{one.where}: {name_of(one.image)} is not the image that was asked about; "
                "give the `images` that the sheet was made from"
            )
        other = chosen.get(digest)
        if other is None or other.label is None:
            chosen[digest] = one
        elif one.label not in (None, other.label):
            raise UserError(
                f"one image has two labels, {other.label!r} ({other.where}) and "
                f"{one.label!r} ({one.where}); keep one of them"
            )
    return {digest: one.label for digest, one in chosen.items()}


def annotated(
    model: Model, told: Labels, digests: Array, features: Array, unlabelled: Array
) -> Model:
    """The model once it is `told` these labels too, of images among those with these `digests`.

    Its head is fitted anew to each image's latest label, and is left alone if none has changed.
    """
    if not told:
        return model
    old, names = annotations_of(model), np.array([*model.classes, None], object)
    earlier = dict(zip(old.digests.tolist(), names[old.labels], strict=True))
    labels = dict(sorted({**earlier, **told}.items()))
    rows = dict(zip(digests.tolist(), features, strict=True))
    rows |= dict(zip(old.digests.tolist(), old.features, strict=True))

    classes = tuple(sorted({*names[old.base_classes], *labels.values()} - {None}))
    position = {name: index for index, name in enumerate(classes)}
    moved = np.array([position.get(name, UNLABELLED) for name in model.classes])
    new = Annotations(
        np.array(list(labels), np.uint64),
        np.array([rows[digest] for digest in labels], np.float16),
        np.array([position.get(name, UNLABELLED) for name in labels.values()]),
        old.base,
        moved[old.base_classes],
    )
    training = exemplars_of(model)
    training = replace(training, labels=moved[training.labels], annotations=None)
    remembering = replace(model, exemplars=replace(training, annotations=new))
    if all(earlier.get(digest) == label for digest, label in told.items()):
        return remembering

    head = widened(new.base, new.base_classes, len(classes))
    if (is_labelled := new.labels != UNLABELLED).any():
        base = Classifier(head, model.widths, reference_set(training))
        known = new.features[is_labelled].astype(np.float32)
        head = base.updated(known, new.labels[is_labelled], unlabelled).head
    learned = ((digest, str(name), "train") for digest, name in told.items() if name is not None)
    domains = (*model.card.domains, TrainingDomain("labelled", Fingerprint.of(learned)))
    card = replace(model.card, classes=classes, domains=domains)
    return replace(remembering, head=head, card=card)
