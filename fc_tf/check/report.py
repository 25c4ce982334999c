"""A check's report, in words, as a page of figures, and as one with the pictures."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fc_tf.check.drift import Drift, Reference
from fc_tf.check.promise import NOTHING, RISK
from fc_tf.check.sample import Sample
from fc_tf.check.survey import Survey
from fc_tf.model.familiarity import THRESHOLD
from fc_tf.model.head import Array
from fc_tf.model.model import Model
from fc_tf.utils.text import counted, render_page, some

_MAX_PICTURES, _MAX_TO_LABEL, _MAX_CLASSES = 8, 300, 30
"""On the page: in a gallery, in that of the images to label, and in the table."""

Report = Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Shown:
    survey: Survey
    reference: Reference | None
    drift: Drift | None
    sample: Sample | None
    listed: Array
    """The survey's rows that to_check.csv has."""


def summary(report: Report) -> Iterator[tuple[str, str]]:
    """Headings with their texts."""
    facts = report["check"]
    yield "Drift", _verdict(report)
    if facts["unfamiliar"]:
        yield "Unfamiliar", f"{facts['unfamiliar']:,} of {counted(facts['images'])}"
    yield from _accuracy(report)
    if facts["left_out"]:
        used = f"{counted(facts['left_out'])} that the model learned from or asked about"
        yield "  left out", f"{used}; the figures are for the rest, which may be easier"
    if not facts["lists_its_images"]:
        yield "  but", "the model does not list what it learned from; keep that out of `images`"
    if facts["acceptance"]:
        yield "Accepted", _accepted(report)


def _verdict(report: Report) -> str:
    facts = report["check"]
    if report["drifted"] is None:
        return "unknown: the model remembers too few images to compare with; `adapt` gives it some"
    known = f"those that the model was {facts['compared_with']} to"
    sizes = "shift {shift:.2f}, p = {p_value:.3f}".format(**facts["drift"])
    if report["drifted"]:
        return f"yes: the images differ from {known} ({sizes})"
    return f"none found: {counted(facts['images'])}, like {known} ({sizes})"


def _accuracy(report: Report) -> Iterator[tuple[str, str]]:
    span = "{estimate:.0%}, from {low:.0%} to {high:.0%}"
    if not (counts := report["check"]["sample"]):
        yield "Accuracy", "not measured: only a labelled random sample can tell"
        if expected := report["expected_accuracy"]:
            yield "  expected", f"{span.format(**expected)}, by the sources that `fit` held out"
        return
    labels = counted(counts["right"] + counts["wrong"], "label")
    yield "Accuracy", f"{span.format(**report['measured_accuracy'])} (95% interval, {labels})"
    if counts["skipped"]:
        effect = "the estimate leaves them out; the lower end and the threshold count them as wrong"
        yield "  skipped", f"{counted(counts['skipped'])} of the sample, unlabelled: {effect}"
    if names := some(map(repr, counts["unknown_classes"])):
        yield "  unknown", f"labels of classes that the model lacks count as wrong: {names}"
    if not counts["drawn_by_check"]:
        yield "  but", "`check` did not draw this sample; the figures hold only if it is random"


def _accepted(report: Report) -> str:
    facts = report["check"]
    held, counts = facts["acceptance"], facts["sample"]
    promised = f"{100 * held['min_accuracy']:g}% right"
    share = f"{held['share']:.0%} of the answers, those above {held['threshold']:.3f}"
    if not counts:
        caveat = "; that promise does not cover drifted images" if report["drifted"] else ""
        return f"{share}, by an earlier check for {promised}{caveat}"
    if held["threshold"] < NOTHING:
        return f"{share}: at least {promised}, with {1 - RISK:.0%} confidence"
    refusal = f"none: the sample cannot vouch for answers that are {promised}"
    if (more := counts["more_labels"]) is None:
        remedy = "`adapt` the model, or lower `min_accuracy`"
        return f"{refusal}, nor would more labels, as even the surest fall short; {remedy}"
    unlabelled = facts["images"] - facts["left_out"]
    unlabelled -= counts["right"] + counts["wrong"] + counts["skipped"]
    lack = ", and so more `images`" if more > unlabelled else ""
    return f"{refusal}; at these rates it would take about {counted(more, 'more label')}{lack}"


def with_pages(model: Model, shown: Shown) -> Model:
    """Only `review` has pictures and file names, since `page` is stored with the model."""
    report = model.report
    render = partial(
        render_page,
        Path(__file__).with_name("report.html.j2"),
        report=report,
        summary=list(summary(report)),
        shares=_shares(shown.survey),
    )
    entries = zip(shown.listed.tolist(), report["to_check"], strict=True)
    sheet = {row: {**entry, "line": line} for line, (row, entry) in enumerate(entries, 2)}

    def gallery(rows: Array) -> list[dict[str, Any]]:
        images = [shown.survey.images[row] for row in rows]
        return [
            {
                "address": address,
                "name": image.name if isinstance(image, Path) else "",
                "answer": shown.survey.labels[row],
                "confidence": shown.survey.confidence[row],
                "sheet": sheet.get(row),
            }
            for row, image, address in zip(
                rows, images, model.preprocess.pictures(images), strict=True
            )
        ]

    blank = np.array([row for row, entry in sheet.items() if not entry["label"]], int)
    galleries = {"to_label": blank[:_MAX_TO_LABEL], **_telling(shown)}
    review = render(pictures={name: gallery(rows) for name, rows in galleries.items()})
    return replace(model, page=render(pictures={}), review=review)


def _telling(shown: Shown) -> dict[str, Array]:
    """The rows of the images that are most worth a look."""
    survey = shown.survey
    rankings: dict[str, Array] = {}
    if shown.drift and shown.drift.is_real:
        along = survey.featured[np.argsort(-survey.features @ shown.drift.direction)]
        half = (len(along) + 1) // 2
        rankings |= {"most_changed": along[:half], "least_changed": along[half:][::-1]}
    strangest = np.argsort(-survey.unfamiliarity)
    rankings["unfamiliar"] = strangest[survey.unfamiliarity[strangest] > THRESHOLD]
    if sample := shown.sample:
        wrong = sample.rows[~sample.is_right & ~sample.is_skipped]
        rankings["mistakes"] = wrong[np.argsort(-survey.confidence[wrong])]
    return {name: rows[:_MAX_PICTURES] for name, rows in rankings.items()}


def _shares(survey: Survey) -> list[tuple[Any, str, str]]:
    """The commonest answers, each with its share of the images and its mean probability."""
    labels, confidence = survey.labels, survey.confidence
    return [
        (name, f"{count / len(labels):.0%}", f"{confidence[labels == name].mean():.2f}")
        for name, count in Counter(labels).most_common(_MAX_CLASSES)
    ]
