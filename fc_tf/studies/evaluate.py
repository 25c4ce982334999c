"""`evaluate`: scores any model on target domains, with the scorer and the probes of `train`."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from fc_tf.data.benchmark import Split, Target
from fc_tf.data.config import DataConfig
from fc_tf.methods.config import RunConfig
from fc_tf.metrics.decathlon import decathlon_score
from fc_tf.metrics.scores import unknown_remark
from fc_tf.metrics.targets import score_target
from fc_tf.model.head import Floats
from fc_tf.model.model import Model
from fc_tf.training.resolve import make_config
from fc_tf.training.run_folder import RunFolder
from fc_tf.utils.errors import UserError
from fc_tf.utils.files import local_path
from fc_tf.utils.outputs import is_run
from fc_tf.utils.progress import progress_bar
from fc_tf.utils.settings import Settings, declared
from fc_tf.utils.text import table

log = logging.getLogger(__name__)

FORMAT = 1
_CHUNK = 128
_TITLES = {
    "accuracy": "Head",
    "balanced_accuracy": "Head, balanced",
    "majority_rate": "Majority rate",
    "unseen_accuracy": "Head, unseen",
    "svm": "SVM",
    "knn": "KNN",
}


def find_run(name: str) -> RunFolder | None:
    folder = RunFolder(local_path(name, "model"))
    return folder if is_run(folder.path) else None


def data_config(settings: Settings, model: Model, run: RunFolder | None) -> RunConfig:
    """The data to evaluate on, at the model's size: what the flags name, or else the run's."""
    if not settings.keys() & {"dataset", "data_dir"}:
        if run is None:
            raise UserError(
                "`data_dir` is missing; name a folder of <domain>/<class>/<image>, "
                "or one source as `images`"
            )
        settings = {**run.read_settings(), **settings}
    names = declared(DataConfig).keys() - {"image_size"}
    data = {name: value for name, value in settings.items() if name in names}
    return replace(make_config(data, backbone="lenet"), image_size=model.preprocess.size)


def trained_on(
    model: Model, run: RunFolder | None, config: RunConfig, targets: Sequence[Target]
) -> list[str]:
    """The targets whose images the model has learned from, wherever they lie now."""
    seen = [target.name for target in targets if model.card.was_trained_on(target.fingerprint)]
    # Names must serve for the first release's runs, and for digits that each seed draws anew.
    if run and (not model.card.domains or config.dataset == "rotated_mnist"):
        trained = run.read_settings()
        if (trained["dataset"], trained["data_dir"]) == (config.dataset, config.data_dir):
            names = [target.name for target in targets if target.name not in trained["target"]]
            seen = [name for name in names if name in (trained["sources"] or names)]
    for name in seen:
        log.warning("the model was trained on %s, which flatters it", name)
    return seen


def evaluate(
    model: Model, targets: Sequence[Target], probes: str, seed: int, seen: Collection[str] = ()
) -> dict[str, Any]:
    def features_of(split: Split) -> Floats:
        chunks = (split.read(slice(at, at + _CHUNK)) for at in range(0, len(split), _CHUNK))
        colour = (np.broadcast_to(chunk, (*chunk.shape[:3], 3)) for chunk in chunks)
        return np.concatenate([model.features(chunk.astype(np.uint8)) for chunk in colour])

    classes = list(map(str, model.classes))
    probabilities_of = model.head.probabilities if model.head else None
    scores = {}
    for target in progress_bar(targets, unit=" targets"):
        # Unrelated data sets all number their classes, so only a shared word shows a shared class.
        if any(name in classes and not name.isdigit() for name in target.classes):
            target = replace(target, known_classes=True)
        scores[target.name] = {
            **score_target(target, features_of, probabilities_of, classes, probes, seed),
            "trained_on": target.name in seen,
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


def summary(result: Mapping[str, Any]) -> str:
    """Accuracies in percent, with a column for each target."""
    targets = result["targets"]
    columns = [(name + "*" * own["trained_on"], _rows(own)) for name, own in targets.items()]
    titles = list(dict.fromkeys(title for _, rows in columns for title in rows))
    if not titles:
        return "Nothing to measure: no head knows these classes, and no probe was fitted."
    unseen = [_rows(own) for own in targets.values() if not own["trained_on"]]
    if len(targets) > 1 and unseen:
        shared = (title for title in titles if all(title in rows for rows in unseen))
        columns.append(("mean", {title: fmean(rows[title] for rows in unseen) for title in shared}))
    cells = [
        [title, *(f"{100 * rows[title]:.1f}" if title in rows else "-" for _, rows in columns)]
        for title in titles
    ]
    lines = [table(cells, ["Accuracy, %", *(name for name, _ in columns)])]
    for name, scores in targets.items():
        if scores.get("unknown_classes"):
            lines.append(f"{name}: {unknown_remark(scores)}")
    if len(unseen) < len(targets):
        lines.append("* The model was trained on it. No mean includes it.")
    for probe, score in result.get("decathlon_score", {}).items():
        lines.append(f"Decathlon score, {probe.upper()}: {score:.0f}")
    return "\n".join(lines)


def _rows(scores: Mapping[str, Any]) -> dict[str, float]:
    rows = {title: scores[key] for key, title in _TITLES.items() if key in scores}
    for probe in ("svm", "knn"):
        for share, probed in scores.get("fractions", {}).items():
            if float(share) < 1:
                rows[f"{_TITLES[probe]}, {float(share):.0%} of the data"] = probed[probe]
    for count, draws in scores.get("shots", {}).items():
        rows[f"KNN, {count} shots"] = draws["mean"]
    return rows
