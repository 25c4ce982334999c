"""Every number in a report, as report.json holds it, and what to do next."""

import itertools
from collections import Counter, defaultdict
from dataclasses import asdict
from statistics import fmean, median
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fc_tf.metrics.decathlon import decathlon_score
from fc_tf.studies import statistics
from fc_tf.studies.results import Finished, Results
from fc_tf.studies.statistics import MIN_TO_FORECAST, Comparison, Scores
from fc_tf.utils.errors import unknown

FORMAT = 1
_MAX_WORST_CLASSES = 3
_UNSEARCHED = ("sources", "loss", "data_dir", "weights", "init_from")

Summary = dict[str, Any]
Row = dict[str, Any]
Cells = dict[tuple[str, int, str], float]
"""One metric's values by variant, seed and column."""


def summarise(results: Results, baseline: str = "", metric: str = "") -> Summary:
    """`next_step` has a `text`, and as `train` the settings of the model to ship, if any."""
    names = results.variants
    if baseline and baseline not in names:
        raise unknown("`baseline`", baseline, names)
    baseline = baseline or ("agg" if "agg" in names else names[0])
    names.sort(key=lambda name: name != baseline)
    runs, study = results.chosen(), results.study
    single_source = bool(study and study.single_source)
    cells = _cells(runs, single_source)
    if metric and metric not in cells:
        raise unknown("`metric`", metric, cells)
    metric = metric or max(("accuracy", "svm"), key=lambda name: len(cells.get(name, ())))
    cells.setdefault(metric, {})
    seeds = sorted({run.key.seed for run in runs})
    columns = list(dict.fromkeys(column for values in cells.values() for *_, column in values))
    metrics = {
        name: _rows(_arrays(values, names, seeds, columns), columns, baseline)
        for name, values in cells.items()
    }
    costs = _costs(runs, names, baseline)
    methods = {name: costs[name] | row for name, row in metrics[metric].items()}
    better = [name for name, row in methods.items() if row["verdict"] == "better"]
    leader = max(better, key=lambda name: methods[name]["difference"], default=baseline)
    leading = [run for run in runs if run.key.variant == leader]
    return {
        "format": FORMAT,
        "name": results.folder.resolve().name,
        "metric": metric,
        "baseline": baseline,
        "single_source": single_source,
        "trials": study.trials if study else 1,
        "select_by": study.select_by if study else "last",
        "targets": columns,
        "seeds": seeds,
        "methods": methods,
        "friedman": _friedman(methods, columns),
        "metrics": metrics,
        "search": _search(results, runs) if results.searched else {},
        "finished": len(results.runs),
        "missing": [key._asdict() for key in results.missing],
        "warnings": _warnings(runs),
        "settings": study.settings if study else {},
        "variants": study.variants if study else {},
        "leader": leader,
        "worst_classes": _worst_classes(leading),
        "next_step": _next_step(results, methods, leading),
    }


def _warnings(runs: list[Finished]) -> list[str]:
    """Every run's first, then every run's second: a run lists the gravest first."""
    by_place = itertools.zip_longest(*(run.result.get("warnings", ()) for run in runs))
    warnings = list(dict.fromkeys(text for texts in by_place for text in texts if text))
    # The precision is a setting that variants may differ in, unless it was left to the machine.
    left = (run.result.get("machine") for run in runs if run.settings.get("precision") == "auto")
    machines = sorted({"{precision} on a {device}".format(**one) for one in left if one})
    if len(machines) > 1:
        warnings.insert(0, f"the runs mix {' and '.join(machines)}, which may move their scores")
    return warnings


def _cells(runs: list[Finished], single_source: bool) -> dict[str, Cells]:
    """A column is a target domain, or in a single-source study the domain trained on."""
    held_out = {(run.key.target, name) for run in runs for name in run.result.get("targets", ())}
    groups_with = Counter(domain for _, domain in held_out)
    cells: dict[str, Cells] = defaultdict(dict)
    for run in runs:
        variant, group, seed = run.key[:3]
        for metric, by_domain in run.scores().items():
            if single_source:
                cells[metric][variant, seed, group] = fmean(by_domain.values())
                continue
            for domain, value in by_domain.items():
                is_plain = groups_with[domain] == 1 or domain == group
                cells[metric][variant, seed, domain if is_plain else f"{domain} of {group}"] = value
    return dict(cells)


def _arrays(
    cells: Cells, names: list[str], seeds: list[int], columns: list[str]
) -> dict[str, Scores]:
    return {
        name: np.array(
            [cells.get((name, seed, column), np.nan) for seed in seeds for column in columns]
        ).reshape(len(seeds), len(columns))
        for name in names
    }


def _rows(scores: dict[str, Scores], columns: list[str], baseline: str) -> dict[str, Row]:
    rivals = {name: values for name, values in scores.items() if name != baseline}
    comparisons = statistics.compare(rivals, scores[baseline])
    seeds = len(statistics.seed_means(scores[baseline]))
    comparisons[baseline] = Comparison("baseline", 0.0, (0.0, 0.0) if seeds > 1 else None, seeds)
    return {name: _row(scores[name], columns) | asdict(comparisons[name]) for name in scores}


def _row(scores: Scores, columns: list[str]) -> Row:
    present = {name: v[~np.isnan(v)] for name, v in zip(columns, scores.T, strict=True)}
    targets = {
        name: {"mean": float(values.mean()), "std": _spread(values), "runs": len(values)}
        for name, values in present.items()
        if len(values)
    }
    means = {name: target["mean"] or 0.0 for name, target in targets.items()}
    return {
        # Over targets, not runs, so that a target with more finished seeds weighs no more.
        "mean": fmean(means.values()) if means else None,
        "std": _spread(statistics.seed_means(scores)),
        "targets": targets,
        "decathlon_score": decathlon_score(means) if len(means) == len(columns) else None,
    }


def _spread(values: NDArray[np.float64]) -> float | None:
    return float(values.std(ddof=1)) if len(values) > 1 else None


def _costs(runs: list[Finished], names: list[str], baseline: str) -> dict[str, Row]:
    costs: dict[str, Row] = {}
    for name in names:
        timings = [run.result.get("timing", {}) for run in runs if run.key.variant == name]
        costs[name] = {"runs": len(timings)}
        for measure in ("step_ms", "train_seconds"):
            values = [timing[measure] for timing in timings if timing.get(measure) is not None]
            costs[name][measure] = median(values) if values else None
    for cost in costs.values():
        own, theirs = cost["step_ms"], costs[baseline]["step_ms"]
        cost["relative_step_time"] = own / theirs if own and theirs else None
    return costs


def _friedman(methods: dict[str, Row], columns: list[str]) -> dict[str, Any] | None:
    means = {
        name: np.array([row["targets"][column]["mean"] for column in columns])
        for name, row in methods.items()
        if len(row["targets"]) == len(columns)
    }
    ranking = statistics.rank(means)
    return asdict(ranking) if ranking else None


def _search(results: Results, chosen: list[Finished]) -> dict[str, list[Row]]:
    """For each variant's trials: the settings that vary, the mean score, how often it won."""
    wins = Counter((run.key.variant, run.key.trial) for run in chosen)
    scores: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    settings = {}
    for key, score in results.trial_scores().items():
        scores[key.variant][key.trial].append(score)
        settings[key.variant, key.trial] = results.runs[key].settings
    assert results.study
    search = {}
    for variant, trials in scores.items():
        defaults = results.study.settings | results.study.variants.get(variant, {})
        defaults = {n: v for n, v in defaults.items() if n not in _UNSEARCHED}
        search[variant] = [
            {
                "trial": trial,
                "settings": {
                    name: value
                    for name, value in settings[variant, trial].items()
                    if defaults.get(name, value) != value
                },
                "score": fmean(values),
                "chosen": wins[variant, trial],
            }
            for trial, values in sorted(trials.items())
        ]
    return search


def _worst_classes(runs: list[Finished]) -> list[dict[str, Any]]:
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
        for name in sorted(means, key=means.__getitem__)[:_MAX_WORST_CLASSES]:
            taken_for = next((other for other, _ in mistakes[domain, name].most_common()), None)
            listed.append(
                {"target": domain, "class": name, "accuracy": means[name], "taken_for": taken_for}
            )
    return listed


def _next_step(results: Results, methods: dict[str, Row], runs: list[Finished]) -> dict[str, Any]:
    """What to do about the leader, whose runs these are."""
    if results.missing or not runs:
        return {"text": "finish the study, by running its sweep command again.", "train": {}}
    name, seeds = runs[0].key.variant, len({run.key.seed for run in runs})
    is_open = any(row["verdict"].startswith("cannot tell") for row in methods.values())
    if methods[name]["verdict"] == "better":
        text = f"use {name}."
    elif is_open and seeds < MIN_TO_FORECAST:
        text = f"keep {name}, or look again with {MIN_TO_FORECAST} or more new `seeds`."
    else:
        text = f"keep {name}, as nothing here beats it."
    if not runs[0].folder.flags.exists():
        return {"text": text, "train": {}}
    settings = {
        "flagfile": str(runs[0].folder.flags),
        "target": "none",
        "sources": "",
        "export": True,
    }
    return {
        "text": f"{text} This trains the model to ship, on every domain:",
        "train": settings | {"run_dir": f"{results.folder.resolve()}-model"},
    }
