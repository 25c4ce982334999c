"""What `fit` found out about its model: report.json. It is deployed, so has no absolute path."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fc_tf.data.audit.checks import Problem, find_problems
from fc_tf.data.dataset import Dataset, Partition
from fc_tf.data.images.copies import are_blank, find_copies
from fc_tf.data.images.preprocess import doubt_warnings
from fc_tf.fitting.page import with_pages
from fc_tf.fitting.recipe import Recipe
from fc_tf.fitting.sample import Sample
from fc_tf.fitting.validation import HeldOut, Validation, expected_accuracy
from fc_tf.fitting.wrong_labels import likely_wrong_labels
from fc_tf.metrics.scores import Predictions, Scores
from fc_tf.model.model import Model
from fc_tf.utils.text import counted, printable, without_paths

log = logging.getLogger(__name__)

_HEADLINES = ("images", "accuracy", "interval", "balanced_accuracy", "majority_rate")
_MAX_WRONG_LABELS = 100


def with_report(
    model: Model, partition: Partition, recipe: Recipe, sample: Sample, validation: Validation
) -> Model:
    """The finished model meets its targets here, for the first time."""
    targets = {name: _embed(model, own, name) for name, own in partition.targets.items()}
    tests = [_embed(model, own, "the test split") for own in [partition.source_test] if own]
    problems = [*_audit(sample, tests, targets), *_seen_targets(recipe, targets)]
    leaks = list(_seen_sources(recipe, sample))
    warnings = [*problems, *map(Problem, leaks)]
    for warning in warnings:
        log.warning("%s", warning.message)

    def scores(scored: Sample) -> Scores:
        caveats = [one.summary for one in problems if one.flatters in scored.sources]
        return _scores(scored.predicted_by(model), caveats) if scored else {}

    by_image, by_source = validation.across_images, validation.across_sources
    doubted = likely_wrong_labels(sample, by_image)[:_MAX_WRONG_LABELS] if by_image else None
    notes = [*partition.warnings, *(warning.summary for warning in warnings)]
    folders = _folders(partition.dataset)
    findings: dict[str, Any] = {
        "recipe": recipe.describe(sample),
        "engine": model.chosen_engine,
        "layout": without_paths(partition.dataset.layouts, folders),
        "images": len(sample),
        "sources": _sources(sample, by_source),
        "groups": _groups(sample),
        "expected_accuracy": None,
        "targets": {name: scores(scored) for name, scored in targets.items()},
        "source_test": scores(tests[0]) if tests else None,
        "across_sources": by_source and _held_out(by_source, leaks),
        "across_images": by_image and _held_out(by_image, leaks),
        "likely_wrong_labels": _wrong_labels(sample, doubted, folders) if doubted else [],
        "warnings": [without_paths(note, folders) for note in notes],
    }
    if by_source and not _learned_its_features(recipe.frozen, sample):
        findings["expected_accuracy"] = _expected(findings)
    card = replace(model.card, scores=_headlines(findings))
    model = replace(model, card=card, findings=findings)
    messages = [*partition.warnings, *(warning.message for warning in warnings)]
    return with_pages(model, sample, targets, validation, doubted, messages)


def _embed(model: Model, dataset: Dataset, name: str) -> Sample:
    log.info("scoring %s of %s", counted(len(dataset)), name)
    return Sample.of(dataset, model.embedded(dataset.images))


def _scores(predictions: Predictions, caveats: Sequence[str]) -> Scores:
    return predictions.scores() | ({"flattered_by": list(caveats)} if caveats else {})


def _held_out(held_out: HeldOut, caveats: Sequence[str]) -> Scores:
    return {"folds": held_out.folds, **_scores(held_out.predictions, caveats)}


def _sources(sample: Sample, by_source: HeldOut | None) -> dict[str, dict[str, Any]]:
    sources: dict[str, dict[str, Any]] = {}
    for index, name in enumerate(sample.sources):
        sources[name] = {"images": int(np.sum(sample.domains == index))}
        predictions = by_source and by_source.predictions
        if predictions and (own := predictions[sample.domains[predictions.positions] == index]):
            sources[name]["held_out_accuracy"] = own.accuracy
    return sources


def _expected(findings: Mapping[str, Any]) -> dict[str, float]:
    sources = findings["sources"].values()
    accuracies = [one["held_out_accuracy"] for one in sources if "held_out_accuracy" in one]
    return expected_accuracy(accuracies, interval=findings["across_sources"]["interval"])


def _groups(sample: Sample) -> dict[str, Any]:
    """What the folds kept together."""
    copies = sample.copies.groups
    return {
        "column": sample.dataset.group_column or None,
        "near_copies": int(np.sum(np.bincount(copies)[copies] > 1)),
        "count": len(np.unique(sample.groups)),
    }


def _headlines(findings: Mapping[str, Any]) -> dict[str, Any]:
    targets = {
        name: {key: scores[key] for key in _HEADLINES if key in scores}
        for name, scores in findings["targets"].items()
    }
    return {"expected_accuracy": findings["expected_accuracy"], "targets": targets}


def _wrong_labels(sample: Sample, doubted: Predictions, folders: Sequence[str]) -> list[Scores]:
    return [
        {
            "image": without_paths(printable(sample.names[position]), folders),
            "label": sample.classes[label],
            "looks_like": sample.classes[predicted],
        }
        for position, label, predicted in zip(
            doubted.positions, doubted.labels, doubted.predicted, strict=True
        )
    ]


def _audit(
    sample: Sample, tests: Sequence[Sample], targets: Mapping[str, Sample]
) -> Iterator[Problem]:
    parts = [sample, *tests, *targets.values()]
    if unreadable := sum(part.unreadable for part in parts):
        yield Problem(f"left out {counted(unreadable, 'unreadable image')}")
    doubts = [pair for part in parts for pair in zip(part.names, part.doubts, strict=True)]
    counts = Counter(doubt for _, own in doubts for doubt in own)
    for (doubt, count), line in zip(counts.items(), doubt_warnings(doubts), strict=True):
        summary = f"{counted(count)} {doubt}"
        yield Problem(summary, line.removeprefix(f"{summary}: "))

    rows = [
        row._replace(image=name)
        for part in parts
        for row, name in zip(part.dataset, part.names, strict=True)
    ]
    digests = np.concatenate([part.digests for part in parts])
    thumbnails = np.concatenate([part.thumbnails for part in parts])
    copies = find_copies(digests, thumbnails) if len(parts) > 1 else sample.copies
    for problem in find_problems(rows, copies, are_blank(thumbnails), targets):
        # Copies in a source's train and val splits flatter nothing here: both are learned from.
        is_scored = any(max(positions) >= len(sample) for positions in problem.groups)
        if problem.is_serious and (is_scored or problem.flatters is None):
            yield problem


def _seen_targets(recipe: Recipe, targets: Mapping[str, Sample]) -> Iterator[Problem]:
    harm = "so its score there is not that of a new source"
    for name, scored in targets.items():
        if recipe.frozen.card.was_trained_on(scored.fingerprint):
            yield Problem(f"`model` was trained on {name}, {harm}", flatters=name)
        if recipe.loss and any(map(scored.fingerprint.overlaps, recipe.loss.fingerprints)):
            yield Problem(f"`loss` was learned on {name}, {harm}", flatters=name)


def _seen_sources(recipe: Recipe, sample: Sample) -> Iterator[str]:
    harm = "which flatters their held-out accuracy"
    if _learned_its_features(recipe.frozen, sample):
        yield f"`model` learned its features on these sources, {harm}"
    own = [domain.fingerprint for domain in sample.training_domains()] if recipe.loss else []
    if recipe.loss and any(one.overlaps(seen) for one in own for seen in recipe.loss.fingerprints):
        yield f"`loss` was learned on these sources, {harm}"


def _learned_its_features(base: Model, sample: Sample) -> bool:
    """A head that has seen the sources does no harm, since it is replaced."""
    is_trained = any(not step.startswith(("fit:", "adapt:")) for step in base.card.lineage)
    if not is_trained and not any(encoder.tuned for encoder in base.encoders):
        return False
    return any(base.card.was_trained_on(one.fingerprint) for one in sample.training_domains())


def _folders(dataset: Dataset) -> list[str]:
    """Those that the user's files lie under: the data's, and else the images' common one."""
    path = os.path.abspath(dataset.config.data_dir)
    given = [os.path.dirname(path) if os.path.isfile(path) else path] * bool(dataset.listings)
    paths = [one for one in dataset.images if isinstance(one, str | os.PathLike)]
    parents = {os.path.dirname(one) for one in paths if os.path.isabs(one)}
    return [*given, *([os.path.commonpath(parents)] if parents else [])]
