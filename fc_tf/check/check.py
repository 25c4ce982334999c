"""`check`: from a model and today's images to a report, and with labels to a threshold."""

from dataclasses import replace
from typing import Any

import numpy as np

from fc_tf.adapt.labels import Given, Source
from fc_tf.check import promise, report
from fc_tf.check.drift import Reference
from fc_tf.check.sample import (
    Sample,
    Told,
    lists_its_images,
    random_order,
    read_sample,
    require_among,
)
from fc_tf.check.settings import CheckSettings
from fc_tf.check.survey import Survey
from fc_tf.model.familiarity import THRESHOLD
from fc_tf.model.head import Array
from fc_tf.model.model import Model
from fc_tf.utils.settings import Settings, build


def check(model: Model, images: Any, labelled: Any, keywords: Settings) -> Model:
    """See `Model.check`."""
    settings = build(CheckSettings, keywords)
    model.require_head()
    source = Source.of(images)
    told = read_sample(model, labelled, source, settings.new_classes)
    survey = Survey.of(model, source.images, settings.seed)
    require_among(told, survey)
    order = random_order(model, survey.digests, settings.seed)
    reference = Reference.of(model)
    drift = reference.compare(survey.features) if reference else None

    accuracy, counts, wanted = None, None, order[: settings.sample]
    if sample := Sample.of(model, survey, order, told) if told else None:
        model, counts = _vouched(model, survey, order, sample, settings.min_accuracy)
        accuracy = promise.measured_accuracy(counts["right"], counts["wrong"], counts["skipped"])
        more = max(counts["more_labels"] or 0, settings.sample - len(sample.rows))
        wanted = np.append(sample.rows, order[~np.isin(order, sample.rows)][:more])
    acceptance, listed = _acceptance(model, survey), _listed(survey, order, wanted, told)
    findings = {
        "expected_accuracy": model.report["expected_accuracy"],
        "drifted": drift and drift.is_real,
        "measured_accuracy": accuracy,
        "accepted_share": acceptance["share"] if acceptance and sample else None,
        "check": {
            "images": len(survey),
            "left_out": len(survey) - len(order),
            "lists_its_images": lists_its_images(model),
            "unfamiliar": int(np.sum(survey.unfamiliarity > THRESHOLD)),
            "compared_with": reference and reference.step,
            "drift": drift and {"shift": drift.shift, "p_value": drift.p_value},
            "sample": counts,
            "acceptance": acceptance,
        },
        "to_check": [
            {
                "path": source.name(survey.images[row]),
                "position": int(survey.positions[row]),
                "label": _as_written(told.get(int(survey.digests[row]))),
            }
            for row in listed
        ],
    }
    shown = report.Shown(survey, reference, drift, sample, listed)
    return report.with_pages(replace(model, findings=findings), shown)


def _vouched(
    model: Model, survey: Survey, order: Array, sample: Sample, min_accuracy: float
) -> tuple[Model, dict[str, Any]]:
    """The model with its threshold, and the sample's counts."""
    evidence = survey.confidence[order], survey.confidence[sample.rows], sample.is_right
    threshold = promise.threshold(*evidence, min_accuracy)
    size = len(sample.rows)
    needed = size if threshold < promise.NOTHING else promise.labels_needed(*evidence, min_accuracy)
    counts = {
        "right": int(np.sum(sample.is_right)),
        "wrong": int(np.sum(~sample.is_right & ~sample.is_skipped)),
        "skipped": int(np.sum(sample.is_skipped)),
        "unknown_classes": sorted(set(sample.labels) - {*model.classes, None}),
        "drawn_by_check": sample.was_drawn,
        "more_labels": needed and needed - size,
    }
    # The threshold suits this engine's features, on whatever machine it is served.
    return replace(model, engine=model.chosen_engine).accepting(threshold, min_accuracy), counts


def _acceptance(model: Model, survey: Survey) -> dict[str, float] | None:
    if (held := model.card.acceptance) is None:
        return None
    share = float(np.mean(survey.confidence > held.threshold))
    return {"threshold": held.threshold, "min_accuracy": held.min_accuracy, "share": share}


def _listed(survey: Survey, order: Array, wanted: Array, told: Told) -> Array:
    """The rows of to_check.csv, in random order. It keeps even a label that cannot count."""
    is_told = np.isin(survey.digests, np.array(list(told), np.uint64))
    uncounted = np.setdiff1d(np.flatnonzero(is_told), order)
    return np.append(order[is_told[order] | np.isin(order, wanted)], uncounted)


def _as_written(given: Given | None) -> str:
    if given is None or given.is_blank:
        return ""
    return "skip" if given.label is None else str(given.label)
