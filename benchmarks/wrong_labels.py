"""The precision of `fit`'s likely wrong labels, on labels that were changed at random.

    python -m benchmarks.wrong_labels CHOSEN_ON SCORED_ON WORK

Both are folders of sets, <set>/<domain>/<class>/<image>. The threshold is the least of
`THRESHOLDS` that reaches 80% on the first at every planted rate, with `SIZES[0]` images. A set's
own wrong labels count as false alarms. It keeps the features in WORK, and writes
wrong_labels.json there.
"""

import argparse
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax

import fc_tf
from fc_tf.data.dataset import read
from fc_tf.data.images.preprocess import Preprocess
from fc_tf.data.readers.walk import subfolders
from fc_tf.data.splits import grouped_folds
from fc_tf.fitting import validation
from fc_tf.fitting.recipe import LinearProbe
from fc_tf.fitting.sample import Sample, numbered
from fc_tf.fitting.settings import FitSettings
from fc_tf.model.embed import embed_all
from fc_tf.model.head import Array
from fc_tf.utils.files import write_json

FORMAT = 1
BACKBONES = {
    "resnet18": {"image_size": 72, "weights": "hf:timm/resnet18.a1_in1k"},
    "dinov2_small": {"image_size": 112},
}
SIZES, RATES, DRAWS = (400, 80), (0, 0.02, 0.05, 0.1, 0.2), 2
THRESHOLDS = 0.9, 0.97, 0.99, 0.997


def trials(folder: Path, work: Path) -> Iterator[dict]:
    paths = sorted(path for path in folder.glob("*/*/*") if path.is_file())
    paths = [
        paths[i] for i in np.sort(np.random.default_rng(0).permutation(len(paths))[: SIZES[0]])
    ]
    truth = numbered([path.parent.name for path in paths])
    seen = embed_all(lambda pixels: np.zeros((len(pixels), 1)), Preprocess(32), paths)
    groups = Sample.of(read(paths, truth), seen).groups
    for backbone, keywords in BACKBONES.items():
        model, file = fc_tf.load(backbone, **keywords), work / f"{folder.name}.{backbone}.npz"
        if not file.exists():
            np.savez(file, features=model.embed(paths))
        features, recipe = np.load(file)["features"], LinearProbe(model, FitSettings())
        for size, rate, draw in itertools.product(SIZES, RATES, range(DRAWS)):
            rng = np.random.default_rng(draw)
            some = rng.permutation(len(paths))[:size]
            labels = planted(truth[some], rate, rng)
            dataset = read([paths[i] for i in some], labels)
            sample = Sample(dataset, features[some], seen.digests[some], seen.thumbnails[some])
            vars(sample)["groups"] = groups[some]  # They need not be searched for again.
            folds = grouped_folds(sample.labels, sample.groups, validation.FOLDS)
            held_out = validation.hold_out(recipe, sample, folds)
            is_planted = labels != truth[some]
            for rule, flagged in rules(held_out).items():
                found = is_planted[held_out.predictions.positions[flagged]]
                case = {"rule": rule, "backbone": backbone, "images": size, "rate": rate}
                counts = {"planted": is_planted.sum(), "listed": len(found), "right": found.sum()}
                yield {**case, **counts, "fits": 1, "fits that list any": len(found) > 0}


def planted(labels: Array, rate: float, rng: np.random.Generator) -> Array:
    """That share of the labels, each moved to any other class."""
    classes, moved = np.unique(labels, return_inverse=True)
    wrong = rng.permutation(len(labels))[: round(rate * len(labels))]
    moved[wrong] += rng.integers(1, len(classes), len(wrong))
    return classes[moved % len(classes)]


def rules(held_out: validation.HeldOut) -> dict[str, Array]:
    """Each threshold, and beside them confident learning (Northcutt et al. 2021), as in 0.2.0."""
    own, doubts = held_out.predictions, validation.wrong_label_probabilities(held_out)
    support = softmax(held_out.logits, axis=1)[np.arange(len(own)), own.labels]
    counts = np.bincount(own.labels, minlength=len(own.classes))
    usual = np.bincount(own.labels, support, len(counts)) / np.maximum(counts, 1)
    flagged = {str(threshold): doubts >= threshold for threshold in THRESHOLDS}
    flagged["confident learning"] = own.confidence >= np.maximum(0.9 * usual[own.predicted], 0.5)
    return {rule: mask & ~own.right for rule, mask in flagged.items()}


def totals(sets: Path, work: Path) -> pd.DataFrame:
    frame = pd.DataFrame([trial for one in subfolders(sets) for trial in trials(one, work)])
    return frame.groupby(["rule", "backbone", "images", "rate"]).sum()


def in_words(counts: pd.DataFrame) -> dict[str, dict[str, str]]:
    """For each backbone and size, at each rate."""
    words: dict[str, dict[str, str]] = {}
    for (backbone, images, rate), row in counts.iterrows():
        words.setdefault(f"{backbone}, up to {images} images", {})[f"{rate:.0%} planted"] = (
            "{right} right of {listed} listed, of {planted} planted; "
            "{fits that list any} of {fits} fits list any".format(**row)
        )
    return words


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("chosen_on", "scored_on", "work"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()

    tuning = totals(options.chosen_on, options.work).xs(SIZES[0], level="images").query("rate > 0")
    least = (tuning["right"] / tuning["listed"]).groupby("rule").min()
    chosen = next(str(one) for one in THRESHOLDS if least[str(one)] >= 0.8)
    scored = totals(options.scored_on, options.work)
    content = {
        "format": FORMAT,
        "chosen on": [one.name for one in subfolders(options.chosen_on)],
        "least precision there": least.round(3).to_dict(),
        "threshold": float(chosen),
        "scored on": [one.name for one in subfolders(options.scored_on)],
        "counts there": in_words(scored.loc[chosen]),
        "confident learning there": in_words(scored.loc["confident learning"]),
    }
    write_json(options.work / "wrong_labels.json", content)
    print(scored.to_string())


if __name__ == "__main__":
    main()
