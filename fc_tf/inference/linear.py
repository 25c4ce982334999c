"""The classifier that `fit` learns: logistic regression on unit-length features, calibrated."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from fc_tf.evaluation.probes import Examples, Features, Labels, held_out_folds
from fc_tf.models.fitted import dense_weights

FOLDS = 5
# Fixed, so that the cross-validated accuracy is not flattered by a search on the same folds.
COST = 10


@dataclass(frozen=True)
class LinearClassifier:
    centre: Features
    kernel: Features
    bias: Features

    def logits(self, features: Features) -> Features:
        return (normalize(features) - self.centre) @ self.kernel + self.bias


@dataclass(frozen=True)
class CrossValidation:
    accuracy: float
    images: int
    folds: int


def fit_classifier(examples: Examples) -> tuple[LinearClassifier, CrossValidation | None]:
    """Labels must run from 0 without gaps. With one image a class, nothing can be held out."""
    classifier = _regress(examples)
    folds = held_out_folds(examples.labels, FOLDS, seed=0)
    if not folds:
        return classifier, None
    logits = np.concatenate([_regress(examples[~f]).logits(examples.features[f]) for f in folds])
    labels = np.concatenate([examples.labels[fold] for fold in folds])
    scale = _calibrate(logits, labels)
    return (
        replace(classifier, kernel=scale * classifier.kernel, bias=scale * classifier.bias),
        CrossValidation(float(np.mean(logits.argmax(axis=1) == labels)), len(labels), len(folds)),
    )


def _regress(examples: Examples) -> LinearClassifier:
    unit = normalize(examples.features.astype(np.float64))
    # Dividing by the spread lets one cost suit every backbone.
    centre, spread = unit.mean(axis=0), max(np.sqrt(unit.var(axis=0).sum()), 1e-3)
    regression = LogisticRegression(C=COST, class_weight="balanced", max_iter=1000)
    regression.fit((unit - centre) / spread, examples.labels)
    kernel, bias = dense_weights(regression, len(regression.classes_))
    return LinearClassifier(centre, kernel / spread, bias)


def _calibrate(logits: Features, labels: Labels) -> float:
    """The factor on the logits that best explains held-out labels. It changes no prediction."""
    # Laplace's rule of succession: a few right answers do not justify certainty.
    doubt = 1 / (len(labels) + 2)
    wanted = np.full(logits.shape, doubt / (logits.shape[1] - 1))
    wanted[np.arange(len(labels)), labels] = 1 - doubt
    best = minimize_scalar(
        lambda scale: -np.sum(wanted * log_softmax(scale * logits, axis=1)), bounds=(0.1, 10)
    )
    return float(best.x)
