"""Which input size and weights a backbone should have by default.

    python -m benchmarks.backbone_defaults WORK SETS [SETS ...]

SETS holds <set>/<domain>/<class>/<image>. From each set it takes some images of some classes, and
scores a logistic regression by balanced accuracy: on each domain held out in turn, and on half of
each domain after learning from its other half. Then `train` runs AGG on a few whole sets, under
today's defaults and those of 0.2.0. It writes backbone_defaults.json in WORK.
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

SAMPLES = {"resnet18": (10, 16), "dinov2_small": (6, 5)}
"""The most classes of a set, and images of a class in a domain."""
HEAD = HeadSettings("logistic", penalty=0.1, unit_length=True)
TRAINED = "aerial", "coffee_leaves", "waste"
"""Each one's first domain is the target."""
CONTENDERS = {
    "resnet18": {
        tag: {"weights": f"hf:timm/resnet18.{tag}", "image_size": 112}
        for tag in ("a1_in1k", "tv_in1k")
    },
    "dinov2_small": {f"{size} px": {"image_size": size} for size in (112, 168, 224)},
}


def sample(folder: Path, classes: int, images: int) -> list[Path]:
    names = spread(sorted({path.name for path in folder.glob("*/*/")}), classes)
    cells = [cell for cell in sorted(folder.glob("*/*/")) if cell.name in names]
    return [path for cell in cells for path in spread(sorted(cell.iterdir()), images)]


def accuracies(model: fc_tf.Model, paths: list[Path]) -> tuple[float, float]:
    features, domains = model.embed(paths), np.array([path.parts[-3] for path in paths])
    classes, labels = np.unique([path.parent.name for path in paths], return_inverse=True)

    def score(given: np.ndarray, held: np.ndarray) -> float:
        head = fit_head(features[given], labels[given], len(classes), HEAD)
        return 100 * balanced_accuracy_score(labels[held], head.logits(features[held]).argmax(1))

    is_even, each = np.arange(len(paths)) % 2 == 0, [domains == one for one in np.unique(domains)]
    across = np.mean([score(~own, own) for own in each])
    return across, np.mean([score(own & is_even, own & ~is_even) for own in each])


def trained(folder: Path, defaults: str, work: Path) -> float:
    target = min(path.name for path in folder.glob("*/"))
    settings = {"method": "agg", "probes": "none", "export": False, "defaults": defaults}
    settings |= {"cache_dir": work / "cache", "run_dir": work / defaults / folder.name}
    result = fc_tf.train(fc_tf.make_config(settings, data_dir=folder, target=target))
    return 100 * result["targets"][target]["balanced_accuracy"]


def summary(scores: np.ndarray, previous: np.ndarray | None) -> dict[str, object]:
    row = {"by_set": scores.round(1).tolist(), "mean": round(scores.mean(), 1)}
    if previous is None:
        return row
    interval = np.round(ttest_1samp(scores - previous, 0).confidence_interval(), 1).tolist()
    return {**row, "over_the_previous": round(np.mean(scores - previous), 1), "interval": interval}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("sets", type=Path, nargs="+")
    options = parser.parse_args()
    folders = [one for root in options.sets for one in sorted(root.glob("*/"))]

    results = {"format": 1, "sets": [folder.name for folder in folders]}
    for backbone, contenders in CONTENDERS.items():
        sets, previous = [sample(folder, *SAMPLES[backbone]) for folder in folders], (None, None)
        for name, settings in contenders.items():
            model = fc_tf.load(backbone, cache_dir=options.work / "cache", **settings)
            scores = np.transpose([accuracies(model, paths) for paths in sets])
            new_source, same_source = map(summary, scores, previous)
            row = {"images": sum(map(len, sets)), "new": new_source, "same": same_source}
            results[f"{backbone}, {name}"], previous = row, scores
            print(backbone, name, row, flush=True)
    before = None
    for defaults in ("0.2.0", fc_tf.__version__):
        scores = np.array(
            [trained(f, defaults, options.work) for f in folders if f.name in TRAINED]
        )
        results[f"train, defaults of {defaults}"], before = summary(scores, before), scores
    write_json(options.work / "backbone_defaults.json", results, indent=None)


if __name__ == "__main__":
    main()
