"""A fit's report for people: its summary, report.html, and the review page with the pictures."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fc_tf.fitting.sample import Sample
from fc_tf.fitting.validation import Validation
from fc_tf.metrics.scores import Predictions, remarks
from fc_tf.metrics.targets import principal_components
from fc_tf.model.model import Model
from fc_tf.utils.text import counted, render_page

Report = Mapping[str, Any]

_PICTURES = 16
_CONFUSED_CLASSES = 20
_MAP_POINTS = 900
_CURVE_POINTS = 100
_MIN_SKILL = 0.2
"""Of the way from chance to 100%. Below it, a score is called near chance."""
_TEMPLATE = Path(__file__).with_name("report.html.j2")


def caution(report: Report) -> str:
    """What a reader must know before any figure, with the next step; or nothing."""
    step = "label some images of the new source, and give them to adapt as `labelled`"
    if not report["images"]:
        return f"No image was seen, so the accuracy is unknown. Next, {step}."
    if len(report["sources"]) == 1:
        return f"There is one source, so the accuracy on another is unknown. For another, {step}."
    scores, chance = report["across_sources"], 1 / len(report["classes"])
    if scores and scores["balanced_accuracy"] < chance + _MIN_SKILL * (1 - chance):
        figures = f"{scores['balanced_accuracy']:.0%} balanced; guessing gets {chance:.0%}"
        return f"Held-out sources score near chance ({figures}). Before you use it, {step}."
    return ""


def summary(report: Report) -> Iterator[tuple[str, str]]:
    """Headings with their texts. Those that start with a space belong to the one before."""
    yield "Recipe", report["recipe"]["name"]
    yield "  why", report["recipe"]["reason"]
    if not report["images"]:
        return
    yield "Expected on a new source", _expectation(report)
    for name, scores in report["targets"].items():
        yield from _scored(f"Target {name}", scores)
    if scores := report["across_sources"]:
        yield from _scored("Each source held out", scores)
    if scores := report["source_test"]:
        yield from _scored("The test split", scores)
    if scores := report["across_images"]:
        protocol = (
            f"{counted(scores['folds'], 'stratified fold')}; {scores['images']} of "
            f"{report['images']} images were each held out once"
        )
        yield "Cross-validated accuracy", f"{scores['accuracy']:.1%} ({protocol})"
        yield "  beside", f"{_baselines(scores)}; it holds for images like these, not a new source"
        yield from _kept_together(report["groups"])
        if not report["across_sources"]:
            yield from remarks(scores)
    else:
        unit = "image" if report["groups"]["count"] == report["images"] else "group"
        calibration = "" if report["across_sources"] else ", so probabilities are uncalibrated"
        yield "Cannot cross-validate", f"no {unit} can be spared from its class{calibration}"
        yield from _kept_together(report["groups"])
    if doubted := report["likely_wrong_labels"]:
        yield "Likely wrong labels", f"{counted(len(doubted))}, listed in report.json"


def _expectation(report: Report) -> str:
    if expected := report["expected_accuracy"]:
        return "accuracy of {low:.0%} to {high:.0%}, most likely {estimate:.0%}".format(**expected)
    if report["across_sources"]:
        return "unknown: none of the sources is new to `model`"
    if len(report["sources"]) > 1:
        return "unknown: the sources share too few classes, or too many images, to hold one out"
    if report["targets"]:
        return "no range, since that takes two sources; see the target's score"
    return "unknown: with one source, nothing here predicts another"


def _scored(heading: str, scores: Report) -> Iterator[tuple[str, str]]:
    if "accuracy" not in scores:
        yield heading, "no readable image"
        return
    low, high = scores["interval"]
    spread = f"95% interval {low:.0%} to {high:.0%}, on {counted(scores['images'])}"
    yield heading, f"accuracy {scores['accuracy']:.1%} ({spread}), {_baselines(scores)}"
    yield from remarks(scores)


def _baselines(scores: Report) -> str:
    return "balanced {balanced_accuracy:.1%}, majority rate {majority_rate:.1%}".format(**scores)


def _kept_together(groups: Report) -> Iterator[tuple[str, str]]:
    kinds = [f"images that share a value of {groups['column']}"] if groups["column"] else []
    if groups["near_copies"]:
        kinds.append(f"near copies ({counted(groups['near_copies'])})")
    if kinds:
        yield (
            "  kept together",
            f"{', and '.join(kinds)}: {counted(groups['count'], 'group')} in all",
        )


def with_pages(
    model: Model,
    sample: Sample,
    targets: Mapping[str, Sample],
    validation: Validation,
    doubted: Predictions | None,
    warnings: Sequence[str],
) -> Model:
    """Only the review page shows images, and the `warnings` that name them."""
    # The hardest test that there was: the targets, else held-out sources, else held-out images.
    tests = {
        f"Target {name}": (own, own.predicted_by(model)) for name, own in targets.items() if own
    }
    if not tests and (held_out := validation.across_sources or validation.across_images):
        title = "Each source held out" if validation.across_sources else "Cross-validation"
        tests = {title: (sample, held_out.predictions)}
    render = partial(
        render_page,
        _TEMPLATE,
        report=model.report,
        caution=caution(model.report),
        summary=[*summary(model.report), *_sources(model.report)],
        sections=[
            {"title": title, "confusion": _confusion(own), "curve": _coverage(own)}
            for title, (_, own) in tests.items()
        ],
        feature_map=_feature_map(model, sample, targets),
    )
    galleries = {
        "mistakes": [
            _gallery(model, scored, _surest_mistakes(own)) for scored, own in tests.values()
        ],
        "doubted": _gallery(model, sample, doubted) if doubted else [],
    }
    page = render(warnings=model.report["warnings"], galleries=None)
    return replace(model, page=page, review=render(warnings=warnings, galleries=galleries))


def with_page_of_words(model: Model) -> Model:
    recipe = {"name": "the likeness of an image to each class's words", "reason": "it has no image"}
    model = replace(model, findings={"recipe": recipe, "layout": "", "images": 0, "warnings": []})
    texts = {"caution": caution(model.report), "summary": [*summary(model.report)]}
    nothing = dict.fromkeys(["warnings", "galleries", "sections", "feature_map"], ())
    return replace(model, page=render_page(_TEMPLATE, report=model.report, **texts, **nothing))


def _sources(report: Report) -> Iterator[tuple[str, str]]:
    for name, source in report["sources"].items() if len(report["sources"]) > 1 else ():
        accuracy = source.get("held_out_accuracy")
        held_out = "" if accuracy is None else f", {accuracy:.0%} right when held out"
        yield f"Source {name}", counted(source["images"]) + held_out


def _confusion(predictions: Predictions) -> dict[str, Any]:
    worst = predictions[np.isin(predictions.labels, predictions.worst_labels(_CONFUSED_CLASSES))]
    classes, counts = worst.confusion()
    totals = counts.sum(axis=1)
    rows = np.flatnonzero(totals)
    columns = np.union1d(rows, np.argsort(-counts.sum(axis=0), kind="stable")[:_CONFUSED_CLASSES])
    return {
        "is_whole": len(worst) == len(predictions),
        "columns": [classes[column] for column in columns],
        "rows": [
            (classes[row], totals[row], [(counts[row, c], c == row) for c in columns])
            for row in rows
        ],
    }


def _coverage(predictions: Predictions) -> list[tuple[float, float, float]]:
    """Answering the surest first: the share answered, its accuracy, and its least confidence."""
    ranked = predictions[np.argsort(-predictions.confidence, kind="stable")]
    counts = np.unique(np.linspace(1, len(ranked), _CURVE_POINTS).astype(int))
    return [(n / len(ranked), ranked[:n].accuracy, ranked.confidence[n - 1]) for n in counts]


def _surest_mistakes(predictions: Predictions) -> Predictions:
    wrong = predictions[~predictions.right]
    return wrong[np.argsort(-wrong.confidence, kind="stable")[:_PICTURES]]


def _gallery(model: Model, sample: Sample, shown: Predictions) -> list[dict[str, Any]]:
    addresses = model.preprocess.pictures(sample.dataset.take(shown.positions).images)
    return [
        {
            "address": address,
            "name": sample.names[shown.positions[row]],
            "label": shown.classes[shown.labels[row]],
            "predicted": shown.classes[shown.predicted[row]],
            "confidence": shown.confidence[row],
        }
        for row, address in enumerate(addresses)
    ]


def _feature_map(
    model: Model, sample: Sample, targets: Mapping[str, Sample]
) -> list[tuple[str, list[tuple[float, float, Any]]]]:
    """For each domain, some of its images on the first two principal components, from 0 to 1."""
    exemplars = model.exemplars
    assert exemplars
    names = np.array(model.classes, object)[exemplars.labels]
    domains = {
        name: (exemplars.features[own], names[own])
        for index, name in enumerate(sample.sources)
        for own in [exemplars.domains == index]
    }
    for name, scored in targets.items():
        domains[f"{name} (target)"] = scored.features, np.array(scored.dataset.labels, object)
    rng, most = np.random.default_rng(0), max(_MAP_POINTS // len(domains), 1)
    drawn = {name: rng.permutation(len(own))[:most] for name, (own, _) in domains.items()}
    features = np.concatenate([domains[name][0][some] for name, some in drawn.items()])
    if len(domains) < 2:
        return []
    points = principal_components(features)
    points = iter((points - points.min(axis=0)) / np.maximum(np.ptp(points, axis=0), 1e-9))
    return [
        (name, [(*next(points), label) for label in domains[name][1][some]])
        for name, some in drawn.items()
    ]
