"""How well `check` finds drift and keeps its promise, and where `explain`'s heat map peaks.

    python -m benchmarks.check SETS WORK [--parts=drift,promise,heat_map]

SETS is the suite. It reuses the models of `benchmarks.suite`, and writes WORK/check.json. The sets
on which the methods were chosen are left out. Intervals are 95%: Student's t over the sets, and
for the heat map Clopper and Pearson's over the images.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from scipy import stats

import fc_tf
from benchmarks.folds import Fold, fitted, folds
from fc_tf.check import promise
from fc_tf.check.drift import Reference
from fc_tf.data.readers.walk import find_images, subfolders
from fc_tf.model.explain import heat_map
from fc_tf.model.head import Array
from fc_tf.model.model import Model
from fc_tf.utils.files import read_json, write_json

FORMAT = 1
DEVELOPED_ON = {"aerial", "breast_ultrasound", "chess", "coffee_leaves", "euro_coins"}
SPLITS, UNSEEN, FEW = 3, 0.3, 10
TRIALS, PROMISES = 200, ((100, 0.8), (100, 0.9), (300, 0.9))
OBJECTS = "pacs/photo", "traffic_signs/germany", "waste/studio"
BACKGROUNDS, DECOYS = "surface_cracks", "hand_signs"
SIDE, OBJECT, CLASSES, TO_FIT, TO_EXPLAIN = 224, 72, 3, 30, 21
NETWORKS = {"default": {}, "resnet18, 112 px": {"model": "resnet18", "image_size": 112}}

Outcomes = Iterator[tuple[str, float]]


def drift(model: Model, fold: Fold) -> Outcomes:
    """No head decides drift, so a training image is unseen once the reference lacks it."""
    rng, known, whole = np.random.default_rng(0), model.exemplars, Reference.of(model)
    target = model.embed(fold.images, progress=False)
    for _ in range(SPLITS):
        unseen = rng.random(len(known.labels)) < UNSEEN
        reference = replace(whole, features=whole.features[~unseen], cells=whole.cells[~unseen])
        own, new = whole.features[unseen], rng.permutation(target)
        cases = [
            ("held-out source", new),
            (f"{FEW} images of it", new[:FEW]),
            ("a quarter from it", np.vstack([own, new[: len(own) // 3]])),
            ("unseen images of one class", own[known.labels[unseen] == known.labels[unseen][0]]),
        ]
        for source in np.unique(known.domains[unseen]):
            cases += [("unseen images of a source", own[known.domains[unseen] == source])]
        for name, features in cases:
            yield name, reference.compare(features).is_real


def promises(model: Model, fold: Fold) -> Outcomes:
    """Samples are drawn with replacement, so the whole held-out source is their population."""
    rng, table = np.random.default_rng(0), model.predict(fold.images, progress=False)
    confidence = table["probability"].to_numpy()
    is_right = (table["label"] == [path.parent.name for path in fold.images]).to_numpy()
    yield from topped_up(confidence, is_right)
    for size, wanted in PROMISES:
        case = f"{size} labels, {wanted:.0%}"
        best = unguarded(confidence, is_right, wanted)
        yield f"{case}: accepted share, knowing every label", np.mean(confidence > best)
        for rows in rng.integers(0, len(table), (TRIALS, size)):
            sample, right = (confidence[rows], is_right[rows]), int(is_right[rows].sum())
            interval = promise.measured_accuracy(right, size - right)
            yield f"{case}: interval covers", interval["low"] <= is_right.mean() <= interval["high"]
            rules = {
                "": promise.threshold(confidence, *sample, wanted),
                ", unguarded": unguarded(*sample, wanted),
            }
            for rule, threshold in rules.items():
                accepted = is_right[confidence > threshold]
                is_kept = np.sum(accepted) >= wanted * len(accepted)
                yield f"{case}{rule}: kept", is_kept
                yield f"{case}{rule}: accepts some", len(accepted) > 0
                yield f"{case}{rule}: accepted share", len(accepted) / len(table)


def topped_up(confidence: Array, is_right: Array) -> Outcomes:
    """Where 100 labels vouch for nothing at 90%, the user adds those that are asked for, once."""
    rng = np.random.default_rng(1)
    for rows in rng.integers(0, len(confidence), (TRIALS // 4, 100)):
        evidence = confidence, confidence[rows], is_right[rows], 0.9
        is_short = promise.threshold(*evidence) == promise.NOTHING
        if needed := is_short and promise.labels_needed(*evidence):
            more = np.append(rows, rng.integers(0, len(confidence), needed - len(rows)))
            evidence = confidence, confidence[more], is_right[more], 0.9
        accepted = is_right[confidence > promise.threshold(*evidence)]
        yield "topped up once: kept", np.sum(accepted) >= 0.9 * len(accepted)
        if needed:
            yield "topped up once: the labels asked for were enough", len(accepted) > 0


def unguarded(confidence: Array, is_right: Array, wanted: float) -> float:
    """The rival: the least threshold at which these very labels are accurate enough."""
    order = np.argsort(-confidence)
    enough = np.cumsum(is_right[order]) >= wanted * np.arange(1, len(order) + 1)
    return np.nextafter(confidence[order][enough][-1], 0) if enough.any() else promise.NOTHING


def over_sets(measure, sets: Path, work: Path) -> dict[str, dict[str, float]]:
    rows = [
        (name, fold.folder.name, fold.target, float(value))
        for fold in folds(sets)
        if fold.folder.name not in DEVELOPED_ON
        for name, value in measure(fitted(fold, work), fold)
    ]
    table = pd.DataFrame(rows, columns=["name", "set", "target", "value"])
    figures = {}
    for name, own in table.groupby("name", sort=False):
        by_fold = own.groupby(["set", "target"])["value"].mean()
        by_set = by_fold.groupby("set").mean()
        margin = stats.t.ppf(0.975, len(by_set) - 1) * by_set.sem()
        shares = {"mean": by_set.mean(), "margin": margin}
        shares |= {"least fold": by_fold.min(), "greatest fold": by_fold.max()}
        figures[name] = {key: round(100 * share, 1) for key, share in shares.items()}
        figures[name] |= {"sets": len(by_set), "folds": len(by_fold), "trials": len(own)}
    return figures


def pasted(sets: Path, objects: str) -> Iterator[tuple[Array, int, Array]]:
    """Images, their classes and their objects' corners. Each has a decoy. No object recurs."""
    rng = np.random.default_rng(0)
    classes = [find_images(one) for one in subfolders(sets / objects)[:CLASSES]]
    backgrounds, decoys = find_images(sets / BACKGROUNDS), find_images(sets / DECOYS)
    for index in range(TO_FIT + TO_EXPLAIN):
        turn, label = divmod(index, CLASSES)
        image = Image.open(rng.choice(backgrounds)).convert("RGB").resize((SIDE, SIDE))
        corners = np.zeros((2, 2), int)
        while np.ptp(corners, axis=0).max() < OBJECT:
            corners = rng.integers(0, SIDE - OBJECT + 1, (2, 2))
        paths = classes[label][turn], rng.choice(decoys)
        for path, (top, left) in zip(paths, corners.tolist(), strict=True):
            image.paste(Image.open(path).convert("RGB").resize((OBJECT, OBJECT)), (left, top))
        yield np.asarray(image), label, corners[0]


def heat_maps(sets: Path, work: Path) -> dict[str, dict[str, float]]:
    figures = {}
    for network, keywords in NETWORKS.items():
        hits = []
        for objects in OBJECTS:
            images, labels, corners = zip(*pasted(sets, objects), strict=True)
            cache = str(work / "cache")
            model = fc_tf.fit(images[:TO_FIT], labels[:TO_FIT], cache_dir=cache, **keywords)
            for at, image in enumerate(model.preprocess.prepare(images[TO_FIT:]), TO_FIT):
                heat = heat_map(model, image.pixels, labels[at])
                peak = np.add(np.unravel_index(heat.argmax(), heat.shape), 0.5) * SIDE / len(heat)
                hits.append(np.all((corners[at] <= peak) & (peak <= corners[at] + OBJECT)))
            own = {"estimate": np.mean(hits[-TO_EXPLAIN:])}
            own["cross-validated accuracy"] = model.report["across_images"]["accuracy"]
            figures[f"{network}, {objects}"] = {key: round(100 * own[key], 1) for key in own}
        shares = promise.measured_accuracy(sum(hits), len(hits) - sum(hits))
        figures[network] = {key: round(100 * float(share), 1) for key, share in shares.items()}
        figures[network]["images"] = len(hits)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--parts", default="drift,promise,heat_map")
    options = parser.parse_args()

    parts = {
        "drift": partial(over_sets, drift),
        "promise": partial(over_sets, promises),
        "heat_map": heat_maps,
    }
    path = options.work / "check.json"
    results = read_json(path, FORMAT) if path.exists() else {"format": FORMAT}
    for part in options.parts.split(","):
        results[part] = parts[part](options.sets, options.work)
        print(pd.DataFrame(results[part]).T.to_string())
        write_json(path, results)


if __name__ == "__main__":
    main()
