"""Scores any served model on target domains, as training scores its own."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from fc_tf.data.benchmark import Split, Target
from fc_tf.data.classes import name_key, spellings
from fc_tf.evaluation.decathlon import decathlon_score
from fc_tf.evaluation.targets import score_target
from fc_tf.inference.model import Floats, Model

FORMAT = 1


def evaluate(model: Model, targets: Sequence[Target], probes: str, seed: int) -> dict[str, Any]:
    extract = model.extraction(sum(len(target.test.store) for target in targets))
    classes, step = model.description.classes, model.batch_size

    def features_of(split: Split) -> Floats:
        batches = (split.read(slice(start, start + step)) for start in range(0, len(split), step))
        return np.concatenate([extract(np.broadcast_to(b, (*b.shape[:3], 3))) for b in batches])

    probabilities_of = model.probabilities if classes else None
    scores = {
        target.name: score_target(
            _named_as_by_head(target, classes), features_of, probabilities_of, classes, probes, seed
        )
        for target in tqdm(targets, unit=" targets", leave=False, disable=None)
    }
    result = {"format": FORMAT, "seed": seed, "targets": scores}
    decathlon = {
        probe: decathlon_score({name: score[probe] for name, score in scores.items()})
        for probe in ("svm", "knn")
        if all(probe in score for score in scores.values())
    }
    if decathlon and None not in decathlon.values():
        result["decathlon_score"] = decathlon
    return result


def table(result: Mapping[str, Any]) -> str:
    """Accuracies in percent, with a column for each target."""
    columns = {name: _rows(scores) for name, scores in result["targets"].items()}
    frame = 100 * pd.DataFrame(columns)
    if frame.empty:
        return "Nothing to measure: no head knows these classes, and no probe was fitted."
    if len(columns) > 1:
        frame.insert(len(columns), "mean", frame.mean(axis=1, skipna=False), allow_duplicates=True)
    lines = [frame.rename_axis(columns="Accuracy, %").to_string(float_format="%.1f", na_rep="-")]
    for probe, score in result.get("decathlon_score", {}).items():
        lines.append(f"Decathlon score, {probe.upper()}: {score:.0f}")
    return "\n".join(lines)


def _rows(scores: Mapping[str, Any]) -> dict[str, float]:
    titles = {"accuracy": "Head", "unseen_accuracy": "Head, unseen", "svm": "SVM", "knn": "KNN"}
    rows = {title: scores[key] for key, title in titles.items() if key in scores}
    for probe in ("svm", "knn"):
        for share, probed in scores.get("fractions", {}).items():
            if float(share) < 1:
                rows[f"{titles[probe]}, {float(share):.0%} of the data"] = probed[probe]
    for count, draws in scores.get("shots", {}).items():
        rows[f"KNN, {count} shots"] = draws["mean"]
    return rows


def _named_as_by_head(target: Target, head_classes: Sequence[str]) -> Target:
    """Spells the target's classes as the head does, if the head knows every one of them."""
    known = spellings(head_classes)
    if any(name_key(name) not in known for name in target.classes):
        return replace(target, known_classes=False)
    names = [name if name in head_classes else known[name_key(name)] for name in target.classes]
    classes, positions = np.unique(names, return_inverse=True)

    def relabel(split: Split) -> Split:
        return replace(split, labels=positions[split.labels].astype(np.int32))

    return Target(
        target.name,
        tuple(classes.tolist()),
        relabel(target.test),
        relabel(target.probe_train),
        relabel(target.probe_test),
        unseen=relabel(target.unseen) if target.unseen else None,
    )
