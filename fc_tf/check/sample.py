"""The random sample: which images are drawn, and which of the labels that come back may count."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import gammaln

from fc_tf.adapt.annotations import labels_by_content
from fc_tf.adapt.labels import Given, Source, read_labels
from fc_tf.check.survey import Survey
from fc_tf.data.classes import name_key
from fc_tf.data.fingerprint import Fingerprint
from fc_tf.data.images.decoder import name_of
from fc_tf.data.images.preprocess import Prepared
from fc_tf.data.readers.tables import read_table
from fc_tf.model.head import AdaptedHead, Array
from fc_tf.model.model import Model
from fc_tf.utils.errors import UserError
from fc_tf.utils.files import local_path
from fc_tf.utils.outputs import TO_CHECK, TO_LABEL

_ADVICE = f"run `check` without `labelled`, and fill in its {TO_CHECK}"
_MARKS_OF_CHOICE = {name_key("predicted"), name_key("chosen_by")}
"""Columns in the sheets of `adapt` and of the review page."""
_COINCIDENCE = 1e-6
_LEVEL = 0.001
"""Of the test that a user's own sample is random."""

Told = Mapping[int, Given]
"""What the user said of each image, by its digest."""


@dataclass(frozen=True, eq=False)
class Sample:
    """An image without a label stays in it, and is not right: such are often the hard ones."""

    rows: Array
    """Of the survey."""
    labels: Array
    is_right: Array
    is_skipped: Array
    was_drawn: bool
    """Whether `check` drew it. Any other is taken on trust."""

    @classmethod
    def of(cls, model: Model, survey: Survey, order: Array, told: Told) -> "Sample":
        given = [told.get(digest) for digest in survey.digests[order].tolist()]
        if not any(one and one.label is not None for one in given):
            raise UserError(
                f"the model has learned from or chosen every image in `labelled`; {_ADVICE}"
            )
        # Some models keep only a fingerprint of their training images.
        fingerprint = Fingerprint.of((digest, "", "") for digest in survey.digests[order].tolist())
        if model.card.was_trained_on(fingerprint):
            raise UserError("the model was trained on some of `images`; give only new ones")

        places, was_drawn = _reached(given)
        if not was_drawn:
            _require_random(survey.confidence[order], places)
        labels = np.array([one and one.label for one in given], object)[places]
        rows, is_skipped = order[places], np.array([label is None for label in labels])
        return cls(rows, labels, labels == survey.labels[rows], is_skipped, was_drawn)


def random_order(model: Model, digests: Array, seed: int) -> Array:
    """The rows of the images that the model has neither learned from nor chosen, shuffled.

    A sample is the first of them. It goes by content, so a sample can grow, and is known again.
    """
    keys = [hashlib.sha256(f"{seed} {digest}".encode()).digest() for digest in digests.tolist()]
    order, known = np.argsort(np.array(keys)), model.exemplars
    if known:
        annotated = known.annotations.digests if known.annotations else None
        for used in known.learned, known.chosen, annotated:
            order = order if used is None else order[~np.isin(digests[order], used)]
    return order


def lists_its_images(model: Model) -> bool:
    """Whether `random_order` can leave out all that it has learned from."""
    known = model.exemplars
    if isinstance(model.head, AdaptedHead) and (known is None or known.adapted_to is None):
        return False
    was_trained = any(domain.name != "labelled" for domain in model.card.domains)
    return not was_trained or (known is not None and known.learned is not None)


def read_sample(model: Model, labelled: Any, source: Source, new_classes: Sequence[str]) -> Told:
    """Of one image's several rows, the one that says most. Unreadable images are left out."""
    if labelled is None:
        return {}
    if isinstance(labelled, str | os.PathLike):
        _refuse_chosen(labelled)
    given = read_labels(labelled, source, model.classes, new_classes, blanks=True)
    if all(one.label is None for one in given):
        raise UserError("`labelled` gives no image a class; fill in its column `label`")
    given.sort(key=lambda one: (one.label is not None, not one.is_blank))
    outcomes = zip(model.preprocess.prepare(one.image for one in given), given, strict=True)
    pairs = [(outcome.digest, one) for outcome, one in outcomes if isinstance(outcome, Prepared)]
    if not labels_by_content(pairs):
        raise UserError("none of the files in `labelled` could be read as an image")
    return dict(pairs)


def require_among(told: Told, survey: Survey) -> None:
    for digest in told.keys() - set(survey.digests.tolist()):
        raise UserError(
            f"{told[digest].where}: {name_of(told[digest].image)} is not among `images`; "
            "give the images that the sample was drawn from"
        )


def _refuse_chosen(labelled: str | os.PathLike[str]) -> None:
    """Another model may have chosen them, so the sheet itself must tell."""
    if (file := local_path(labelled, "labelled")).is_file():
        columns = map(name_key, read_table(file, os.path.isfile).columns)
        if file.name == TO_LABEL or _MARKS_OF_CHOICE.intersection(columns):
            raise UserError(f"{file} lists images that a model chose, not random ones; {_ADVICE}")


def _reached(given: Sequence[Given | None]) -> tuple[Array, bool]:
    """The sample's places in the random order, and whether `check` drew it.

    To stop early is harmless, so blank rows at the end are dropped. A deleted row is not.
    """
    listed = np.flatnonzero([one is not None for one in given])
    last = max(place for place, one in enumerate(given) if one and not one.is_blank)
    count, reach = len(listed), listed[-1] + 1
    if count == reach or _chance(count, reach, len(given)) < _COINCIDENCE:
        return np.arange(last + 1), True
    return listed[listed <= last], False


def _chance(count: int, reach: int, total: int) -> float:
    """That `count` places, drawn at random from `total`, all lie among the first `reach`."""
    ends = np.array([reach, total])
    within, anywhere = gammaln(ends + 1) - gammaln(ends - count + 1)
    return float(np.exp(within - anywhere))


def _require_random(confidence: Array, places: Array) -> None:
    from scipy.stats import ks_2samp

    if ks_2samp(confidence[places], np.delete(confidence, places)).pvalue < _LEVEL:
        raise UserError(
            "`labelled` is not a random sample of `images`, since the model is surer of one than "
            f"of the other; {_ADVICE}"
        )
