"""The one scorer of `fit`, `train` and `evaluate`: predictions beside labels, and their scores."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fc_tf.utils.text import counted, some

Array = NDArray[Any]
Scores = dict[str, Any]

_WORST_CLASSES = 3
_CHUNK = 1000
"""Rows of probabilities held at once. There may be thousands of classes."""


@dataclass(frozen=True)
class Predictions:
    """What a classifier said of some labelled images. It cannot get an unknown class right."""

    classes: Array
    """Sorted: the classifier's, and any others among the labels."""
    is_known: Array
    """For each of `classes`, whether the classifier has it."""
    positions: Array
    """Of the images, in whatever lists them."""
    labels: Array
    """Positions in `classes`, as are `predicted`."""
    predicted: Array
    confidence: Array
    """The probability of the predicted class."""

    @classmethod
    def of(
        cls,
        probabilities_of: Callable[[Array], Array],
        outputs: Sequence[Any],
        features: Array,
        labels: Sequence[Any] | Array,
    ) -> "Predictions":
        """`outputs` names the columns of the probabilities. `labels` are names too."""
        classes, numbers = np.unique(np.array([*outputs, *labels], object), return_inverse=True)
        columns, numbers = np.split(numbers, [len(outputs)])
        chunks = map(probabilities_of, np.split(features, range(_CHUNK, len(features), _CHUNK)))
        best = [(chunk.argmax(axis=1), chunk.max(axis=1)) for chunk in chunks]
        predicted, confidence = map(np.concatenate, zip(*best, strict=True))
        is_known = np.isin(np.arange(len(classes)), columns)
        positions = np.arange(len(numbers))
        return cls(classes, is_known, positions, numbers, columns[predicted], confidence)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, chosen: Array | slice) -> "Predictions":
        rows = ("positions", "labels", "predicted", "confidence")
        return replace(self, **{name: getattr(self, name)[chosen] for name in rows})

    @property
    def right(self) -> Array:
        return self.predicted == self.labels

    @property
    def accuracy(self) -> float:
        return float(self.right.mean())

    @property
    def known(self) -> "Predictions":
        """Those for images of the classifier's classes."""
        return self[self.is_known[self.labels]]

    def scores(self) -> Scores:
        """The interval is Wilson's, at 95%. It allows for the draw of images, and nothing else."""
        from scipy.stats import binomtest  # Slow to import, and `remarks` must not wait for it.

        interval = binomtest(int(self.right.sum()), len(self)).proportion_ci(method="wilson")
        recalls = self.recalls()
        unknown = Counter(map(str, self.classes[self.labels[~self.is_known[self.labels]]]))
        return {
            "images": len(self),
            "accuracy": self.accuracy,
            "interval": [float(interval.low), float(interval.high)],
            "known_accuracy": self.known.accuracy if self.known else None,
            "unknown_classes": dict(unknown.most_common()),
            "balanced_accuracy": float(np.mean(list(recalls.values()))),
            "majority_rate": float(np.bincount(self.labels).max() / len(self)),
            "worst_classes": self.known.worst_classes() if self.known else [],
            "per_class": {str(self.classes[label]): recall for label, recall in recalls.items()},
        }

    def recalls(self) -> dict[int, float]:
        """The accuracy on each label's images."""
        from sklearn.metrics import recall_score

        present = np.unique(self.labels)
        recalls = recall_score(self.labels, self.predicted, labels=present, average=None)
        return dict(zip(present.tolist(), recalls.tolist(), strict=True))

    def worst_labels(self, most: int) -> list[int]:
        recalls = self.recalls()
        return sorted(recalls, key=recalls.__getitem__)[:most]

    def worst_classes(self) -> list[Scores]:
        """Each with its commonest mistake. A class with no mistake is not listed."""
        each = (self[self.labels == label] for label in self.worst_labels(_WORST_CLASSES))
        return [
            {
                "class": self.classes[own.labels[0]],
                "accuracy": own.accuracy,
                "taken_for": self.classes[np.bincount(own.predicted[~own.right]).argmax()],
            }
            for own in each
            if not own.right.all()
        ]

    def confusion(self) -> tuple[list[Any], Array]:
        """The classes that occur, and counts with a row for each as the label."""
        shown, pairs = np.unique([self.labels, self.predicted], return_inverse=True)
        counts = np.zeros((len(shown), len(shown)), int)
        np.add.at(counts, tuple(pairs.reshape(2, -1)), 1)
        return self.classes[shown].tolist(), counts


def remarks(scores: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """What belongs under a printed score, as headings and texts."""
    for caveat in scores.get("flattered_by", ()):
        yield "  but", caveat
    if scores.get("unknown_classes"):
        yield "  unknown", unknown_remark(scores)
    if worst := scores.get("worst_classes"):
        mistake = "{class} {accuracy:.0%}, most often taken for {taken_for}"
        yield "  worst", "; ".join(mistake.format(**one) for one in worst)


def unknown_remark(scores: Mapping[str, Any]) -> str:
    """Which classes the model lacks, and the accuracy both with and without their images."""
    unknown = scores["unknown_classes"]
    total = scores["images"] + scores.get("left_out", 0)
    which = f"{sum(unknown.values()):,} of {counted(total)}, of classes that the model lacks"
    which += f" ({some(unknown)}),"
    if "left_out" in scores:
        return f"{which} left out; counted as wrong, {scores['overall_accuracy']:.1%}"
    if scores["known_accuracy"] is None:
        return f"{which} counted as wrong"
    return f"{which} counted as wrong; with them left out, {scores['known_accuracy']:.1%}"


def angle(accuracy: Any) -> Any:
    """The scale on which shares vary alike, whether they are near a half or near 1."""
    return np.arcsin(np.sqrt(np.clip(accuracy, 0, 1)))
