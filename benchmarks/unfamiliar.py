"""How well `predict --details` tells a new source's own images from those of no known class.

    python -m benchmarks.unfamiliar SETS WORK

Strangers are images of the other sets. For held-out classes, the frozen blend is fitted without a
third of the classes. It reuses the models of `benchmarks.suite`, and writes unfamiliar.json.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.features import Features
from benchmarks.folds import fitted, folds
from benchmarks.suite import by_set
from fc_tf.fitting.blend import RIDGE
from fc_tf.model.familiarity import THRESHOLD, Familiarity
from fc_tf.model.head import Array, side_by_side
from fc_tf.model.head_fitting import fit_head
from fc_tf.model.model import Model
from fc_tf.utils.files import write_json

FORMAT = 1


def held_out_classes(frozen: Features, target: Array, model: Model) -> float:
    sample, count = frozen.sample, len(frozen.sample.classes)
    is_held = np.isin(sample.labels, np.random.default_rng(0).permutation(count)[: count // 3])
    given = ~target & ~is_held
    classes, labels = np.unique(sample.labels[given], return_inverse=True)
    head = side_by_side(
        [fit_head(view[given], labels, len(classes), RIDGE) for view in frozen.views]
    )
    known = sample.features[given]
    unfamiliarity = Familiarity(known, model.blocks, head)
    return roc_auc_score(is_held[target], unfamiliarity(sample.features[target]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path)
    parser.add_argument("work", type=Path)
    options = parser.parse_args()

    scores = {}
    for folder, own in itertools.groupby(folds(options.sets), lambda fold: fold.folder):
        frozen = Features(folder, options.work)
        for fold in own:
            model = fitted(fold, options.work)
            theirs, others = (
                model.predict(images, details=True)["unfamiliarity"]
                for images in (fold.images, fold.strangers)
            )
            target = frozen.sample.domains == frozen.sample.sources.index(fold.target)
            is_stranger = np.repeat([False, True], [len(theirs), len(others)])
            scores[fold.name] = {
                "AUROC, other sets": roc_auc_score(is_stranger, [*theirs, *others]),
                "AUROC, held-out classes": held_out_classes(frozen, target, model),
                "strangers marked": np.mean(others > THRESHOLD),
                "own images marked": np.mean(theirs > THRESHOLD),
            }
    table = by_set(pd.DataFrame(scores).T.to_dict())
    table = table.assign(mean=table.mean(axis=1)).round(1)
    print(table.to_string())
    write_json(options.work / "unfamiliar.json", {"format": FORMAT, **table.to_dict("index")})


if __name__ == "__main__":
    main()
