"""A loss that is learned for `fit`'s head, against fixed ones that are tuned on the same sources.

    python -m benchmarks.head_losses SETS WORK

Every head reads SigLIP 2's output. It reuses the
cache of `benchmarks.suite`, and writes head_losses.json in WORK.
"""

import argparse
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import log_softmax

from benchmarks.features import Features, balanced_accuracy
from benchmarks.suite import by_set, with_margins
from fc_tf.data.readers.walk import subfolders
from fc_tf.data.splits import grouped_folds
from fc_tf.fitting.learn_loss import as_sources
from fc_tf.fitting.recipe import learned_head
from fc_tf.methods.itl import SearchConfig
from fc_tf.methods.loss_file import LearnedLoss, brier_coefficients
from fc_tf.model.head import Array
from fc_tf.model.head_fitting import Axes, class_balanced, standardisation
from fc_tf.training.loss_search import search_heads
from fc_tf.utils.files import write_json

FORMAT = 1
RIVALS = ("cross-entropy", "label smoothing", "ridge regression")


def smoothed(share: float, logits: Array, labels: Array) -> tuple[Array, Array]:
    classes, logs = logits.shape[1], log_softmax(logits, axis=1)
    wanted = (1 - share) * np.eye(classes)[labels] + share / classes
    return -np.sum(wanted * logs, axis=1), np.exp(logs) - wanted


def squared(logits: Array, labels: Array) -> tuple[Array, Array]:
    errors = logits - np.eye(logits.shape[1])[labels]
    return np.sum(errors**2, axis=1), 2 * errors


GRID = [
    *((RIVALS[0], partial(smoothed, 0), p) for p in (0.001, 0.01, 0.1, 1, 10)),
    *((RIVALS[1], partial(smoothed, s), p) for s in (0.1, 0.5, 0.9) for p in (0.01, 0.1, 1)),
    *((RIVALS[2], squared, p) for p in (0.1, 0.3, 1, 3, 10)),
]


def grid_scores(frozen: Features, given: Array, scored: Array) -> Array:
    features, labels = frozen.views[0].astype(float), frozen.sample.labels
    centre, scale = standardisation(features[given])
    inputs = (features - centre) / scale
    axes, weights, scores = Axes.of(inputs[given]), class_balanced(labels[given]), []
    start = np.zeros((len(axes.costs), len(frozen.sample.classes)))
    for _, loss, penalty in GRID:
        kernel, bias = axes.kernel_and_bias(
            axes.solve(loss, labels[given], weights, penalty, start)
        )
        scores.append(balanced_accuracy(labels[scored], inputs[scored] @ kernel + bias))
    return np.array(scores)


def tuned_rivals(frozen: Features, given: Array) -> dict[str, float]:
    """Settings are chosen on held-out sources or, where there is only one, on its images."""
    sample = frozen.sample
    parts = [sample.domains == source for source in np.unique(sample.domains[given])]
    if len(parts) == 1:
        parts = [given & fold for fold in grouped_folds(sample.labels, None, 3)]
    held_out = np.mean([grid_scores(frozen, given & ~part, part) for part in parts], axis=0)
    on_target = grid_scores(frozen, given, ~given)
    chosen = pd.Series(held_out).groupby([name for name, *_ in GRID]).idxmax()
    return {name: on_target[index] for name, index in chosen.items()}


def with_loss(frozen: Features, given: Array, loss: LearnedLoss) -> float:
    output = frozen.views[0]
    head = learned_head(loss, frozen.sample, output, given)
    return balanced_accuracy(frozen.sample.labels[~given], head.logits(output[~given]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path)
    parser.add_argument("work", type=Path)
    options = parser.parse_args()

    sets = {folder.name: Features(folder, options.work) for folder in subfolders(options.sets)}
    sources = {name: as_sources(one.sample, one.views[0]) for name, one in sets.items()}
    start = LearnedLoss(brier_coefficients(SearchConfig.order), "folder", [])
    scores, seconds = {}, []
    for name, frozen in sets.items():
        others = [own for other, own in sources.items() if other != name]
        across = search_heads(others, SearchConfig(), seed=0)
        for index, target in enumerate(frozen.sample.sources):
            given, began = frozen.sample.domains != index, time.perf_counter()
            remaining = [source for source in sources[name] if source.name != target]
            # One source allows no search, so the loss from the other sets stands in.
            own = search_heads([remaining], SearchConfig(), seed=0) if remaining[1:] else across
            seconds.append(time.perf_counter() - began)
            learned = {
                "the search's start": start,
                "learned on its sources": own,
                "the same, sources alike": replace(own, source_weights={}),
                "learned on the other sets": across,
            }
            row = tuned_rivals(frozen, given)
            row |= {kind: with_loss(frozen, given, loss) for kind, loss in learned.items()}
            scores[f"{name}/{target}"] = row
            print(name, target, np.round(list(row.values()), 3), flush=True)

    table = by_set(pd.DataFrame(scores).T.to_dict())
    table = with_margins(table, table.loc[list(RIVALS)].mean(axis=1).idxmax())
    print(table.to_string(), f"longest search: {max(seconds):.0f} s", sep="\n")
    rows = table.to_dict("index")
    write_json(options.work / "head_losses.json", {"format": FORMAT, "balanced_accuracy": rows})


if __name__ == "__main__":
    main()
