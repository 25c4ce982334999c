"""Train on the source domains, evaluate on the targets and export. Run it again to resume."""

import shlex
from dataclasses import dataclass
from typing import Any

from fc_tf.cli.flags import Reasons, idle_settings
from fc_tf.cli.terminal import say
from fc_tf.methods.config import GROUPS
from fc_tf.metrics.scores import remarks
from fc_tf.training import train as experiment
from fc_tf.training.resolve import make_config
from fc_tf.training.run_folder import RunFolder
from fc_tf.utils.settings import Settings, setting
from fc_tf.utils.text import table

Result = dict[str, Any]

RUN_GROUPS = GROUPS
_MEASURES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced",
    "majority_rate": "majority rate",
    "unseen_accuracy": "on new digits",
    "svm": "SVM",
    "knn": "KNN",
}


@dataclass(frozen=True)
class Options:
    compare_with_agg: bool = setting(
        False, "then train AGG on the same seed and images, in agg/ of the run's folder"
    )


def idle(options: Options, settings: Settings) -> Reasons:
    return idle_settings(make_config(settings))


def has_begun(options: Options, settings: Settings) -> bool:
    return experiment.has_begun(make_config(settings))


def run(options: Options, settings: Settings) -> None:
    config = make_config(settings)
    result, folder = experiment.train(config), experiment.run_folder(config)
    baseline = None
    if options.compare_with_agg and config.method != "agg":
        as_agg = {"method": "agg", "export": False, "run_dir": str(folder.path / "agg")}
        baseline = experiment.train(make_config(settings, **as_agg))
    if result:
        say(summary(result, folder, baseline))


def summary(result: Result, folder: RunFolder, baseline: Result | None = None) -> str:
    rows = [("Run", f"{result['method']}, seed {result['seed']}, {result['steps']} steps")]
    rows += _source_rows(result)
    for name, scores in result["targets"].items():
        rows.append((f"Target {name}", _measures(scores)))
        rows += remarks(scores)
        if baseline:
            rows += _baseline_rows(scores, baseline["targets"][name])
    rows.append(("Results", str(folder.result)))
    if folder.export.exists():
        rows.append(("SavedModel", str(folder.export)))
    curves = folder.path if baseline else folder.tensorboard
    rows.append(("Curves", f"tensorboard --logdir {shlex.quote(str(curves))}"))
    if result["method"] == "feature_critic":
        rows.append(("  the critic", "see loss/auxiliary and gradient/auxiliary_to_supervised"))
    return table(rows)


def _measures(scores: Result) -> str:
    shown = [f"{label} {scores[key]:.1%}" for key, label in _MEASURES.items() if key in scores]
    return ", ".join(shown) or "new classes, and no --probes"


def _baseline_rows(scores: Result, baseline: Result) -> list[tuple[str, str]]:
    rows = [("  AGG, same seed", _measures(baseline))]
    if measure := next((key for key in _MEASURES if key in scores), None):
        points = 100 * (scores[measure] - baseline[measure])
        rows.append(("  over AGG", f"{points:+.1f} points of {_MEASURES[measure]}, on one seed"))
    return rows


def _source_rows(result: Result) -> list[tuple[str, str]]:
    rows = []
    if "validation_accuracy" in result:
        rows.append(("Sources", f"validation accuracy {result['validation_accuracy']:.1%}"))
    return rows + [("Note", note) for note in result.get("notes", ())]
