"""Whether `adapt` makes wrong answers surer, and what it does to the calibration error.

    python -m benchmarks.adapt_confidence WORK SET...

Each domain of each set is held out in turn, under a logistic head on frozen DINOv2-S at 112 px,
calibrated on held-out sources as `fit` does, with one seed. WORK keeps the features and the result.
The model is adapted to that whole domain, without labels and then with the 20 that it asks for, and
scored on the images that got no label. "uncooled" leaves out `no_surer`, as 0.2.0 did. Figures are
percentages, averaged over a set's domains and then over the sets. The rule of `no_surer` was chosen
among five on aerial, blood_cells, coffee_leaves, surface_cracks, traffic_signs and waste.
"""

import argparse
import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from scipy import stats

import fc_tf
from fc_tf.data.readers.walk import find_images
from fc_tf.model.card import Card
from fc_tf.model.embed import Embedded
from fc_tf.model.exemplars import Exemplars
from fc_tf.model.head import Array
from fc_tf.model.head_fitting import HeadSettings, fit_head, temperature
from fc_tf.model.model import Model
from fc_tf.utils.files import write_json

FORMAT = 1
BINS = 10
HEAD = HeadSettings("logistic", penalty=0.1, unit_length=True)


def fitted(base: Model, known: Exemplars, classes: tuple[str, ...]) -> Model:
    """One source is calibrated on five folds of itself."""
    features, labels = known.features, known.labels
    folds = known.domains if np.ptp(known.domains) else np.arange(len(labels)) % 5
    logits = np.empty((len(labels), len(classes)))
    for own in folds == np.unique(folds)[:, None]:
        head = fit_head(features[~own], labels[~own], len(classes), HEAD)
        logits[own] = head.logits(features[own])
    head = fit_head(features, labels, len(classes), HEAD)
    head = head.scaled(temperature(logits, labels, (0.1, 10)))
    return replace(base, head=head, card=Card(classes), exemplars=known)


def scores(probabilities: Array, labels: Array) -> dict[str, float]:
    confidence, is_right = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
    bins = np.minimum(confidence * BINS, BINS - 1).astype(int)
    return {
        "accuracy": is_right.mean(),
        "confidence": confidence.mean(),
        "confidence_when_wrong": pd.Series(confidence[~is_right]).mean(),
        "wrong_and_over_90": np.mean(~is_right & (confidence > 0.9)),
        "calibration_error": abs(np.bincount(bins, confidence - is_right)).sum() / len(labels),
    }


def measure(base: Model, folder: Path, work: Path) -> Iterator[dict[str, Any]]:
    paths, stored = np.array(find_images(folder)), work / f"{folder.name}.npy"
    if not stored.exists():
        np.save(stored, base.embed(list(paths)))
    features, row_of = np.load(stored), {path: row for row, path in enumerate(paths)}
    names, labels = np.unique([path.parent.name for path in paths], return_inverse=True)
    domains = np.unique([path.parts[-3] for path in paths], return_inverse=True)[1]
    digests = np.random.default_rng(0).permutation(len(paths)).astype(np.uint64)

    def chunks(model: Model, images: list[Path]) -> list[Embedded]:
        rows = [row_of[path] for path in images]
        return [
            mock.Mock(features=features[rows], digests=digests[rows], readable=[True] * len(rows))
        ]

    def adapted(model: Model, own: Array, given: Array) -> Model:
        labelled = (list(paths[given]), names[labels[given]]) if len(given) else None
        with (
            mock.patch.object(Model, "chunks", chunks),
            mock.patch("fc_tf.adapt.report.with_pages", lambda model, shown: model),
        ):
            return model.adapt(list(paths[own]), labelled, progress=False)

    for domain in np.unique(domains):
        own, rest = np.flatnonzero(domains == domain), domains != domain
        known = Exemplars(features[rest], labels[rest], domains[rest])
        model = fitted(base, known, tuple(names.tolist()))
        asked = own[[one["position"] for one in adapted(model, own, own[:0]).report["to_label"]]]
        for given in (own[:0], asked):
            models = {"before": model, "adapted": adapted(model, own, given)}
            with mock.patch("fc_tf.adapt.adapt.no_surer", lambda head, *_: head):
                models["uncooled"] = adapted(model, own, given)
            others = np.setdiff1d(own, given)
            for name, one in models.items():
                row = {"labels": len(given), "model": name, "set": folder.name, "domain": domain}
                yield row | scores(one.head.probabilities(features[others]), labels[others])


def summarise(rows: pd.DataFrame) -> dict[str, Any]:
    """Each change has its paired 95% interval over the sets."""
    table = 100 * rows.drop(columns="labels").set_index(["model", "set", "domain"]).astype(float)
    by_set = table.groupby(["model", "set"]).mean()
    change = by_set.loc["adapted"] - by_set.loc["before"]
    intervals = {name: stats.ttest_1samp(change[name], 0).confidence_interval() for name in change}
    surer = table["confidence_when_wrong"].unstack("model")
    return {
        **by_set.groupby("model").mean().round(1).to_dict("index"),
        "change": {k: np.round([change[k].mean(), *v], 1).tolist() for k, v in intervals.items()},
        "change_when_wrong_by_set": change["confidence_when_wrong"].round(1).to_dict(),
        "domains": len(surer),
        "domains_surer_when_wrong_by_2_points": {
            name: int(np.sum(surer[name] > surer["before"] + 2)) for name in ("uncooled", "adapted")
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("sets", type=Path, nargs="+", help="folders of <domain>/<class>/<image>")
    options = parser.parse_args()
    logging.disable(logging.WARNING)

    base = fc_tf.load("dinov2_small", image_size=112)
    options.work.mkdir(parents=True, exist_ok=True)
    rows = pd.DataFrame([row for one in options.sets for row in measure(base, one, options.work)])
    results = {f"{count}_labels": summarise(own) for count, own in rows.groupby("labels")}
    content = {"format": FORMAT, "sets": [one.name for one in options.sets], **results}
    write_json(options.work / "adapt_confidence.json", content)
    print(rows.round(2).to_string())


if __name__ == "__main__":
    main()
