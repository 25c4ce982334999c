"""The one fitter of linear heads, and the temperature that calibrates them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.optimize import minimize, minimize_scalar
from scipy.special import logsumexp
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from fc_tf.model.head import Array, LinearHead, unit

LossAndSlope = Callable[[Array, Array], tuple[Array, Array]]
"""From logits and labels to each example's loss, and its gradient in the logits."""

_MIN_SPREAD = 1e-3
_MAX_DESCENT_STEPS = 200


@dataclass(frozen=True)
class HeadSettings:
    loss: Literal["logistic", "ridge", "svm"] | LossAndSlope = "logistic"
    """Ridge is the squared error against 0 and 1. A function's scores get that scale too."""
    penalty: float = 0.1
    """On the squared weights, against the summed loss: scikit-learn's `alpha`, and 1 / `C`."""
    balanced: bool = True
    """Whether every class weighs the same."""
    unit_length: bool = False
    centred: bool = True
    """Features are divided by their spread, so that one penalty suits every backbone. If they are
    not centred first, that is their mean length.
    """
    per_feature: bool = False
    """Whether each feature is divided by its own spread instead."""
    iterations: int = 1000


def fit_head(
    features: Array,
    labels: Array,
    classes: int,
    settings: HeadSettings,
    weights: Array | None = None,
    ignored: Array | None = None,
) -> LinearHead:
    """A class without examples gets a column of zeros. `weights` are the examples'.

    `ignored` are moves of the features that should not move the scores: see `damping`.
    """
    inputs = features.astype(np.float64)
    inputs = unit(inputs) if settings.unit_length else inputs
    centre, scale = standardisation(inputs, settings.centred)
    scales = inputs.std(axis=0) + 1e-8 if settings.per_feature else np.full(len(centre), scale)
    inputs = (inputs - centre) / scales
    damp = damping(np.zeros((0, len(centre))) if ignored is None else ignored, len(inputs))
    inputs = damp(inputs)
    weights = np.ones(len(labels)) if weights is None else weights
    if settings.balanced:
        weights = weights * class_balanced(labels, weights)

    if np.ptp(labels) == 0:
        kernel, bias = np.zeros((len(centre), classes)), np.zeros(classes)
    elif callable(settings.loss):
        kernel, bias = _descend(inputs, labels, classes, weights, settings.loss, settings.penalty)
    elif settings.loss == "ridge":
        one_hot = np.ones(len(labels)), (np.arange(len(labels)), labels)
        targets = scipy.sparse.csc_array(one_hot, (len(labels), classes))
        kernel, bias = ridge(inputs, targets, weights, settings.penalty)
    else:
        options = {"C": 1 / settings.penalty, "max_iter": settings.iterations}
        solver = LinearSVC if settings.loss == "svm" else LogisticRegression
        kernel, bias = _dense(solver(dual=False, **options).fit(inputs, labels, weights), classes)
    return LinearHead(centre, damp(kernel.T).T / scales[:, None], bias, settings.unit_length)


def damping(moves: Array, strength: float) -> Callable[[Array], Array]:
    """Multiplies rows by (I + strength S)^-1/2, where S is the moves' second moment, of trace 1.

    A plain penalty on a head of the damped rows is then a penalty of I + strength S on the head of
    the rows themselves, whatever its loss.
    """
    if not moves.any():
        return lambda rows: rows
    variances, mixtures = np.linalg.eigh(moves @ moves.T.astype(np.float64))
    axes = unit(mixtures.T @ moves)
    cuts = 1 - (1 + strength * variances / variances.sum()) ** -0.5
    return lambda rows: rows - (rows @ axes.T * cuts) @ axes


def ridge(
    inputs: Array, targets: Array | scipy.sparse.sparray, weights: Array, penalty: float
) -> tuple[Array, Array]:
    """A kernel and a bias. scikit-learn needs dense targets, too big for thousands of classes."""
    mean = np.average(inputs, axis=0, weights=weights)
    roots = np.sqrt(weights)[:, None]
    rows = (inputs - mean) * roots
    is_dual = len(rows) < len(mean)  # The smaller of two equivalent systems.
    gram = rows @ rows.T if is_dual else rows.T @ rows
    gram[np.diag_indices_from(gram)] += penalty
    if is_dual:
        kernel = (targets.T @ (scipy.linalg.solve(gram, rows, assume_a="pos") * roots)).T
    else:
        kernel = scipy.linalg.solve(gram, (targets.T @ (rows * roots)).T, assume_a="pos")
    return kernel, targets.T @ weights / weights.sum() - mean @ kernel


def temperature(logits: Array, labels: Array, bounds: tuple[float, float]) -> float:
    """The factor on held-out logits that best explains their labels. It changes no prediction."""
    # Laplace's rule of succession: a few right answers do not justify certainty.
    doubt = 1 / (len(labels) + 2)
    right = logits[np.arange(len(labels)), labels]
    wanted = (1 - doubt) * right + doubt * (logits.sum(axis=1) - right) / (logits.shape[1] - 1)
    best = minimize_scalar(
        lambda scale: np.sum(logsumexp(scale * logits, axis=1) - scale * wanted), bounds=bounds
    )
    return float(best.x)


def class_balanced(labels: Array, weights: Array | None = None) -> Array:
    """Factors on the examples' weights that make every class weigh the same, and keep their sum."""
    totals = np.bincount(labels, weights)
    return totals[totals > 0].mean() / totals[labels]


def balanced(labels: Array) -> Array:
    """Positions, repeated until every class has as many as the largest."""
    counts = np.bincount(labels)
    members = np.split(np.argsort(labels, kind="stable"), np.cumsum(counts)[:-1])
    return np.concatenate([np.resize(own, counts.max()) for own in members if len(own)])


def standardisation(inputs: Array, centred: bool = True) -> tuple[Array, float]:
    if centred:
        return inputs.mean(axis=0), max(np.sqrt(inputs.var(axis=0).sum()), _MIN_SPREAD)
    return np.zeros(inputs.shape[1]), np.linalg.norm(inputs, axis=1).mean() or 1.0


def per_logit(penalty: float, classes: int) -> float:
    """Near a guess, p moves by 1 / classes of its logit. So 1 acts as ridge regression's does."""
    return penalty / classes**2


@dataclass(frozen=True, eq=False)
class Axes:
    """The principal axes of some centred inputs, each scaled so that descent is quick along all.

    A head on them has one row for each axis, and then its bias.
    """

    basis: Array
    """[H, axes]. The best kernel lies in its span."""
    inputs: Array
    """[N, axes + 1]"""
    costs: Array
    """What the square of each row adds to that of the kernel."""

    @classmethod
    def of(cls, centred: Array) -> "Axes":
        _, lengths, directions = np.linalg.svd(centred, full_matrices=False)
        scales = (1 + lengths**2) ** -0.5
        basis = directions.T * scales
        constant = np.full(len(centred), len(centred) ** -0.5)
        return cls(basis, np.column_stack([centred @ basis, constant]), np.append(scales**2, 0))

    def kernel_and_bias(self, head: Array) -> tuple[Array, Array]:
        return self.basis @ head[:-1], self.inputs[0, -1] * head[-1]

    def solve(
        self, loss: LossAndSlope, labels: Array, weights: Array, penalty: float, start: Array
    ) -> Array:
        """Minimises the weighted sum of losses, plus `penalty` times the kernel's square."""

        def objective(flat: Array) -> tuple[float, Array]:
            head = flat.reshape(start.shape)
            losses, slopes = loss(self.inputs @ head, labels)
            pull = penalty * self.costs[:, None] * head
            gradient = self.inputs.T @ (weights[:, None] * slopes) + 2 * pull
            return weights @ losses + np.sum(pull * head), gradient.ravel()

        options = {"maxiter": _MAX_DESCENT_STEPS}
        found = minimize(objective, start.ravel(), jac=True, method="L-BFGS-B", options=options)
        return found.x.reshape(start.shape)


def _descend(
    inputs: Array, labels: Array, classes: int, weights: Array, loss: LossAndSlope, penalty: float
) -> tuple[Array, Array]:
    axes = Axes.of(inputs)
    start = np.zeros((len(axes.costs), classes))
    head = axes.solve(loss, labels, weights, per_logit(penalty, classes), start)
    # A loss may want logits of any size. This factor brings them closest to 0 and 1.
    logits = axes.inputs @ head
    factor = logits[np.arange(len(labels)), labels].sum() / max(np.sum(logits**2), 1e-12)
    return axes.kernel_and_bias(abs(factor) * head)


def _dense(fitted: LogisticRegression | LinearSVC, classes: int) -> tuple[Array, Array]:
    kernel, bias = np.zeros((fitted.coef_.shape[1], classes)), np.zeros(classes)
    # With two classes there is one row of weights, the second class's.
    scored = fitted.classes_[-len(fitted.coef_) :]
    kernel[:, scored], bias[scored] = fitted.coef_.T, fitted.intercept_
    return kernel, bias
