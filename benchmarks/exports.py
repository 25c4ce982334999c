"""What an export loses: the phone's student beside its teacher, and unfamiliarity by prototypes.

    python -m benchmarks.exports SETS WORK [--students=waste,coffee_leaves]

Each domain is held out in turn. The teachers are the models of `benchmarks.suite`. A student is
given the sources' images, unlabelled; and then also half of the target's, to be scored on the
other half, and the reverse. It is scored as its 8-bit .tflite file computes. Writes exports.json.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from benchmarks.folds import Fold, fitted, folds
from benchmarks.suite import by_set, with_margins
from fc_tf.backbones.build import BackboneSettings
from fc_tf.data.images.copies import find_copies
from fc_tf.data.readers.walk import find_images
from fc_tf.export import litert
from fc_tf.export.prototypes import anonymous
from fc_tf.export.student import distil
from fc_tf.model.familiarity import THRESHOLD
from fc_tf.model.head import Array
from fc_tf.model.model import Model
from fc_tf.utils.files import write_json

FORMAT = 1


def unfamiliarity(model: Model, fold: Fold) -> dict[str, float]:
    features = model.embed([*fold.images, *fold.strangers])
    is_stranger = np.arange(len(features)) >= len(fold.images)
    exact, exported = model.unfamiliarity(features), anonymous(model).unfamiliarity(features)
    scores = {"marked alike": np.mean((exact > THRESHOLD) == (exported > THRESHOLD))}
    for name, values in ("predict", exact), ("export", exported):
        scores[f"AUROC, {name}"] = roc_auc_score(is_stranger, values)
        scores[f"strangers marked, {name}"] = np.mean(values[is_stranger] > THRESHOLD)
        scores[f"own images marked, {name}"] = np.mean(values[~is_stranger] > THRESHOLD)
    return scores


def as_file(student: Model, images: list[Path]) -> tuple[Array, float]:
    """The features that its file gives, and the file's megabytes."""
    pixels = np.array([one.pixels for one in student.preprocess.prepare(images)])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "student.tflite")
        litert.write(anonymous(student), path, int8=True, details=True)
        key = f"8-bit file {student.encoders[0].key}"
        rows = student.cache.rows(key, lambda x: litert.answer(path, x)["features"], pixels, True)
        return rows, path.stat().st_size / 1e6


def students(teacher: Model, fold: Fold) -> tuple[dict[str, float], float]:
    """Their files differ only in the head, which is in floats, so one is run for all three."""
    backbone, target = BackboneSettings.choose("dinov2_small"), np.array(fold.images)
    sources = sorted(set(find_images(fold.folder)) - set(target))
    seen = teacher.embedded(fold.images)
    groups = find_copies(seen.digests, seen.thumbnails).groups
    halves = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % 2

    given = sources, [*sources, *target[halves == 1]], [*sources, *target[halves == 0]]
    alone, *adapted = (distil(teacher, images, backbone).student for images in given)
    features, megabytes = as_file(adapted[0], fold.images)
    logits = {
        "teacher": teacher.head.logits(seen.features),
        "student, sources only": alone.head.logits(features),
        "student": np.where(halves[:, None] == 0, *(one.head.logits(features) for one in adapted)),
    }
    truth, classes = [path.parent.name for path in target], np.array(teacher.classes)
    scores = {
        name: balanced_accuracy_score(truth, classes[each.argmax(axis=1)])
        for name, each in logits.items()
    }
    return scores, megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--students", help="the sets to teach students on, if not all")
    options = parser.parse_args()

    strangeness, accuracies, sizes = {}, {}, []
    for fold in folds(options.sets):
        teacher = fitted(fold, options.work)
        strangeness[fold.name] = unfamiliarity(teacher, fold)
        if not options.students or fold.folder.name in options.students.split(","):
            accuracies[fold.name], megabytes = students(teacher, fold)
            sizes.append(megabytes)
            print(fold.name, accuracies[fold.name], flush=True)
    tables = {
        name: with_margins(by_set(pd.DataFrame(scores).T.to_dict()), "teacher")
        for name, scores in [("unfamiliarity", strangeness), ("balanced_accuracy", accuracies)]
    }
    print(*(table.to_string() for table in tables.values()), sep="\n")
    results = {name: table.to_dict("index") for name, table in tables.items()}
    results["student_megabytes"] = round(max(sizes), 1)
    write_json(options.work / "exports.json", {"format": FORMAT, **results})


if __name__ == "__main__":
    main()
