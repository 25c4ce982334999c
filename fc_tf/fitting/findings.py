"""What `fit` found out about its model: report.json, and the page that shows it."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fc_tf.data.audit.checks import name_at
from fc_tf.data.labelled import Labelled, serious_findings
from fc_tf.fitting import learned, page
from fc_tf.fitting.sample import Roles, Sample
from fc_tf.fitting.scored import Scored, score
from fc_tf.fitting.validation import HeldOut, expected_accuracy
from fc_tf.methods.loss_file import LearnedLoss
from fc_tf.model.model import Model
from fc_tf.utils.text import counted, printable

log = logging.getLogger(__name__)

_HEADLINES = ("images", "accuracy", "interval", "balanced_accuracy", "majority_rate")
_MAX_WRONG_LABELS = 100


@dataclass(frozen=True)
class Evidence:
    labelled: Labelled
    roles: Roles
    sample: Sample
    by_image: HeldOut | None
    by_source: HeldOut | None
    recipe: dict[str, str]
    loss: LearnedLoss | None


def reported(model: Model, evidence: Evidence, base: Model | None) -> Model:
    """The finished model meets its targets here, for the first time."""
    sample, roles, classes = evidence.sample, evidence.roles, model.classes
    targets = {name: score(model, rows) for name, rows in roles.targets.items()}
    test = score(model, roles.test) if roles.test else None
    leaks = learned.leaks(evidence.loss, sample, targets) if evidence.loss else ()
    warnings = list(map(printable, [*_warnings(sample, targets, test, base), *leaks]))
    for warning in warnings:
        log.warning("%s", warning)

    sources = _sources(sample, evidence.by_source)
    held_out = [one["held_out_accuracy"] for one in sources.values() if "held_out_accuracy" in one]
    findings: dict[str, Any] = {
        "recipe": evidence.recipe,
        "engine": model.chosen_engine,
        "layout": evidence.labelled.layout,
        "images": len(sample.rows),
        "sources": sources,
        "expected_accuracy": expected_accuracy(held_out) if held_out else None,
        "targets": {name: scored.scores(classes) for name, scored in targets.items()},
        "source_test": test and test.scores(classes),
        "across_sources": _validation(evidence.by_source, classes),
        "across_images": _validation(evidence.by_image, classes),
        "likely_wrong_labels": _wrong_labels(sample, evidence.by_image),
        "warnings": [*evidence.labelled.warnings, *warnings],
    }
    headlines = {
        name: {key: scores[key] for key in _HEADLINES if key in scores}
        for name, scores in findings["targets"].items()
    }
    scores = {"expected_accuracy": findings["expected_accuracy"], "targets": headlines}
    model = replace(model, card=replace(model.card, scores=scores), findings=findings)
    html = page.render(model, sample, targets, evidence.by_source, evidence.by_image)
    return replace(model, page=html)


def _sources(sample: Sample, by_source: HeldOut | None) -> dict[str, dict[str, Any]]:
    sources: dict[str, dict[str, Any]] = {}
    for index, name in enumerate(sample.sources):
        sources[name] = {"images": int(np.sum(sample.domains == index))}
        if by_source and (own := sample.domains[by_source.answers.positions] == index).any():
            sources[name]["held_out_accuracy"] = float(by_source.answers.right[own].mean())
    return sources


def _validation(held_out: HeldOut | None, classes: Sequence[Any]) -> dict[str, Any] | None:
    return {"folds": held_out.folds, **held_out.answers.scores(classes)} if held_out else None


def _wrong_labels(sample: Sample, by_image: HeldOut | None) -> list[dict[str, Any]]:
    if by_image is None:
        return []
    doubted = by_image.answers.likely_wrong_labels()[:_MAX_WRONG_LABELS]
    return [
        {
            "image": printable(name_at(sample.rows, position)),
            "label": sample.rows[position].label,
            "looks_like": sample.classes[predicted],
        }
        for position, predicted in zip(doubted.positions, doubted.predicted, strict=True)
    ]


def _warnings(
    sample: Sample, targets: dict[str, Scored], test: Scored | None, base: Model | None
) -> Iterator[str]:
    parts: list[Sample | Scored] = [sample, *targets.values(), *([test] if test else [])]
    rows = [row._replace(label=str(row.label)) for part in parts for row in part.rows]
    digests = np.concatenate([part.digests for part in parts])
    thumbnails = [thumbnail for part in parts for thumbnail in part.thumbnails]
    yield from serious_findings(rows, digests, thumbnails, targets)
    if sample.unreadable:
        yield f"left out {counted(sample.unreadable, 'unreadable image')} of the sources"
    for name, scored in targets.items():
        if base and base.card.was_trained_on(scored.fingerprint):
            yield f"`model` was trained on {name}, so its score there is not that of a new source"
        if not scored.answers:
            yield f"{name} has no score: it has no readable image of the sources' classes"
        elif unknown := len(scored.rows) - len(scored.answers):
            yield f"{name}'s score leaves out {counted(unknown)} of classes that no source has"
