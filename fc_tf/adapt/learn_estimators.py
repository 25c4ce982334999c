"""Fits the estimators that say what to expect of a trained critic."""

from collections.abc import Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

from fc_tf.adapt.descent import descend
from fc_tf.adapt.episodes import Episode
from fc_tf.adapt.estimates import MIN_REACH, SUMMARIES, summarise
from fc_tf.adapt.network import Weights
from fc_tf.metrics.scores import angle
from fc_tf.model.head import Array

MIN_SETS = 5
"""With fewer data sets nothing shows that a range would hold on another, so none is learned."""
_TAIL = 0.04
"""The share of held-out sets' episodes that may lie on either side of the range."""
_HARM_WEIGHT = 2.0
"""What a loss of accuracy costs, beyond what an equal gain earns."""
_GREAT_LOSS, _MAX_HARMED = 0.1, 0.005
"""A loss of accuracy, and the share of the episodes that may suffer more."""
_MAX_EPISODES = 200
"""Of a data set. The estimators have few weights."""


def learn_estimators(
    sets: Sequence[Sequence[Episode]], weights: Weights, temperature: float
) -> dict[str, Array]:
    rows = [
        (*outcome(episode, weights, temperature), index)
        for index, episodes in enumerate(sets)
        for episode in episodes[:_MAX_EPISODES]
    ]
    summaries, before, after, groups = map(np.array, zip(*rows, strict=True))
    informed = summaries[:, [SUMMARIES.index("has_labels"), SUMMARIES.index("knows_mix")]]
    is_plain = ~informed.any(axis=1)
    estimators = {"gain": _worth(summaries[is_plain], (after - before)[is_plain])}
    if len(sets) >= MIN_SETS:
        estimators |= _range(summaries, angle(after), groups)
    return estimators


def outcome(episode: Episode, weights: Weights, temperature: float) -> tuple[Array, float, float]:
    """The batch's summaries, and its accuracy before and after."""
    own = slice(len(episode.inputs.variances))
    logits = descend(weights, episode.inputs).logits(episode.scores, episode.products)[:, own]
    truth = episode.truth[:, own] / max(episode.truth[:, own].sum(), 1e-9)
    before, after = (
        float(np.take_along_axis(truth, one.argmax(axis=0)[None], axis=0).sum())
        for one in (episode.inputs.scores, logits)
    )
    return summarise(episode.inputs, temperature * logits.T), before, after


def _worth(summaries: Array, gains: Array) -> Array:
    """Cost-sensitive classification: each episode weighs what the wrong choice would cost.

    Its threshold is then raised until few enough episodes are greatly harmed.
    """
    worth = gains + _HARM_WEIGHT * np.minimum(gains, 0)
    # One more episode of each kind, which moves nothing, so that both kinds occur.
    rows, worth = np.pad(summaries, [(0, 2), (0, 0)]), np.append(worth, [-1, 1])
    fitted = LogisticRegression(fit_intercept=False, max_iter=1000)
    estimator = fitted.fit(rows, worth > 0, np.abs(worth)).coef_[0]
    harmed = np.sort(summaries[gains < -_GREAT_LOSS] @ estimator)[::-1]
    threshold = harmed[int(_MAX_HARMED * len(gains)) :].max(initial=0)
    return estimator - threshold * np.equal(SUMMARIES, "intercept")


def _range(summaries: Array, angles: Array, groups: Array) -> dict[str, Array]:
    """Conformal: as wide as the errors on data sets that the regressions were not fitted to.

    One estimates the accuracy, and another the size of its error.
    """

    def regression(targets: Array) -> tuple[Array, Array]:
        ridge, cv = Ridge(alpha=10, fit_intercept=False), LeaveOneGroupOut()
        held_out = cross_val_predict(ridge, summaries, targets, groups=groups, cv=cv)
        return ridge.fit(summaries, targets).coef_, held_out

    estimate, estimated = regression(angles)
    size, sizes = regression(np.abs(angles - estimated))
    errors = (angles - estimated) / np.maximum(sizes, MIN_REACH / 2)
    low, high = np.quantile(errors, [_TAIL, 1 - _TAIL])
    return {"estimate": estimate, "low": estimate + low * size, "high": estimate + high * size}
