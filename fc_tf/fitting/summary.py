"""A fit's report.json in words, for the terminal and the page."""

from collections.abc import Iterator, Mapping
from typing import Any

from fc_tf.utils.text import counted

Report = Mapping[str, Any]


def summary(report: Report) -> Iterator[tuple[str, str]]:
    """Headings with their texts. Those that start with a space belong to the one before."""
    yield "Recipe", report["recipe"]["name"]
    yield "  why", report["recipe"]["reason"]
    yield "Expected on a new source", _expectation(report)
    for name, scores in report["targets"].items():
        yield from _scored(f"Target {name}", scores)
    if scores := report["across_sources"]:
        yield from _scored("Each source held out", scores)
    if scores := report["source_test"]:
        yield from _scored("The sources' test split", scores)
    if scores := report["across_images"]:
        protocol = (
            f"{scores['folds']} stratified folds; {scores['images']} of {report['images']} images "
            "were each held out once"
        )
        yield "Cross-validated accuracy", f"{scores['accuracy']:.1%} ({protocol})"
        yield "  beside", f"{_baselines(scores)}; it holds for the sources, not for a new one"
        if not report["across_sources"]:
            yield from _worst(scores)
    else:
        yield "Cannot cross-validate", "with one image per class, probabilities are uncalibrated"
    if doubted := report["likely_wrong_labels"]:
        yield "Likely wrong labels", f"{counted(len(doubted))}, listed in report.json"


def _expectation(report: Report) -> str:
    if expected := report["expected_accuracy"]:
        return "accuracy of {low:.0%} to {high:.0%}, most likely {estimate:.0%}".format(**expected)
    if len(report["sources"]) > 1:
        return "unknown: the sources share too few classes to hold one out"
    return "unknown: with one source, nothing here predicts another"


def _scored(heading: str, scores: Report) -> Iterator[tuple[str, str]]:
    if "accuracy" not in scores:
        yield heading, "no image of the model's classes"
        return
    low, high = scores["interval"]
    spread = f"95% interval {low:.0%} to {high:.0%}, on {counted(scores['images'])}"
    yield heading, f"accuracy {scores['accuracy']:.1%} ({spread}), {_baselines(scores)}"
    yield from _worst(scores)


def _baselines(scores: Report) -> str:
    return "balanced {balanced_accuracy:.1%}, majority rate {majority_rate:.1%}".format(**scores)


def _worst(scores: Report) -> Iterator[tuple[str, str]]:
    if worst := scores["worst_classes"]:
        mistake = "{class} {accuracy:.0%}, most often taken for {taken_for}"
        yield "  worst", "; ".join(mistake.format(**one) for one in worst)
