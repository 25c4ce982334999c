"""Scores `fit` on held-out sources, beside its parts and what was tried in their place.

    python -m benchmarks.suite SETS WORK

SETS holds <set>/<domain>/<class>/<image>. Each domain is held out in turn, and scored by balanced
accuracy. Scores are averaged over a set's domains, and then over the sets. WORK keeps the features
and the fitted models, which are made again when the code or the images change. It writes
benchmarks/results/suite.json.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.linear_model import LogisticRegression

import fc_tf
from benchmarks.features import Features, balanced_accuracy
from benchmarks.folds import Fold, fitted, folds
from benchmarks.learned_weights import EQUAL, Episode, learn
from fc_tf.data.readers.walk import subfolders
from fc_tf.fitting.page import caution
from fc_tf.fitting.validation import expected_accuracy
from fc_tf.metrics.scores import angle
from fc_tf.model.head import Array, in_blocks
from fc_tf.model.head_fitting import HeadSettings, class_balanced, fit_head
from fc_tf.utils.files import write_json

FORMAT = 2
RESULTS = Path(__file__).with_name("results") / "suite.json"
DEFAULT, FORMER = "the default", "0.2.0's default, untuned"
COVERAGE, GROUPS = 0.9, 4
PULL_ACROSS_SETS, PULL_WITHIN_A_SET = 0.001, 0.005

Scores = dict[str, dict[str, float]]
"""For each contender, each fold's balanced accuracy."""


def contenders(
    features: Features, folder: Path, work: Path
) -> Iterator[tuple[str, str, Array, Array]]:
    """For each fold and contender, the held-out labels and its scores.

    Rivals have SigLIP 2 at its own size, as `budget=best` has.
    """
    full = Features(folder, work, "best")
    labels, (output, *_), classes = full.sample.labels, full.views, len(full.names)
    dinov2 = fc_tf.load("dinov2_small", image_size=168, engine="int8", cache_dir=work / "cache")
    dinov2 = replace(dinov2, encoders=(replace(dinov2.encoders[0], intermediates=True),))
    pixels = [
        one.pixels for one in full.recipe.frozen.preprocess.prepare(full.sample.dataset.images)
    ]
    second = in_blocks(dinov2.features(np.stack(pixels)), dinov2.widths)

    def ridges(views: list[Array], given: Array) -> Array:
        settings = HeadSettings("ridge", penalty=1)
        heads = [fit_head(view[given], labels[given], classes, settings) for view in views]
        return np.mean([h.logits(v[~given]) for h, v in zip(heads, views, strict=True)], axis=0)

    for fold, given in features.folds():
        cosines, default = output @ features.names.T, features.blended(given)
        logistic = LogisticRegression(C=10, class_weight="balanced", max_iter=1000)
        former_prior = 6.7 * _former_trust(cosines[given], labels[given]) * cosines[~given]
        scores = {
            "the class names alone": cosines[~given],
            "logistic regression": logistic.fit(output[given], labels[given]).predict_proba(
                output[~given]
            ),
            FORMER: ridges([*full.views, *second], given) + former_prior,
            "without the shifts": features.blended(given, shifts=False),
            "without the names": features.blended(given, names=False),
            "with DINOv2-S": (2 * default + ridges(second, given)) / 3,
        }
        for name, own in scores.items():
            yield fold, name, labels[~given], own


def _former_trust(cosines: Array, labels: Array) -> float:
    own = cosines[np.arange(len(labels)), labels]
    beaten = np.sum(cosines < own[:, None], axis=1) / (cosines.shape[1] - 1)
    return np.clip(4 * np.average(beaten, weights=class_balanced(labels)) - 2, 0, 1)


def learned_on_own_sources(features: Features, given: Array) -> Array:
    """One source allows no learning."""
    domains = features.sample.domains
    if len(each := [domains == source for source in np.unique(domains[given])]) < 2:
        return EQUAL
    return learn([[Episode(features, given & ~one, one) for one in each]], PULL_WITHIN_A_SET)


def learned_across_sets(sets: list[dict[str, Episode]]) -> dict[str, float]:
    """Each group of sets meets the weights that the others taught."""
    scores = {}
    for group in range(GROUPS):
        others = [[*own.values()] for index, own in enumerate(sets) if index % GROUPS != group]
        weights = learn(others, PULL_ACROSS_SETS)
        for own in sets[group::GROUPS]:
            scores |= {fold: episode.accuracy(weights) for fold, episode in own.items()}
    return scores


def ranges(reports: Mapping[Fold, dict]) -> dict[str, float]:
    """The constants of `expected_accuracy`, and how ranges fitted on the other sets hold."""
    rows = [
        (fold.folder, held_out, report["targets"][fold.target]["accuracy"], interval)
        for fold, report in reports.items()
        if report["expected_accuracy"]
        for held_out in [[one["held_out_accuracy"] for one in report["sources"].values()]]
        for interval in [report["across_sources"]["interval"]]
    ]

    def constants(without: Path | None) -> tuple[float, float]:
        pairs = [(np.mean(held), actual) for own, held, actual, _ in rows if own != without]
        gains = np.diff(angle(pairs), axis=1)
        return float(gains.mean()), float(np.quantile(abs(gains - gains.mean()), COVERAGE))

    told = pd.DataFrame(
        [expected_accuracy(held, ends, *constants(own)) for own, held, _, ends in rows]
    )
    actual = pd.Series([row[2] for row in rows])
    figures = {
        **dict(zip(("gain", "reach"), constants(None), strict=True)),
        "targets": len(rows),
        "held": int(actual.between(told["low"], told["high"]).sum()),
        "width": (told["high"] - told["low"]).mean(),
        "error": (told["estimate"] - actual).abs().mean(),
    }
    return {name: round(value, 3) for name, value in figures.items()}


def by_set(scores: Scores) -> pd.DataFrame:
    """In percent, with a row for each contender. A set that lacks a fold has no figure."""
    table = pd.DataFrame(scores)
    return 100 * table.groupby(lambda fold: fold.split("/")[0]).mean(skipna=False).T


def with_margins(table: pd.DataFrame, reference: str) -> pd.DataFrame:
    """Adds the mean, and the difference from a row with half its paired 95% interval over sets."""
    margins = {"mean": table.mean(axis=1, skipna=False)}
    if reference in table.index:
        differences = table - table.loc[reference]
        margins[f"less {reference}"] = differences.mean(axis=1, skipna=False)
        margins["±"] = stats.t.ppf(0.975, table.shape[1] - 1) * differences.sem(axis=1)
    return table.assign(**margins).round(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path)
    parser.add_argument("work", type=Path)
    options = parser.parse_args()

    scores: Scores = defaultdict(dict)
    reports, episodes = {}, []
    for fold in folds(options.sets):
        reports[fold] = fitted(fold, options.work).report
        scores[DEFAULT][fold.name] = reports[fold]["targets"][fold.target]["balanced_accuracy"]
    for folder in subfolders(options.sets):
        features = Features(folder, options.work)
        for fold, name, labels, own in contenders(features, folder, options.work):
            scores[name][fold] = balanced_accuracy(labels, own)
        episodes.append(
            {fold: Episode(features, given, ~given) for fold, given in features.folds()}
        )
        for fold, given in features.folds():
            accuracy = episodes[-1][fold].accuracy(learned_on_own_sources(features, given))
            scores["weights learned on its sources"][fold] = accuracy
        print(folder.name, flush=True)
    scores["weights learned on other sets"] = learned_across_sets(episodes)

    table = with_margins(by_set(scores), DEFAULT)
    content = {
        "balanced_accuracy": table.to_dict("index"),
        "expected_accuracy": ranges(reports),
        "near_chance": [one.name for one, own in reports.items() if "chance" in caution(own)],
    }
    print(table.T.to_string(), content["expected_accuracy"], content["near_chance"], sep="\n")
    write_json(RESULTS, {"format": FORMAT, **content})


if __name__ == "__main__":
    main()
