"""Which input size and weights a backbone should have by default.

    python -m benchmarks.backbone_defaults WORK SETS [SETS ...]

SETS holds <set>/<domain>/<class>/<image>. From each set it takes a few images of a few classes,
holds out each domain in turn under a logistic regression, and writes backbone_defaults.json.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.stats import ttest_1samp
from sklearn.metrics import balanced_accuracy_score

import fc_tf
from fc_tf.data.images.preprocess import spread
from fc_tf.model.head_fitting import HeadSettings, fit_head
from fc_tf.utils.files import write_json

CLASSES, IMAGES_A_CLASS = 6, 5
HEAD = HeadSettings("logistic", penalty=0.1, unit_length=True)
CONTENDERS = {
    "resnet18": {
        tag: {"weights": f"hf:timm/resnet18.{tag}", "image_size": 112}
        for tag in ("a1_in1k", "tv_in1k")
    },
    "dinov2_small": {f"{size} px": {"image_size": size} for size in (112, 168, 224)},
}


def sample(folder: Path) -> list[Path]:
    classes = spread(sorted({path.name for path in folder.glob("*/*/")}), CLASSES)
    cells = [cell for cell in sorted(folder.glob("*/*/")) if cell.name in classes]
    return [path for cell in cells for path in spread(sorted(cell.iterdir()), IMAGES_A_CLASS)]


def held_out_accuracy(model: fc_tf.Model, paths: list[Path]) -> float:
    features, domains = model.embed(paths), np.array([path.parts[-3] for path in paths])
    classes, labels = np.unique([path.parent.name for path in paths], return_inverse=True)
    scores = []
    for held in (domains == name for name in np.unique(domains)):
        head = fit_head(features[~held], labels[~held], len(classes), HEAD)
        scores.append(balanced_accuracy_score(labels[held], head.logits(features[held]).argmax(1)))
    return 100 * float(np.mean(scores))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("sets", type=Path, nargs="+")
    options = parser.parse_args()
    sets = {one.name: sample(one) for root in options.sets for one in sorted(root.glob("*/"))}

    results = {"format": 1, "sets": list(sets), "images": sum(map(len, sets.values()))}
    for backbone, contenders in CONTENDERS.items():
        first = None
        for name, settings in contenders.items():
            model = fc_tf.load(backbone, cache_dir=options.work / "cache", **settings)
            scores = np.array([held_out_accuracy(model, paths) for paths in sets.values()])
            row = {"by_set": scores.round(1).tolist(), "mean": round(scores.mean(), 1)}
            if first is None:
                first = scores
            else:
                interval = ttest_1samp(scores - first, 0).confidence_interval()
                row["over_the_first"] = round(np.mean(scores - first), 1)
                row["interval"] = np.round(interval, 1).tolist()
            print(backbone, name, row, flush=True)
            results[f"{backbone}, {name}"] = row
    write_json(options.work / "backbone_defaults.json", results, indent=None)


if __name__ == "__main__":
    main()
