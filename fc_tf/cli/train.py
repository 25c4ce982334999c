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
from fc_tf.utils.settings import Settings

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
    pass


def idle(options: Options, settings: Settings) -> Reasons:
    return idle_settings(make_config(settings))


def has_begun(options: Options, settings: Settings) -> bool:
    return experiment.has_begun(make_config(settings))


def run(options: Options, settings: Settings) -> None:
    config = make_config(settings)
    if result := experiment.train(config):
        say(summary(result, experiment.run_folder(config)))


def summary(result: dict[str, Any], folder: RunFolder) -> str:
    rows = [("Run", f"{result['method']}, seed {result['seed']}, {result['steps']} steps")]
    rows += _source_rows(result)
    for name, scores in result["targets"].items():
        shown = [f"{label} {scores[key]:.1%}" for key, label in _MEASURES.items() if key in scores]
        rows.append((f"Target {name}", ", ".join(shown) or "new classes, and no --probes"))
        rows += remarks(scores)
    rows.append(("Results", str(folder.result)))
    if folder.export.exists():
        rows.append(("SavedModel", str(folder.export)))
    rows.append(("Curves", f"tensorboard --logdir {shlex.quote(str(folder.tensorboard))}"))
    width = max(len(label) for label, _ in rows)
    return "\n".join(f"{label:<{width}}  {text}" for label, text in rows)


def _source_rows(result: dict[str, Any]) -> list[tuple[str, str]]:
    rows = []
    if "validation_accuracy" in result:
        rows.append(("Sources", f"validation accuracy {result['validation_accuracy']:.1%}"))
    return rows + [("Note", note) for note in result.get("notes", ())]
