"""Everything that is measured on a target domain. Imports no TensorFlow."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from sklearn.decomposition import PCA

from fc_tf.data.benchmark import Split, Target
from fc_tf.metrics.mistakes import worst_classes
from fc_tf.metrics.probes import Examples, Features, Labels, knn, svm
from fc_tf.utils.errors import RunFailed

FRACTIONS = (0.1, 0.25, 0.5)
SHOTS = (3, 5, 8, 10)
DRAWS = 10
PROJECTED_POINTS = 300

FeaturesOf = Callable[[Split], Features]


def remembering(features_of: FeaturesOf) -> FeaturesOf:
    """Computes each stored row's features once, however many splits hold it."""
    # Holding each store keeps its id from being reused.
    stores: dict[int, tuple[object, dict[int, Features]]] = {}

    def recall(split: Split) -> Features:
        _, known = stores.setdefault(id(split.store), (split.store, {}))
        rows = split.rows.tolist()
        missing = {row: position for position, row in enumerate(rows) if row not in known}
        if missing:
            features = np.asarray(features_of(split.take(np.array(list(missing.values())))))
            if not np.isfinite(features).all():
                raise RunFailed("the model's features are not finite, so it cannot be evaluated")
            known.update(zip(missing, features, strict=True))
        return np.stack([known[row] for row in rows])

    return recall


def score_target(
    target: Target,
    features_of: FeaturesOf,
    probabilities_of: Callable[[Features], Features] | None,
    head_classes: Sequence[str],
    probes: str,
    seed: int,
) -> dict[str, Any]:
    """One entry of result.json's `targets`. What cannot be measured is left out."""
    features_of = remembering(features_of)
    scores: dict[str, Any] = {}
    breakdown: dict[str, Any] = {}

    # A stray image of a class that the head cannot name is left out, and counted.
    is_known = np.isin(target.classes, list(head_classes))[target.test.labels]
    if probabilities_of is not None and target.known_classes and is_known.any():
        scored = target.test.take(np.flatnonzero(is_known))
        classes = list(dict.fromkeys([*target.classes, *head_classes]))
        by_name = np.array([classes.index(name) for name in head_classes])

        def head(split: Split) -> Labels:
            return by_name[np.argmax(probabilities_of(features_of(split)), axis=1)]

        predicted = head(scored)
        breakdown = _by_class(predicted, scored.labels, classes)
        scores["accuracy"] = _accuracy(predicted, scored.labels)
        scores["balanced_accuracy"] = fmean(breakdown["per_class"].values())
        scores["majority_rate"] = float(np.bincount(scored.labels).max() / len(scored))
        if left_out := len(target.test) - len(scored):
            scores["left_out"] = left_out
        if target.unseen:
            scores["unseen_accuracy"] = _accuracy(head(target.unseen), target.unseen.labels)

    if probes != "none" and len(target.probe_train) and len(target.probe_test):
        train = Examples(features_of(target.probe_train), target.probe_train.labels)
        test = Examples(features_of(target.probe_test), target.probe_test.labels)
        probed, predicted = _probe(train, test, seed)
        scores |= probed
        if probes == "full":
            scores["fractions"] = {**_fractions(train, test, seed), "1.0": probed}
            scores["shots"] = _shots(train, test, seed)
        breakdown = breakdown or _by_class(predicted, test.labels, target.classes)

    return scores | breakdown


def projected_sample(target: Target) -> Split:
    chosen = np.random.default_rng(0).permutation(len(target.test))[:PROJECTED_POINTS]
    return target.test.take(np.sort(chosen))


def project_target(target: Target, features_of: FeaturesOf) -> dict[str, Any]:
    """One entry of target_pca.json: two principal components, of the same images for any model."""
    sample = projected_sample(target)
    points = np.zeros((len(sample), 2))
    if len(sample) > 1:
        features = np.asarray(features_of(sample), np.float64)
        axes = min(2, features.shape[1])
        with np.errstate(invalid="ignore"):  # Constant features have no variance to explain.
            points[:, :axes] = PCA(axes, random_state=0).fit_transform(features)
    return {
        "points": points.round(3).tolist(),
        "labels": sample.labels.tolist(),
        "classes": list(target.classes),
    }


def _probe(
    train: Examples, test: Examples, seed: int, out_of: int = 0
) -> tuple[dict[str, float], Labels]:
    """Both probes' accuracies, and the SVM's predictions."""
    predicted = {
        "svm": svm(train, test.features, seed, out_of),
        "knn": knn(train, test.features, seed),
    }
    accuracies = {name: _accuracy(labels, test.labels) for name, labels in predicted.items()}
    return accuracies, predicted["svm"]


def _fractions(train: Examples, test: Examples, seed: int) -> dict[str, dict[str, float]]:
    """Table 2. One seed for all makes each subset part of the next."""
    parts = {share: train.fraction(share, np.random.default_rng(seed)) for share in FRACTIONS}
    return {str(share): _probe(part, test, seed, len(train))[0] for share, part in parts.items()}


def _shots(train: Examples, test: Examples, seed: int) -> dict[str, dict[str, float]]:
    """Table 3. The draws depend on the labels and the seed alone, so all models get the same."""
    scores = {}
    for count in SHOTS:
        if count > np.bincount(train.labels).max():
            break
        draws = (train.shots(count, np.random.default_rng([seed, draw])) for draw in range(DRAWS))
        accuracies = [_accuracy(knn(few, test.features, seed), test.labels) for few in draws]
        scores[str(count)] = {
            "mean": float(np.mean(accuracies)),
            "std": float(np.std(accuracies, ddof=1)),
        }
    return scores


def _by_class(predicted: Labels, labels: Labels, classes: Sequence[str]) -> dict[str, Any]:
    """Rows of the confusion matrix are true classes, and columns predicted ones."""
    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, (labels, predicted), 1)
    return {
        "per_class": {
            name: float(row[index] / row.sum())
            for index, (name, row) in enumerate(zip(classes, counts, strict=True))
            if row.any()
        },
        "confusion": {"classes": list(classes), "counts": counts.tolist()},
        "worst_classes": worst_classes(counts, classes),
    }


def _accuracy(predicted: Labels, labels: Labels) -> float:
    return float(np.mean(predicted == labels))
