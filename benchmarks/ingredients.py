"""What each part of `fit`'s default adds, and how its constants fare on sets that did not set them.

    python -m benchmarks.ingredients SETS WORK

It reuses the models and the cache of `benchmarks.suite`, and writes ingredients.json in WORK.
"""

import argparse
import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score

from benchmarks.folds import Fold, fitted, folds
from benchmarks.suite import by_set, with_margins
from fc_tf.fitting import blend, names
from fc_tf.fitting.settings import FitSettings
from fc_tf.fitting.validation import angle, expected_accuracy
from fc_tf.model.encoder import POOLINGS
from fc_tf.model.head import Array, in_blocks
from fc_tf.model.head_fitting import fit_head
from fc_tf.utils.files import write_json

FORMAT = 1
PENALTIES, NAMES_WEIGHTS = (0.3, 1.0, 3.0), (0, 3.3, 6.7, 13.3)
COVERAGE = 0.8
FROZEN = "+ the class names"


class Frozen:
    """A set's frozen features, and what each way to use them scores."""

    def __init__(self, folder: Path, work: Path) -> None:
        settings = FitSettings(data_dir=str(folder), cache_dir=str(work / "cache"))
        recipe = blend.Blend(settings, may_tune=False)
        self.sample = sample = recipe.embed(settings.partition().dataset)
        self.views = in_blocks(sample.features, recipe.frozen.widths)
        self.names = recipe.name_features(sample)

    def candidates(self, given: Array, scored: Array) -> dict[str, float]:
        """Each adds to the one before."""
        labels, output = self.sample.labels, self.views[0]
        logistic = LogisticRegression(C=10, class_weight="balanced", max_iter=1000)
        ridges = self._ridges(given, scored, blend.RIDGE.penalty)
        scores = {
            "ridge regression instead": ridges[0],
            "+ three more views": ridges[: len(POOLINGS)].mean(axis=0),
            "+ four views of DINOv2-S": ridges.mean(axis=0),
            FROZEN: ridges.mean(axis=0) + blend.NAMES_WEIGHT * self.prior(given, scored),
        }
        answers = {
            "logistic regression": logistic.fit(output[given], labels[given]).predict(
                output[scored]
            ),
            **{name: own.argmax(axis=1) for name, own in scores.items()},
        }
        return {name: balanced_accuracy_score(labels[scored], own) for name, own in answers.items()}

    def choice(self, given: Array) -> str:
        """The candidate that does best on held-out sources. One source allows no choice."""
        each = [self.sample.domains == source for source in np.unique(self.sample.domains[given])]
        if len(each) < 2:
            return FROZEN
        held_out = pd.DataFrame([self.candidates(given & ~one, one) for one in each])
        return held_out.mean()[::-1].idxmax()

    def grid(self, given: Array, scored: Array) -> dict[str, float]:
        ridges = {p: self._ridges(given, scored, p).mean(axis=0) for p in PENALTIES}
        prior, truth = self.prior(given, scored), self.sample.labels[scored]
        return {
            f"{p} {w}": balanced_accuracy_score(truth, (ridges[p] + w * prior).argmax(axis=1))
            for p, w in itertools.product(PENALTIES, NAMES_WEIGHTS)
        }

    def _ridges(self, given: Array, scored: Array, penalty: float) -> Array:
        labels, classes = self.sample.labels[given], len(self.sample.classes)
        settings = replace(blend.RIDGE, penalty=penalty)
        return np.array(
            [fit_head(v[given], labels, classes, settings).logits(v[scored]) for v in self.views]
        )

    def prior(self, given: Array, scored: Array) -> Array:
        if self.names is None:
            return np.zeros(1)
        trust = names.trust(self.names, self.views[0][given], self.sample.labels[given])
        return trust * self.views[0][scored] @ self.names.T


def ranges(reports: dict[Fold, dict]) -> dict[str, float]:
    """The constants of `expected_accuracy`, and how ranges fitted on the other sets hold."""
    rows = [
        (fold.folder, held_out, report["targets"][fold.target]["accuracy"])
        for fold, report in reports.items()
        if report["expected_accuracy"]
        for held_out in [[one["held_out_accuracy"] for one in report["sources"].values()]]
    ]

    def constants(without: Path | None) -> tuple[float, float]:
        pairs = [(np.mean(held), actual) for own, held, actual in rows if own != without]
        gains = np.diff(angle(pairs), axis=1)
        return float(gains.mean()), float(np.quantile(abs(gains - gains.mean()), COVERAGE))

    told = pd.DataFrame([expected_accuracy(held, (), *constants(own)) for own, held, _ in rows])
    actual = pd.Series([accuracy for *_, accuracy in rows])
    return {
        **dict(zip(("gain", "reach"), constants(None), strict=True)),
        "targets": len(rows),
        "covered": int(actual.between(told["low"], told["high"]).sum()),
        "width": (told["high"] - told["low"]).mean(),
        "error": (told["estimate"] - actual).abs().mean(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path)
    parser.add_argument("work", type=Path)
    options = parser.parse_args()

    scores, grids, reports = {}, {}, {}
    for folder, own in itertools.groupby(folds(options.sets), lambda fold: fold.folder):
        frozen = Frozen(folder, options.work)
        for fold in own:
            held = frozen.sample.domains == frozen.sample.sources.index(fold.target)
            reports[fold], row = fitted(fold, options.work).report, frozen.candidates(~held, held)
            scores[fold.name] = row | {
                "+ tuned last stages": reports[fold]["targets"][fold.target]["balanced_accuracy"],
                "chosen on held-out sources": row[frozen.choice(~held)],
            }
            grids[fold.name] = frozen.grid(~held, held)

    table, grid = (by_set(pd.DataFrame(one).T.to_dict()) for one in (scores, grids))
    table.loc["constants chosen on the other sets"] = [
        grid.loc[grid.drop(columns=name).mean(axis=1).idxmax(), name] for name in grid
    ]
    table = with_margins(table, FROZEN)
    held = {name: round(value, 3) for name, value in ranges(reports).items()}
    print(table.to_string(), grid.mean(axis=1).round(1).to_dict(), held, sep="\n")
    content = {"balanced_accuracy": table.to_dict("index"), "expected_accuracy": held}
    write_json(options.work / "ingredients.json", {"format": FORMAT, **content})


if __name__ == "__main__":
    main()
