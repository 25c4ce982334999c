"""Whether a difference is real. Targets are fixed; seeds are the sampling unit."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import stats

ALPHA = 0.05
POWER = 0.8
MAX_SEEDS = 1000
MIN_TO_FORECAST = 5
"""The spread of fewer seeds can be out by a factor of three, and a forecast by its square."""
_ROUNDING = 1e-9

Scores = NDArray[np.float64]
"""One method's accuracies, [seed, target], NaN where there is no run."""


@dataclass(frozen=True)
class Comparison:
    verdict: str
    difference: float | None = None
    interval: tuple[float, float] | None = None
    paired_seeds: int = 0
    p_value: float | None = None
    p_holm: float | None = None
    seeds_needed: int | None = None


@dataclass(frozen=True)
class Ranking:
    mean_ranks: dict[str, float]
    statistic: float
    p_value: float
    critical_difference: float


def seed_means(scores: Scores) -> NDArray[np.float64]:
    """Each seed's mean over the targets, leaving out seeds that lack one that others have."""
    scores = scores[:, ~np.isnan(scores).all(axis=0)]
    return scores[~np.isnan(scores).any(axis=1)].mean(axis=1) if scores.size else np.empty(0)


def compare(methods: Mapping[str, Scores], baseline: Scores) -> dict[str, Comparison]:
    """Paired t-tests against the baseline, corrected for there being several."""
    paired = {name: seed_means(scores - baseline) for name, scores in methods.items()}
    raw = {name: _p_value(values) for name, values in paired.items() if len(values) > 1}
    adjusted = dict(zip(raw, holm(list(raw.values())), strict=True))
    comparisons = {}
    for name, values in paired.items():
        if name in raw:
            comparisons[name] = _judge(values, raw[name], adjusted[name], len(raw))
            if not np.nan_to_num(methods[name] - baseline).any():
                verdict = "cannot tell; every seed scored the same"
                comparisons[name] = replace(comparisons[name], verdict=verdict, interval=(0, 0))
        elif len(values):
            verdict = "cannot tell; one seed gives no interval"
            comparisons[name] = Comparison(verdict, float(values[0]), paired_seeds=1)
        else:
            comparisons[name] = Comparison("no runs to pair with the baseline's")
    return comparisons


def holm(p_values: Sequence[float]) -> list[float]:
    adjusted, floor = [0.0] * len(p_values), 0.0
    for rank, index in enumerate(np.argsort(p_values)):
        floor = max(floor, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(1.0, floor)
    return adjusted


def seeds_needed(effect: float, alpha: float, more_than: int = 1) -> int | None:
    """The fewest seeds with which the test would probably find `effect`, a mean over its spread."""
    # No t-test needs fewer than the z-test, and a few dozen more always suffice.
    z_test = ((stats.norm.isf(alpha / 2) + stats.norm.ppf(POWER)) / max(abs(effect), 1e-6)) ** 2
    counts = max(more_than + 1, int(z_test)) + np.arange(30)
    if counts[0] > MAX_SEEDS:
        return None
    thresholds = stats.t.isf(alpha / 2, counts - 1)
    power = stats.nct.sf(thresholds, counts - 1, abs(effect) * np.sqrt(counts))
    return int(counts[np.argmax(power >= POWER)])


def rank(means: Mapping[str, NDArray[np.float64]]) -> Ranking | None:
    """Friedman's test and Nemenyi's critical difference, from each method's mean on each target."""
    table = np.array(list(means.values())).round(12)  # so that equal means tie
    if len(means) < 3 or table.shape[1] < 2 or (table == table[0]).all():
        return None
    methods, targets = table.shape
    ranks = stats.rankdata(-table, axis=0).mean(axis=1)
    test = stats.friedmanchisquare(*table)
    quantile = stats.studentized_range.ppf(1 - ALPHA, methods, np.inf) / math.sqrt(2)
    return Ranking(
        dict(zip(means, ranks.tolist(), strict=True)),
        float(test.statistic),
        float(test.pvalue),
        float(quantile * math.sqrt(methods * (methods + 1) / (6 * targets))),
    )


def _has_spread(values: NDArray[np.float64]) -> bool:
    return bool(np.ptp(values) > _ROUNDING)


def _p_value(values: NDArray[np.float64]) -> float:
    if _has_spread(values):
        return float(stats.ttest_1samp(values, 0).pvalue)
    # Accuracies are counts, so seeds can tie. With no spread there is only the sign test.
    is_zero = abs(values[0]) < _ROUNDING
    return 1.0 if is_zero else float(stats.binomtest(len(values), len(values)).pvalue)


def _judge(values: NDArray[np.float64], p_value: float, p_holm: float, tests: int) -> Comparison:
    seeds, mean = len(values), float(values.mean())
    verdict, interval, needed = "cannot tell; tied seeds give no interval", None, None
    if _has_spread(values):
        test = stats.ttest_1samp(values, 0)
        low, high = test.confidence_interval(1 - ALPHA)
        interval = float(low), float(high)
        # A mean within one standard error of zero says nothing of the effect's size.
        if p_holm >= ALPHA and seeds >= MIN_TO_FORECAST and abs(test.statistic) > 1:
            needed = seeds_needed(mean / values.std(ddof=1), ALPHA / tests, seeds)
        verdict = f"cannot tell; about {needed} seeds might" if needed else "cannot tell"
    if p_holm < ALPHA:
        verdict = "better" if mean > 0 else "worse"
    return Comparison(verdict, mean, interval, seeds, p_value, p_holm, needed)
