"""Scores `fit` on held-out sources, beside the best preset of `train` and any other program.

    python -m benchmarks.suite SETS WORK [--contenders=...] [--peer="python baseline.py"]

SETS holds <set>/<domain>/<class>/<image>. Each domain is held out in turn, and scored by balanced
accuracy. Scores are averaged over a set's domains, and then over the sets. `shots_*` fit to five
images a class of the domain, and score its others. The peer is called as `PEER SET --target
DOMAIN`, and prints JSON with `balanced_accuracy`. Run it again to resume. The
cache holds 10 GB, so give `best` a WORK of its own.
"""

import argparse
import json
import shlex
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.metrics import balanced_accuracy_score

import fc_tf
from benchmarks.folds import Fold, fitted, folds
from fc_tf.data.splits import ranks_within_class
from fc_tf.model.load import BUDGETS
from fc_tf.utils.files import read_json, write_json

FORMAT = 1
SHOTS = 5

Scores = dict[str, dict[str, float]]
"""For each contender, each fold's balanced accuracy."""


def auto(budget: str, fold: Fold, options: argparse.Namespace, engine: str = "") -> float:
    report = fitted(fold, options.work, budget, engine).report
    return report["targets"][fold.target]["balanced_accuracy"]


def few_shots(budget: str, fold: Fold, options: argparse.Namespace) -> float:
    images = np.array(fold.images)
    labels = np.array([path.parent.name for path in images])
    classes = np.unique(labels, return_inverse=True)[1]
    given = ranks_within_class(classes, np.random.default_rng(0)) < SHOTS
    model = fc_tf.fit(images[given], labels[given], budget=budget, cache_dir=options.work / "cache")
    return balanced_accuracy_score(labels[~given], model.predict(images[~given])["label"])


def preset(fold: Fold, options: argparse.Namespace) -> float:
    config = fc_tf.make_config(
        "flags/best_shared_classes.cfg",
        data_dir=fold.folder,
        target=fold.target,
        run_dir=options.work / "preset" / fold.name,
        cache_dir=options.work / "cache",
        probes="none",
        export=False,
    )
    return fc_tf.train(config)["targets"][fold.target]["balanced_accuracy"]


def run_peer(command: str, fold: Fold) -> dict[str, float]:
    words = [*shlex.split(command), fold.folder, "--target", fold.target]
    printed = subprocess.run(words, stdout=subprocess.PIPE, check=True).stdout
    return json.loads(printed.splitlines()[-1])


def peer(fold: Fold, options: argparse.Namespace) -> float:
    return run_peer(options.peer, fold)["balanced_accuracy"]


CONTENDERS: dict[str, Callable[[Fold, argparse.Namespace], float]] = {
    **{budget: partial(auto, budget) for budget in BUDGETS},
    **{f"{budget}_float32": partial(auto, budget, engine="float32") for budget in BUDGETS},
    **{f"shots_{budget}": partial(few_shots, budget) for budget in BUDGETS},
    "preset": preset,
    "peer": peer,
}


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
    parser.add_argument("work", type=Path, help="for caches, models and suite.json")
    parser.add_argument("--contenders", default="quick,default,shots_default,preset")
    parser.add_argument("--peer")
    options = parser.parse_args()

    def stored() -> Scores:
        return read_json(results, FORMAT)["balanced_accuracy"] if results.exists() else {}

    results = options.work / "suite.json"
    for name in [*filter(None, options.contenders.split(",")), *(["peer"] if options.peer else [])]:
        for fold in folds(options.sets):
            if fold.name not in stored().get(name, {}):
                score = round(CONTENDERS[name](fold, options), 4)
                print(name, fold.name, score, flush=True)
                scores = stored()  # Another process may be scoring other contenders.
                scores.setdefault(name, {})[fold.name] = score
                write_json(results, {"format": FORMAT, "balanced_accuracy": scores})
    print(with_margins(by_set(stored()), "preset").to_string())


if __name__ == "__main__":
    main()
