"""The pictures of the loss analyses, as small PNGs. Imports no TensorFlow."""

import io
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from PIL import Image

from fc_tf.training.run_folder import Record

Array = NDArray[Any]
Where = Mapping[str, Any]
"""The target and the seed of the runs shown."""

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
_WIDTH = 9
_PROBABILITY = "Probability of the true class"
_SCALED_LOSS = "Loss (1 at a guess, 0 at its least)"
_NEUTRAL = "0.2"


class Plots:
    def __init__(self, variants: Sequence[str]) -> None:
        self.colours: dict[str | None, str] = {name: f"C{i}" for i, name in enumerate(variants)}
        self.colours[None] = _NEUTRAL

    @_styled
    def shapes(
        self, p: Array, curves: Mapping[str, Array], slopes: Mapping[str, Array], classes: int
    ) -> bytes:
        figure, (left, right) = _panels(2)
        for name in curves:
            left.plot(p, curves[name], color=self.colours[name])
            right.plot(p, slopes[name], color=self.colours[name])
        left.set(xlabel=_PROBABILITY, ylabel=_SCALED_LOSS, xlim=(0, 1), ylim=(0, 1.5))
        right.set(xlabel=_PROBABILITY, ylabel="Gradient in the true class's logit", xlim=(0, 1))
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
        for axes, (tag, label, scale) in zip(panels, measures if searches else (), strict=False):
            for records in searches.values():
                values = [scale * record[f"{tag}/held_out"] for record in records]
                steps = [record["step"] for record in records]
                axes.plot(steps, values, color=self.colours[learner], lw=1, alpha=0.7)
            axes.set(xlabel="Outer step", ylabel=f"Held-out sources' {label}")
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
        left.set(xlabel=_PROBABILITY, ylabel=_SCALED_LOSS, xlim=(0, 1), ylim=(0, 1.5))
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
        keys = Patch(color="0.6"), Patch(facecolor="none", edgecolor="black")
        figure.legend(keys, ["right", "wrong"], loc="outside right center")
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
            labels = [name or "learned here" for name in listed]
            figure.legend(keys, labels, loc="outside right center")
        if title:
            figure.suptitle(title)
        full, small = io.BytesIO(), io.BytesIO()
        figure.savefig(full, format="png", dpi=100)
        # A palette takes a third of the bytes, and a chart has few colours.
        image = Image.open(full).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE)
        image.save(small, "png", optimize=True)
        return small.getvalue()


def _panels(count: int, height: float = 3.1, sharex: bool = False) -> tuple[Figure, list[Any]]:
    across = 2 if count == 4 else min(count, 3)
    down = math.ceil(count / across)
    figure = Figure((_WIDTH, down * height), layout="constrained")
    panels = list(figure.subplots(down, across, sharex=sharex, squeeze=False).flat)
    for spare in panels[count:]:
        spare.remove()
    return figure, panels[:count]
