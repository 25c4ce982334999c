"""A fit's report.html: one file, with its pictures inside it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.decomposition import PCA

from fc_tf.data.audit.checks import name_at
from fc_tf.data.labelled import Row
from fc_tf.fitting.sample import Sample
from fc_tf.fitting.scored import Scored
from fc_tf.fitting.summary import summary
from fc_tf.fitting.validation import HeldOut
from fc_tf.metrics.answers import Answers
from fc_tf.model.model import Model
from fc_tf.utils import pages

_PICTURES = 16
_CONFUSED_CLASSES = 20
_MAP_POINTS = 900
_CURVE_POINTS = 100


def render(
    model: Model,
    sample: Sample,
    targets: Mapping[str, Scored],
    by_source: HeldOut | None,
    by_image: HeldOut | None,
) -> str:
    # The hardest test that there was: the targets, else held-out sources, else held-out images.
    sections = [
        _section(f"Target {name}", scored.answers, scored.rows, model)
        for name, scored in targets.items()
        if scored.answers
    ]
    if not sections and (held_out := by_source or by_image):
        title = "Each source held out" if by_source else "Cross-validation"
        sections = [_section(title, held_out.answers, sample.rows, model)]
    doubted = by_image.answers.likely_wrong_labels() if by_image else None
    return pages.render(
        Path(__file__).with_name("report.html.j2"),
        report=model.report,
        summary=list(summary(model.report)),
        sections=sections,
        doubted=_gallery(doubted, sample.rows, model) if doubted else [],
        feature_map=_feature_map(model, sample, targets),
    )


def _section(title: str, answers: Answers, rows: Sequence[Row], model: Model) -> dict[str, Any]:
    confidences, accuracies = answers.coverage()
    steps = np.unique(np.linspace(0, len(answers) - 1, _CURVE_POINTS).astype(int))
    return {
        "title": title,
        "confusion": _confusion(answers, model.classes),
        "curve": [((i + 1) / len(answers), accuracies[i], confidences[i]) for i in steps],
        "mistakes": _gallery(answers.confident_mistakes(), rows, model),
    }


def _confusion(answers: Answers, classes: Sequence[Any]) -> dict[str, Any]:
    shown, counts = answers.confusion(_CONFUSED_CLASSES)
    totals = counts.sum(axis=1)
    rows = np.flatnonzero(totals)
    others = np.argsort(-counts.sum(axis=0), kind="stable")[:_CONFUSED_CLASSES]
    columns = np.union1d(rows, others)
    return {
        "is_whole": totals.sum() == len(answers),
        "columns": [classes[shown[column]] for column in columns],
        "rows": [
            (classes[shown[row]], totals[row], [(counts[row, c], c == row) for c in columns])
            for row in rows
        ],
    }


def _gallery(answers: Answers, rows: Sequence[Row], model: Model) -> list[dict[str, Any]]:
    some, classes = answers[:_PICTURES], model.classes
    addresses = model.preprocess.pictures([rows[i].image for i in some.positions])
    return [
        {
            "address": address,
            "name": name_at(rows, position),
            "label": rows[position].label,
            "predicted": classes[predicted],
            "confidence": confidence,
        }
        for address, position, predicted, confidence in zip(
            addresses, some.positions, some.predicted, some.confidence, strict=True
        )
    ]


def _feature_map(
    model: Model, sample: Sample, targets: Mapping[str, Scored]
) -> list[tuple[str, list[tuple[float, float, Any]]]]:
    """For each domain, some of its images on the first two principal components, from 0 to 1."""
    exemplars = model.exemplars
    assert exemplars
    names = np.array(model.classes, object)[exemplars.labels]
    domains = {
        name or "images": (exemplars.features[own], names[own])
        for index, name in enumerate(sample.sources)
        for own in [exemplars.domains == index]
    }
    for name, scored in targets.items():
        domains[f"{name} (target)"] = scored.features, np.array([r.label for r in scored.rows])
    rng, most = np.random.default_rng(0), max(_MAP_POINTS // len(domains), 1)
    drawn = {name: rng.permutation(len(own))[:most] for name, (own, _) in domains.items()}
    features = np.concatenate([domains[name][0][some] for name, some in drawn.items()])
    if min(features.shape) < 2:
        return []
    points = PCA(2, random_state=0).fit_transform(features)
    points = iter((points - points.min(axis=0)) / np.maximum(np.ptp(points, axis=0), 1e-9))
    return [
        (name, [(*next(points), label) for label in domains[name][1][some]])
        for name, some in drawn.items()
    ]
