"""What `train` and `evaluate` measure on a target domain: the head's scores, and the probes'."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn.decomposition import PCA

from fc_tf.data.benchmark import Split, Target
from fc_tf.metrics.probes import Examples, Features, Labels, knn, svm
from fc_tf.metrics.scores import Predictions, Scores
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
    known_only: bool = False,
) -> Scores:
    """One entry of a result's `targets`. What cannot be measured is left out.

    An image of a class that the head lacks counts as wrong, unless `known_only` leaves it out.
    """
    features_of = remembering(features_of)
    names = np.array(target.classes, object)
    scores: Scores = {}
    by_class = None

    if probabilities_of is not None and target.known_classes:
        head = partial(Predictions.of, probabilities_of, head_classes)
        by_class = head(features_of(target.test), names[target.test.labels])
        scores = by_class.scores()
        if known_only and scores["unknown_classes"]:
            scores, by_class = _of_known_classes(by_class), by_class.known
        if target.unseen:
            unseen = head(features_of(target.unseen), names[target.unseen.labels])
            scores["unseen_accuracy"] = unseen.accuracy

    if probes != "none" and len(target.probe_train) and len(target.probe_test):
        train, test = (
            Examples(features_of(split), split.labels, split.groups)
            for split in (target.probe_train, target.probe_test)
        )
        probed, predicted = _probe(train, test, seed)
        scores |= probed
        if probes == "full":
            scores["fractions"] = {**_fractions(train, test, seed), "1.0": probed}
            scores["shots"] = _shots(train, test, seed)
        if not by_class:
            one_hot = np.eye(len(names), dtype=bool).__getitem__
            by_class = Predictions.of(one_hot, target.classes, predicted, names[test.labels])
            scores |= {key: by_class.scores()[key] for key in ("per_class", "worst_classes")}

    if by_class:
        classes, counts = by_class.confusion()
        scores["confusion"] = {"classes": classes, "counts": counts.tolist()}
    return scores


def _of_known_classes(predictions: Predictions) -> Scores:
    """A study compares methods, all of which miss the same images; so `train` leaves those out."""
    if not predictions.known:
        return {}
    return predictions.known.scores() | {
        "left_out": len(predictions) - len(predictions.known),
        "unknown_classes": predictions.scores()["unknown_classes"],
        "overall_accuracy": predictions.accuracy,
    }


def projected_sample(target: Target) -> Split:
    chosen = np.random.default_rng(0).permutation(len(target.test))[:PROJECTED_POINTS]
    return target.test.take(np.sort(chosen))


def project_target(target: Target, features_of: FeaturesOf) -> dict[str, Any]:
    """One entry of target_pca.json: two principal components, of the same images for any model."""
    sample = projected_sample(target)
    points = principal_components(np.asarray(features_of(sample), np.float64))
    return {
        "points": points.round(3).tolist(),
        "labels": sample.labels.tolist(),
        "classes": list(target.classes),
    }


def principal_components(features: Features) -> Features:
    """The first two, or zeros where there are fewer."""
    points, axes = np.zeros((len(features), 2)), min(2, features.shape[1])
    if len(features) > 1:
        with np.errstate(invalid="ignore"):  # Constant features have no variance to explain.
            points[:, :axes] = PCA(axes, random_state=0).fit_transform(features)
    return points


def _probe(
    train: Examples, test: Examples, seed: int, out_of: int = 0
) -> tuple[dict[str, float], Labels]:
    """Both probes' accuracies, and the SVM's predictions."""
    predicted = {
        "svm": svm(train, test.features, seed, out_of),
        "knn": knn(train, test.features, seed),
    }
    accuracies = {name: test.accuracy_of(labels) for name, labels in predicted.items()}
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
        accuracies = [test.accuracy_of(knn(few, test.features, seed)) for few in draws]
        scores[str(count)] = {
            "mean": float(np.mean(accuracies)),
            "std": float(np.std(accuracies, ddof=1)),
        }
    return scores
