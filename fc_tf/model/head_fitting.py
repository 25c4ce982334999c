"""The one fitter of linear heads, and the temperature that calibrates them."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp
from sklearn.linear_model import LogisticRegression

from fc_tf.model.descent import Axes, per_logit, taylor_loss
from fc_tf.model.fitted import dense_weights
from fc_tf.model.head import Array, LinearHead, unit

_MIN_SPREAD = 1e-3


@dataclass(frozen=True)
class HeadSettings:
    loss: str = "logistic"
    """Or "ridge": the squared error against 0 and 1. Or "taylor", whose scores have that scale."""
    penalty: float = 0.1
    """On the squared weights, against the summed loss: scikit-learn's `alpha`, and 1 / `C`."""
    balanced: bool = True
    """Whether every class weighs the same."""
    unit_length: bool = False
    centred: bool = True
    """Features are divided by their spread, so that one penalty suits every backbone. If they are
    not centred first, that is their mean length.
    """
    iterations: int = 1000
    coefficients: tuple[float, ...] = ()
    """The Taylor loss's."""


def fit_head(
    features: Array,
    labels: Array,
    classes: int,
    settings: HeadSettings,
    weights: Array | None = None,
) -> LinearHead:
    """A class without examples gets a column of zeros. `weights` are the examples'."""
    inputs = features.astype(np.float64)
    inputs = unit(inputs) if settings.unit_length else inputs
    centre, scale = standardisation(inputs, settings.centred)
    inputs = (inputs - centre) / scale
    weights = np.ones(len(labels)) if weights is None else weights
    if settings.balanced:
        weights = weights * class_balanced(labels, weights)

    if np.ptp(labels) == 0:
        kernel, bias = np.zeros((len(centre), classes)), np.zeros(classes)
    elif settings.loss == "ridge":
        kernel, bias = _ridge(inputs, labels, classes, weights, settings.penalty)
    elif settings.loss == "taylor":
        kernel, bias = _taylor(inputs, labels, classes, weights, settings)
    else:
        regression = LogisticRegression(C=1 / settings.penalty, max_iter=settings.iterations)
        kernel, bias = dense_weights(regression.fit(inputs, labels, weights), classes)
    return LinearHead(centre, kernel / scale, bias, settings.unit_length)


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


def standardisation(inputs: Array, centred: bool = True) -> tuple[Array, float]:
    if centred:
        return inputs.mean(axis=0), max(np.sqrt(inputs.var(axis=0).sum()), _MIN_SPREAD)
    return np.zeros(inputs.shape[1]), np.linalg.norm(inputs, axis=1).mean() or 1.0


def _ridge(
    inputs: Array, labels: Array, classes: int, weights: Array, penalty: float
) -> tuple[Array, Array]:
    """scikit-learn's would hold the targets dense, which thousands of classes cannot afford."""
    mean = np.average(inputs, axis=0, weights=weights)
    roots = np.sqrt(weights)
    rows = (inputs - mean) * roots[:, None]
    targets = scipy.sparse.csr_array(
        (roots, (labels, np.arange(len(labels)))), (classes, len(rows))
    )
    gram = rows.T @ rows + penalty * np.eye(len(mean))
    kernel = scipy.linalg.solve(gram, (targets @ rows).T, assume_a="pos")
    return kernel, np.bincount(labels, weights, classes) / weights.sum() - mean @ kernel


def _taylor(
    inputs: Array, labels: Array, classes: int, weights: Array, settings: HeadSettings
) -> tuple[Array, Array]:
    axes, loss = Axes.of(inputs), taylor_loss(settings.coefficients)
    start = np.zeros((len(axes.costs), classes))
    head = axes.solve(loss, labels, weights, per_logit(settings.penalty, classes), start)
    # A loss may want logits of any size. This factor brings them closest to 0 and 1.
    logits = axes.inputs @ head
    factor = logits[np.arange(len(labels)), labels].sum() / max(np.sum(logits**2), 1e-12)
    return axes.kernel_and_bias(abs(factor) * head)
