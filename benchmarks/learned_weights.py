"""Meta-learns what each view, each kind of change and the class names weigh in `fit`'s head.

As in Feature-Critic, the regulariser is trained on a held-out source's errors, here through the
ridge solution. The changed copies add a term of low rank to the penalty, so by Woodbury's identity
their weights enter only through one small system. All weights at 0 are `fit`'s own.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize
from scipy.special import softmax

from benchmarks.features import Features, balanced_accuracy
from fc_tf.fitting import blend, names
from fc_tf.fitting.shifts import CHANGES
from fc_tf.model.encoder import POOLINGS
from fc_tf.model.head import Array, in_blocks
from fc_tf.model.head_fitting import class_balanced

SIZES = len(POOLINGS), len(POOLINGS), len(CHANGES), 1
"""The logarithms of: the views' shares, their penalties, the changes' and the names' weights."""
EQUAL = np.zeros(sum(SIZES))
_TEMPERATURE = 15
_STEPS = 6


class Episode:
    """A head is fitted to the images of one mask, and scored on those of another."""

    def __init__(self, features: Features, given: Array, scored: Array) -> None:
        sample, shifts = features.sample, features.sample.shifts
        labels, self.labels = sample.labels[given], sample.labels[scored]
        self.changes = shifts.changes[given[shifts.rows]]
        moves = in_blocks(shifts.differences[given[shifts.rows]], features.recipe.frozen.widths)
        self.views = [
            _woodbury(view[given], labels, view[scored], own)
            for view, own in zip(features.views, moves, strict=True)
        ]
        outputs = features.views[0]
        cosines = (outputs[scored] - names.centre(outputs[given], labels)) @ features.names.T
        trust = names.trust(features.names, outputs[given], labels)
        self.prior = blend.NAMES_WEIGHT * trust * cosines

    def accuracy(self, weights: Array) -> float:
        return balanced_accuracy(self.labels, self._forward(weights)[0])

    def error_and_gradient(self, weights: Array) -> tuple[float, Array]:
        """The balanced chance of a wrong draw. Cross-entropy would heed only the hopeless sets."""
        scores, shares, prior, parts = self._forward(weights)
        probabilities = softmax(_TEMPERATURE * scores, axis=1)
        one_hot = np.eye(scores.shape[1])[self.labels]
        right = np.sum(probabilities * one_hot, axis=1) * class_balanced(self.labels) / len(scores)
        slopes = _TEMPERATURE * right[:, None] * (probabilities - one_hot)
        by_share, by_pair = [], []
        for share, (own, slack, factor, reach, pulls) in zip(shares, parts, strict=True):
            by_share.append(share * np.sum((own + prior - scores) * slopes))
            by_pair.append(-share * slack * np.sum(cho_solve(factor, reach.T @ slopes) * pulls, 1))
        by_change = np.sum(by_pair, axis=0) @ self.changes
        return 1 - right.sum(), np.r_[
            by_share, np.sum(by_pair, 1), by_change, np.sum(prior * slopes)
        ]

    def _forward(self, weights: Array) -> tuple:
        shares, penalties, changes, of_names = in_blocks(weights, SIZES)
        shares, prior, parts = softmax(shares), np.exp(of_names) * self.prior, []
        for penalty, (plain, reach, gram, moved) in zip(penalties, self.views, strict=True):
            slack = np.exp(-penalty - self.changes @ changes)
            pulls = cho_solve(factor := cho_factor(gram + np.diag(slack)), moved)
            parts.append((plain - reach @ pulls, slack, factor, reach, pulls))
        return prior + np.tensordot(shares, [part[0] for part in parts], 1), shares, prior, parts


def learn(sets: Sequence[Sequence[Episode]], pull: float) -> Array:
    """Each set counts alike. `pull` is the penalty on leaving equal weights."""

    def objective(weights: Array) -> tuple[float, Array]:
        each = [[np.r_[one.error_and_gradient(weights)] for one in own] for own in sets]
        error, *gradient = np.mean([np.mean(own, axis=0) for own in each], axis=0)
        return 100 * (error + pull * weights @ weights), 100 * (gradient + 2 * pull * weights)

    return minimize(objective, EQUAL, jac=True, method="L-BFGS-B", options={"maxiter": _STEPS}).x


def _woodbury(given: Array, labels: Array, scored: Array, moves: Array) -> tuple[Array, ...]:
    """The scores with no penalty on `moves`, and the three products that correct them for it."""
    scales, weights = blend.spreads(given), class_balanced(labels)
    given, scored, moves = (rows.astype(float) / scales for rows in (given, scored, moves))
    moves *= np.sqrt(len(labels)) / np.linalg.norm(moves)
    one_hot, roots = np.eye(labels.max() + 1)[labels], np.sqrt(weights)[:, None]
    centre, usual = (np.average(rows, axis=0, weights=weights) for rows in (given, one_hot))
    scale = np.sqrt(blend.RIDGE.penalty * given.var(axis=0).sum())
    rows, scored = (given - centre) / scale * roots, (scored - centre) / scale
    factor, across = cho_factor(rows @ rows.T + np.eye(len(rows))), rows @ moves.T
    duals, explained = cho_solve(factor, (one_hot - usual) * roots), cho_solve(factor, across)
    likeness = scored @ rows.T
    reach = scored @ moves.T - likeness @ explained
    return likeness @ duals + usual, reach, moves @ moves.T - across.T @ explained, across.T @ duals
