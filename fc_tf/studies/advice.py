"""What a study tells its user to do: which method to take, where it fails, and the next step."""

import shlex
from collections import Counter, defaultdict
from statistics import fmean
from typing import Any

from fc_tf.studies.results import Finished, Results
from fc_tf.studies.statistics import MIN_TO_FORECAST

_MAX_CLASSES = 3


def leader(methods: dict[str, dict[str, Any]], baseline: str) -> str:
    """The best of those that beat the baseline, or else the baseline."""
    better = [name for name, row in methods.items() if row["verdict"] == "better"]
    return max(better, key=lambda name: methods[name]["difference"], default=baseline)


def worst_classes(runs: list[Finished]) -> list[dict[str, Any]]:
    """Each target's, over the seeds of one method. A class with no mistake is not listed."""
    accuracies: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    mistakes: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for run in runs:
        for domain, scores in run.result["targets"].items():
            for name, accuracy in scores.get("per_class", {}).items():
                accuracies[domain][name].append(accuracy)
            confusion = scores.get("confusion", {"classes": (), "counts": ()})
            for name, row in zip(confusion["classes"], confusion["counts"], strict=True):
                counts = zip(confusion["classes"], row, strict=True)
                mistakes[domain, name].update({other: n for other, n in counts if other != name})
    listed = []
    for domain, classes in accuracies.items():
        means = {name: fmean(values) for name, values in classes.items() if min(values) < 1}
        for name in sorted(means, key=means.__getitem__)[:_MAX_CLASSES]:
            taken_for = max(
                mistakes[domain, name], key=mistakes[domain, name].__getitem__, default=None
            )
            listed.append(
                {"target": domain, "class": name, "accuracy": means[name], "taken_for": taken_for}
            )
    return listed


def next_step(results: Results, methods: dict[str, dict[str, Any]], name: str) -> dict[str, str]:
    """A sentence about `name`, the leader, and the command that trains it for use, if any can."""
    runs = [run for run in results.chosen() if run.key.variant == name]
    if results.missing or not runs:
        return {"text": "finish the study, by running its sweep command again.", "command": ""}
    seeds = len({run.key.seed for run in runs})
    is_open = any(row["verdict"].startswith("cannot tell") for row in methods.values())
    if methods[name]["verdict"] == "better":
        text = f"use {name}."
    elif is_open and seeds < MIN_TO_FORECAST:
        text = f"keep {name}, or look again with {MIN_TO_FORECAST} or more new --seeds."
    else:
        text = f"keep {name}, as nothing here beats it."
    if not runs[0].folder.flags.exists():
        return {"text": text, "command": ""}
    flags = [f"--flagfile={runs[0].folder.flags}", "--target=none", "--sources=", "--export"]
    flags.append(f"--run_dir={results.folder.resolve()}-model")
    return {
        "text": f"{text} This trains the model to ship, on every domain:",
        "command": shlex.join(["fc-tf", "train", *flags]),
    }
