"""The report's pictures."""

import io
import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from fc_tf.studies.results import Finished
from fc_tf.studies.summary import Summary
from fc_tf.studies.tables import by_merit, friedman_sentence, label, metric_title
from fc_tf.training.run_folder import FORMAT, RunFolder
from fc_tf.utils.errors import UserError
from fc_tf.utils.files import reading_json

log = logging.getLogger(__name__)

_STYLE = {
    "text.parse_math": False,  # A $ in a user's name is a dollar sign.
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_WIDTH = 10
_LOSSES = ("supervised", "auxiliary", "meta")
_MAX_CURVES = 10
_LEGEND_INCHES = 0.55
_GREY = "0.85"

Drawing = tuple[Figure, str] | None
"""A figure and its caption, if the study has what it takes."""


@dataclass(frozen=True)
class Picture:
    title: str
    caption: str
    png: bytes


def draw_all(summary: Summary, runs: list[Finished]) -> list[Picture]:
    pictures = []
    with matplotlib.rc_context(_STYLE):
        drawings = {
            "Ranks over the targets": _critical_difference(summary),
            "Accuracy against training time": _accuracy_against_time(summary),
            "Target features": _features(summary, _alike(runs, lambda run: run.projection)),
            "Training losses": _losses(summary, _alike(runs, lambda run: run.metrics)),
        }
        for title, drawing in drawings.items():
            if drawing:
                png = io.BytesIO()
                drawing[0].savefig(png, format="png", dpi=110)
                pictures.append(Picture(title, drawing[1], png.getvalue()))
    return pictures


def indistinct_groups(ranks: list[float], critical: float) -> list[tuple[float, float]]:
    """The widest spans of sorted ranks whose ends are less than `critical` apart."""
    starts: dict[int, int] = {}
    for first, low in enumerate(ranks):
        starts.setdefault(int(np.searchsorted(ranks, low + critical)) - 1, first)
    return [(ranks[first], ranks[last]) for last, first in starts.items() if first < last]


def _critical_difference(summary: Summary) -> Drawing:
    if not (test := summary["friedman"]):
        return None
    ranks = sorted(test["mean_ranks"].items(), key=lambda item: item[1])
    critical, count = test["critical_difference"], len(ranks)
    groups = indistinct_groups([rank for _, rank in ranks], critical)
    half, top = math.ceil(count / 2), 0.4 * len(groups) + 1
    figure = Figure((_WIDTH, 0.7 + 0.22 * (top + half)), layout="constrained")
    axes = figure.subplots()
    for place, (name, rank) in enumerate(ranks):
        is_left = place < half
        depth, edge = top + (place if is_left else count - 1 - place), 1 if is_left else count
        axes.plot([rank, rank, edge], [0, depth, depth], color="0.5", lw=0.8, clip_on=False)
        text = f"  {label(summary, name)} ({rank:.1f})  "
        axes.text(edge, depth, text, ha="right" if is_left else "left", va="center")
    for row, span in enumerate(groups, 1):
        axes.plot(span, [0.4 * row] * 2, color="black", lw=3, clip_on=False)
    axes.set(xlim=(1, count), ylim=(top + half - 0.5, 0), xticks=range(1, count + 1), yticks=[])
    axes.set_title(f"Mean rank (1 is best); critical difference {critical:.2f}", fontsize=9)
    axes.xaxis.tick_top()
    axes.spines[:].set_visible(False)
    axes.spines["top"].set_visible(True)
    return figure, f"{friedman_sentence(summary)} A bar joins methods that do not."


def _accuracy_against_time(summary: Summary) -> Drawing:
    timed = [(n, r) for n, r in by_merit(summary) if None not in (r["mean"], r["train_seconds"])]
    if not timed:
        return None
    figure = Figure((_WIDTH, 3.6), layout="constrained")
    axes = figure.subplots()
    marks = [
        axes.scatter(r["train_seconds"], 100 * r["mean"], color=f"C{i}", marker="os^D"[i // 10 % 4])
        for i, (_, r) in enumerate(timed)
    ]
    axes.set(xlabel="Training time (s)", ylabel=f"Mean {metric_title(summary['metric'])} (%)")
    _legend(figure, marks, [label(summary, name) for name, _ in timed])
    return figure, "The median time of a run, which depends on the machine and on its load."


def _features(summary: Summary, runs: list[Finished]) -> Drawing:
    clouds = [(run, cloud) for run in runs if (cloud := _cloud(run))]
    if not clouds:
        return None
    across = min(6, max(3, len(clouds)))
    down = math.ceil(len(clouds) / across)
    height = down * _WIDTH / across + _LEGEND_INCHES
    figure = Figure((_WIDTH, height))
    figure.subplots_adjust(0.01, _LEGEND_INCHES / height, 0.99, 1 - 0.25 / height, 0.08, 0.25)
    counts = Counter(clouds[0][1][2])
    colours = {name: f"C{i}" for i, name in enumerate(sorted(dict(counts.most_common(10))))}
    for place, (run, (x, y, names)) in enumerate(clouds, 1):
        axes = figure.add_subplot(down, across, place, xticks=[], yticks=[])
        axes.scatter(x, y, c=[colours.get(name, _GREY) for name in names], s=4, linewidths=0)
        axes.set_title(label(summary, run.key.variant), fontsize=9)
    key = [*colours.items(), *([("other classes", _GREY)] if len(counts) > len(colours) else [])]
    marks = [Line2D([], [], color=colour, marker="o", ls="") for _, colour in key]
    figure.legend(marks, [name[:20] for name, _ in key], loc="lower left", ncols=6, frameon=False)
    domain, seed = next(iter(runs[0].result["targets"])), runs[0].key.seed
    return figure, f"The first two principal components on {domain}, seed {seed}, by class."


def _cloud(run: Finished) -> tuple[Any, Any, Any] | None:
    """The coordinates and class names of the points of a run's first target."""
    try:
        with reading_json(run.folder.projection, FORMAT) as content:
            for cloud in content["targets"].values():
                x, y = np.array(cloud["points"]).T
                return x, y, np.array(cloud["classes"])[np.reshape(cloud["labels"], x.shape)]
    except UserError as error:
        log.warning("left out of a picture: %s", error)
    return None


def _losses(summary: Summary, runs: list[Finished]) -> Drawing:
    curves = {run.key.variant: run.folder.read_metrics() for run in runs}
    curves = {name: records for name, records in curves.items() if records}
    if not curves:
        return None

    def interest(name: str) -> tuple[bool, int]:
        tags = {tag for record in curves[name] for tag in record}
        return name == summary["baseline"], sum(f"loss/{loss}" in tags for loss in _LOSSES)

    names = sorted(curves, key=interest, reverse=True)[:_MAX_CURVES]
    losses = _LOSSES if any(interest(name)[1] > 1 for name in names) else _LOSSES[:1]
    figure = Figure((_WIDTH, 2.8), layout="constrained")
    for axes, loss in zip(figure.subplots(1, len(losses), squeeze=False)[0], losses, strict=True):
        lines = []
        for name in names:
            records = [record for record in curves[name] if f"loss/{loss}" in record]
            values = [record[f"loss/{loss}"] for record in records]
            lines += axes.plot([record["step"] for record in records], values, lw=1)
        axes.set(title=f"{loss.capitalize()} loss", xlabel="Step")
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    _legend(figure, lines, [label(summary, name) for name in names])
    key = runs[0].key
    return figure, f"{len(names)} of {len(curves)} methods on {key.target}, seed {key.seed}."


def _legend(figure: Figure, marks: list[Any], names: list[str]) -> None:
    figure.legend(marks, names, loc="outside right upper", ncols=math.ceil(len(names) / 16))


def _alike(runs: list[Finished], file_of: Callable[[RunFolder], Path]) -> list[Finished]:
    """The runs of the one target and seed for which most methods have kept this file."""
    groups = defaultdict(list)
    for run in runs:
        if file_of(run.folder).exists():
            groups[run.key.target, run.key.seed].append(run)
    return max(groups.values(), key=len, default=[])
