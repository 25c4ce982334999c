"""Scores a larger SigLIP 2 in `fit`'s recipe, as a candidate for `budget=best`.

    python -m benchmarks.larger WORK SET...

It is five times the work, so each set is cut to about 120 images, and neither side has simulated
shifts. Otherwise the protocol is that of `benchmarks.suite`. It writes
benchmarks/results/larger.json after each set.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.features import balanced_accuracy
from benchmarks.suite import RESULTS, Scores, by_set, with_margins
from fc_tf.fitting.blend import Blend
from fc_tf.fitting.sample import Shifts, numbered
from fc_tf.fitting.settings import FitSettings
from fc_tf.model.exemplars import evenly
from fc_tf.model.load import BUDGETS, Budget
from fc_tf.utils.files import write_json

FORMAT = 1
IMAGES = 120
CANDIDATE = Budget("hf:google/siglip2-large-patch16-256", 256)


def fold_scores(recipe: Blend, folder: Path) -> dict[str, float]:
    dataset = FitSettings(data_dir=str(folder)).partition().dataset
    some = evenly(numbered(dataset.labels), numbered(dataset.domains), IMAGES)
    sample, none = recipe.embed(dataset.take(some)), np.zeros(0, int)
    sample, scores = replace(sample, shifts=Shifts(none, sample.features[none], none)), {}
    for index, target in enumerate(sample.sources):
        held = sample.domains == index
        logits = recipe.frozen_head(sample, ~held).logits(sample.features[held])
        scores[f"{folder.name}/{target}"] = balanced_accuracy(sample.labels[held], logits)
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("sets", type=Path, nargs="+")
    options = parser.parse_args()

    BUDGETS["large"], cache = CANDIDATE, str(options.work / "cache")
    recipes = {
        one: Blend(FitSettings(budget=one, cache_dir=cache), {}) for one in ("best", "large")
    }
    scores: Scores = defaultdict(dict)
    for folder in options.sets:
        for name, recipe in recipes.items():
            scores[name] |= fold_scores(recipe, folder)
        table = with_margins(by_set(scores), "best").fillna(0)
        print(table.to_string(), flush=True)
        content = {"format": FORMAT, "balanced_accuracy": table.to_dict("index")}
        write_json(RESULTS.with_name("larger.json"), content)


if __name__ == "__main__":
    main()
