"""Whether `adapt` makes wrong answers surer, and what it does to the calibration error.

    python -m benchmarks.adapt_confidence OUT.json SET...

Each domain of each set is held out in turn, under a logistic head on frozen DINOv2-S at 112 px,
with one seed. The model is adapted to that whole domain, without labels and then with the 20 that
it asks for, and scored on the images that got no label. "uncooled" leaves out `no_surer`, as 0.2.0
did. Figures are percentages, averaged over a set's domains and then over the sets. The rule was
chosen among five on aerial, blood_cells, coffee_leaves, surface_cracks, traffic_signs and waste.
"""

import argparse
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from scipy import stats

import fc_tf
from fc_tf.data.readers.walk import find_images, subfolders
from fc_tf.model.model import Model
from fc_tf.utils.files import write_json

FORMAT = 1
BINS = 10


def scores(model: Model, paths: list[Path]) -> dict[str, float]:
    answers = model.predict(paths, progress=False)
    confidence = answers["probability"].to_numpy()
    is_right = answers["label"].to_numpy() == [path.parent.name for path in paths]
    bins = np.minimum(confidence * BINS, BINS - 1).astype(int)
    return {
        "accuracy": is_right.mean(),
        "confidence": confidence.mean(),
        "confidence_when_wrong": pd.Series(confidence[~is_right]).mean(),
        "wrong_and_over_90": np.mean(~is_right & (confidence > 0.9)),
        "calibration_error": abs(np.bincount(bins, confidence - is_right)).sum() / len(paths),
    }


def measure(base: Model, domain: Path) -> Iterator[dict[str, Any]]:
    model = fc_tf.fit(domain.parent, target=domain.name, model=base, progress=False)
    paths = find_images(domain)
    asked = [paths[one["position"]] for one in model.adapt(paths).report["to_label"]]
    for given in ([], asked):
        labelled = (given, [path.parent.name for path in given]) if given else None
        models = {"before": model, "adapted": model.adapt(paths, labelled, progress=False)}
        with mock.patch("fc_tf.adapt.adapt.no_surer", lambda head, *_: head):
            models["uncooled"] = model.adapt(paths, labelled, progress=False)
        others = [path for path in paths if path not in given]
        for name, one in models.items():
            place = {"set": domain.parent.name, "domain": domain.name}
            yield {"labels": len(given), "model": name, **place, **scores(one, others)}


def summarise(rows: pd.DataFrame) -> dict[str, Any]:
    """Each change has its paired 95% interval over the sets."""
    table = 100 * rows.drop(columns="labels").set_index(["model", "set", "domain"])
    by_set = table.groupby(["model", "set"]).mean()
    change = by_set.loc["adapted"] - by_set.loc["before"]
    intervals = {name: stats.ttest_1samp(change[name], 0).confidence_interval() for name in change}
    surer = table["confidence_when_wrong"].unstack("model")
    return {
        **by_set.groupby("model").mean().round(1).to_dict("index"),
        "change": {k: np.round([change[k].mean(), *v], 1).tolist() for k, v in intervals.items()},
        "domains": len(surer),
        "domains_surer_when_wrong_by_2_points": {
            name: int(np.sum(surer[name] > surer["before"] + 2)) for name in ("uncooled", "adapted")
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("sets", type=Path, nargs="+", help="folders of <domain>/<class>/<image>")
    options = parser.parse_args()
    logging.disable(logging.WARNING)

    base = fc_tf.load("dinov2_small", image_size=112)
    domains = [domain for one in options.sets for domain in subfolders(one)]
    rows = pd.DataFrame([row for domain in domains for row in measure(base, domain)])
    results = {f"{count}_labels": summarise(own) for count, own in rows.groupby("labels")}
    write_json(options.out, {"format": FORMAT, "sets": [s.name for s in options.sets], **results})
    print(rows.round(2).to_string())


if __name__ == "__main__":
    main()
