"""A study's pictures: the report's, and those of the loss analyses. Imports no TensorFlow."""

import base64
import io
import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from PIL import Image

from fc_tf.studies.results import Finished
from fc_tf.studies.summary import Summary
from fc_tf.studies.tables import by_merit, friedman_sentence, label, metric_title
from fc_tf.training.run_folder import FORMAT, Record, RunFolder
from fc_tf.utils.errors import UserError
from fc_tf.utils.files import reading_json

log = logging.getLogger(__name__)

_styled = matplotlib.rc_context(
    {
        "text.parse_math": False,  # A $ in a user's name is a dollar sign.
        "font.size": 9,
        "axes.titlesize": 9,
        "figure.titlesize": 9,
        "legend.frameon": False,
        "axes.spines.top": False,
        "axes.spines.right": False,
    }
)
_WIDTH = 10
_LOSSES = ("supervised", "auxiliary", "meta")
_MAX_CURVES = 10
_LEGEND_INCHES = 0.55
_GREY = "0.85"
_PROBABILITY_AXIS = {"xlabel": "Probability of the true class", "xlim": (0, 1)}
_LOSS_AXES = {
    **_PROBABILITY_AXIS,
    "ylabel": "Loss (1 at a guess, 0 at its least)",
    "ylim": (0, 1.5),
}

Array = NDArray[Any]
Where = Mapping[str, Any]
"""The target and the seed of the runs shown."""

Drawing = tuple[Figure, str] | None
"""A figure and its caption, if the study has what it takes."""


@dataclass(frozen=True)
class Picture:
    title: str
    caption: str
    png: bytes

    @property
    def address(self) -> str:
        return f"data:image/png;base64,{base64.b64encode(self.png).decode()}"


@_styled
def draw_all(summary: Summary, runs: list[Finished]) -> list[Picture]:
    drawings = {
        "Ranks over the targets": _critical_difference(summary),
        "Accuracy against training time": _accuracy_against_time(summary),
        "Target features": _features(summary, _alike(runs, lambda run: run.projection)),
        "Training losses": _losses(summary, _alike(runs, lambda run: run.metrics)),
    }
    return [Picture(title, one[1], _as_png(one[0])) for title, one in drawings.items() if one]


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
    figure, [axes] = _panels(1, height=0.7 + 0.22 * (top + half))
    for place, (name, rank) in enumerate(ranks):
        is_left = place < half
        depth, edge = top + (place if is_left else count - 1 - place), 1 if is_left else count
        axes.plot([rank, rank, edge], [0, depth, depth], color="0.5", lw=0.8, clip_on=False)
        text = f"  {label(summary, name)} ({rank:.1f})  "
        axes.text(edge, depth, text, ha="right" if is_left else "left", va="center")
    for row, span in enumerate(groups, 1):
        axes.plot(span, [0.4 * row] * 2, color="black", lw=3, clip_on=False)
    axes.set(xlim=(1, count), ylim=(top + half - 0.5, 0), xticks=range(1, count + 1), yticks=[])
    axes.set_title(f"Mean rank (1 is best); critical difference {critical:.2f}")
    axes.xaxis.tick_top()
    axes.spines[:].set_visible(False)
    axes.spines["top"].set_visible(True)
    return figure, f"{friedman_sentence(summary)} A bar joins methods that do not."


def _accuracy_against_time(summary: Summary) -> Drawing:
    timed = [(n, r) for n, r in by_merit(summary) if None not in (r["mean"], r["train_seconds"])]
    if not timed:
        return None
    figure, [axes] = _panels(1, height=3.6)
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
        axes.set_title(label(summary, run.key.variant))
    key = [*colours.items(), *([("other classes", _GREY)] if len(counts) > len(colours) else [])]
    marks = [Line2D([], [], color=colour, marker="o", ls="") for _, colour in key]
    figure.legend(marks, [name[:20] for name, _ in key], loc="lower left", ncols=6)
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
    figure, grid = _panels(len(losses), height=2.8)
    for axes, loss in zip(grid, losses, strict=True):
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


def _alike(runs: list[Finished], file_of: Callable[[RunFolder], Path]) -> list[Finished]:
    """The runs of the one target and seed for which most methods have kept this file."""
    groups = defaultdict(list)
    for run in runs:
        if file_of(run.folder).exists():
            groups[run.key.target, run.key.seed].append(run)
    return max(groups.values(), key=len, default=[])


class LossPlots:
    """Each method returns a PNG, in which a variant always has the same colour."""

    def __init__(self, variants: Sequence[str]) -> None:
        self.colours: dict[str | None, str] = {name: f"C{i}" for i, name in enumerate(variants)}
        self.colours[None] = "0.2"

    @_styled
    def shapes(
        self, p: Array, curves: Mapping[str, Array], slopes: Mapping[str, Array], classes: int
    ) -> bytes:
        figure, (left, right) = _panels(2)
        for name in curves:
            left.plot(p, curves[name], color=self.colours[name])
            right.plot(p, slopes[name], color=self.colours[name])
        left.set(**_LOSS_AXES)
        right.set(**_PROBABILITY_AXIS, ylabel="Gradient in the true class's logit")
        right.axhline(0, color="0.7", lw=0.8, zorder=0)
        title = f"The other classes share the rest equally; {classes} classes"
        return self._finish(figure, title, curves)

    @_styled
    def convergence(
        self,
        searches: Mapping[str, list[Record]],
        training: Mapping[str, Array],
        validated: bool,
        learner: str | None,
    ) -> bytes:
        figure, panels = _panels(2 * bool(searches) + bool(training))
        measures = (("cross_entropy", "cross-entropy", 1), ("accuracy", "accuracy (%)", 100))
        for axes, (tag, title, scale) in zip(panels, measures if searches else (), strict=False):
            for records in searches.values():
                values = [scale * record[f"{tag}/held_out"] for record in records]
                steps = [record["step"] for record in records]
                axes.plot(steps, values, color=self.colours[learner], lw=1, alpha=0.7)
            axes.set(xlabel="Outer step", ylabel=f"Held-out sources' {title}")
            axes.set_title("One line for each search")
        if training:
            axes = panels[-1]
            for name, points in training.items():
                trained = points[1:] if len(points) > 2 else points  # Step 0 would squash the rest.
                axes.plot(trained[:, 0], 100 * trained[:, 1], color=self.colours[name])
            split = "validation" if validated else "training"
            axes.set(xlabel="Step", ylabel=f"Source {split} accuracy (%)")
            axes.set_title("Training, mean of the runs")
        for axes in panels:
            axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        return self._finish(figure, "", training)

    @_styled
    def in_and_cross_distribution(self, points: Mapping[str, Mapping[str, list[Any]]]) -> bytes:
        figure, panels = _panels(len(points))
        for axes, (target, losses) in zip(panels, points.items(), strict=True):
            for name, pairs in losses.items():
                percent, colour = 100 * np.array(pairs), self.colours[name]
                axes.scatter(*percent.T, s=14, color=colour, alpha=0.5, linewidths=0)
                axes.scatter(*percent.mean(axis=0), s=70, color=colour, edgecolors="w", zorder=3)
            axes.set(xlabel="Source validation accuracy (%)", ylabel=f"Accuracy on {target} (%)")
        return self._finish(figure, "Small dots are runs, and large ones their means", losses)

    @_styled
    def repeatability(
        self,
        p: Array,
        curves: Sequence[Array],
        accuracies: Sequence[float],
        rivals: Mapping[str, float],
        learner: str | None,
        where: Where,
    ) -> bytes:
        figure, (left, right) = _panels(2)
        colour = self.colours[learner]
        for curve in curves:
            left.plot(p, curve, color=colour, lw=1, alpha=0.7)
        left.set(**_LOSS_AXES)
        for name, accuracy in rivals.items():
            right.axhline(100 * accuracy, color=self.colours[name], lw=1)
        right.plot(100 * np.array(accuracies), "o", color=colour)
        right.set(xlabel="Seed of the search", ylabel=f"Accuracy on {where['target']} (%)")
        right.xaxis.set_major_locator(MaxNLocator(integer=True))
        right.margins(0.1)
        title = f"Losses from {len(curves)} searches, and a run with each at seed {where['seed']}"
        return self._finish(figure, title, [*rivals, learner])

    @_styled
    def entropy(
        self, entropies: Mapping[str, tuple[Array, Array]], errors: Mapping[str, Any], where: Where
    ) -> bytes:
        figure, panels = _panels(len(entropies), height=2.2, sharex=True)
        highest = max(np.concatenate(pair).max() for pair in entropies.values())
        bins = np.linspace(0, max(highest, 0.1), 25)
        for axes, (name, (right, wrong)) in zip(panels, entropies.items(), strict=True):
            axes.hist(right, bins, color=self.colours[name])
            axes.hist(wrong, bins, color="black", histtype="step")
            axes.set_title(f"{name}: calibration error {errors[name]:.1%}")
            axes.set(yscale="symlog", ylim=(0, len(right) + len(wrong)))
            axes.yaxis.set_major_formatter("{x:.0f}")
        figure.supxlabel("Entropy of the prediction (nats)", fontsize=9)
        figure.supylabel("Images", fontsize=9)
        keys = [Patch(color="0.6"), Patch(facecolor="none", edgecolor="black")]
        _legend(figure, keys, ["right", "wrong"])
        return self._finish(figure, f"On {where['target']}, seed {where['seed']}", ())

    @_styled
    def landscape(self, distances: Array, profiles: Mapping[str, Array], where: Where) -> bytes:
        figure, (left, right) = _panels(2)
        for name, (accuracy, cross_entropy) in profiles.items():
            left.plot(distances, 100 * accuracy, color=self.colours[name])
            right.plot(distances, cross_entropy, color=self.colours[name])
        xlabel = "Distance from the trained weights, in filter lengths"
        left.set(xlabel=xlabel, ylabel="Accuracy (%)")
        right.set(xlabel=xlabel, ylabel="Cross-entropy", ylim=(0, None))
        title = f"On {where['target']}, seed {where['seed']}; mean over random directions"
        return self._finish(figure, title, profiles)

    def _finish(self, figure: Figure, title: str, names: Iterable[str | None]) -> bytes:
        if listed := list(names):
            keys = [Line2D([], [], color=self.colours[name], lw=3) for name in listed]
            _legend(figure, keys, [name or "learned here" for name in listed])
        if title:
            figure.suptitle(title)
        return _as_png(figure)


def _panels(count: int, height: float = 3.1, sharex: bool = False) -> tuple[Figure, list[Any]]:
    across = 2 if count == 4 else min(count, 3)
    down = math.ceil(count / across)
    figure = Figure((_WIDTH, down * height), layout="constrained")
    grid = list(figure.subplots(down, across, sharex=sharex, squeeze=False).flat)
    for spare in grid[count:]:
        spare.remove()
    return figure, grid[:count]


def _as_png(figure: Figure) -> bytes:
    full, small = io.BytesIO(), io.BytesIO()
    figure.savefig(full, format="png", dpi=100)
    # A palette takes a third of the bytes, and a chart has few colours.
    image = Image.open(full).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE)
    image.save(small, "png", optimize=True)
    return small.getvalue()


def _legend(figure: Figure, marks: list[Any], names: list[str]) -> None:
    figure.legend(marks, names, loc="outside right upper", ncols=math.ceil(len(names) / 16))
