"""The precision of `fit`'s likely wrong labels, on labels that were changed at random.

    python -m benchmarks.wrong_labels WORK SET...

A set is a folder of <domain>/<class>/<image>; its own wrong labels count as false alarms. It keeps
the features in WORK, and writes wrong_labels.json there. The rule's bounds were chosen on the 17
sets of the two suites, so the published counts are of other sets.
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
from fc_tf.data.splits import grouped_folds
from fc_tf.fitting import validation, wrong_labels
from fc_tf.fitting.recipe import LinearProbe
from fc_tf.fitting.sample import Sample, numbered
from fc_tf.fitting.settings import FitSettings
from fc_tf.metrics.scores import Predictions
from fc_tf.model.embed import embed_all
from fc_tf.model.head import Array
from fc_tf.utils.files import write_json

FORMAT = 1
BACKBONES = {
    "resnet18": {"image_size": 72, "weights": "hf:timm/resnet18.a1_in1k"},
    "dinov2_small": {"image_size": 112},
}
SIZES, RATES, DRAWS = (400, 80), (0, 0.02, 0.05, 0.1, 0.2), 2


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
            for rule, flagged in rules(sample, held_out).items():
                found = is_planted[flagged.positions]
                case = {"rule": rule, "backbone": backbone, "images": size, "rate": rate}
                counts = {"planted": is_planted.sum(), "listed": len(found), "right": found.sum()}
                yield {**case, **counts, "fits": 1, "fits that list any": len(found) > 0}


def planted(labels: Array, rate: float, rng: np.random.Generator) -> Array:
    """That share of the labels, each moved to any other class."""
    classes, moved = np.unique(labels, return_inverse=True)
    wrong = rng.permutation(len(labels))[: round(rate * len(labels))]
    moved[wrong] += rng.integers(1, len(classes), len(wrong))
    return classes[moved % len(classes)]


def rules(sample: Sample, held_out: validation.HeldOut) -> dict[str, Predictions]:
    """`fit`'s, and beside it confident learning (Northcutt et al. 2021), which 0.2.0 used."""
    own = held_out.predictions
    support = softmax(held_out.logits, axis=1)[np.arange(len(own)), own.labels]
    counts = np.bincount(own.labels, minlength=len(own.classes))
    usual = np.bincount(own.labels, support, len(counts)) / np.maximum(counts, 1)
    is_sure = own.confidence >= np.maximum(0.9 * usual[own.predicted], 0.5)
    return {
        "fit": wrong_labels.likely_wrong_labels(sample, held_out),
        "confident learning": own[is_sure & ~own.right],
    }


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
    parser.add_argument("work", type=Path)
    parser.add_argument("sets", type=Path, nargs="+")
    options = parser.parse_args()

    frame = pd.DataFrame([trial for one in options.sets for trial in trials(one, options.work)])
    totals = frame.groupby(["rule", "backbone", "images", "rate"]).sum()
    print(totals.to_string())
    counts = {rule: in_words(totals.loc[rule]) for rule in frame["rule"].unique()}
    content = {"format": FORMAT, "sets": [one.name for one in options.sets], **counts}
    write_json(options.work / "wrong_labels.json", content)


if __name__ == "__main__":
    main()
