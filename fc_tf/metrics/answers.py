"""A classifier's answers for labelled images, and what can be read from them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binomtest
from sklearn.metrics import confusion_matrix

from fc_tf.metrics.mistakes import worst_classes

Array = NDArray[Any]
_WORST = 3


@dataclass(frozen=True)
class Answers:
    """Nothing here grows with the number of classes, of which there may be thousands."""

    positions: Array
    """Of the images, in whatever lists them."""
    labels: Array
    predicted: Array
    confidence: Array
    """The probability of the predicted class."""
    support: Array
    """The probability of the label."""

    @classmethod
    def of(cls, positions: Array, labels: Array, probabilities: Array) -> "Answers":
        support = probabilities[np.arange(len(labels)), labels]
        predicted, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)
        return cls(positions, labels, predicted, confidence, support)

    @classmethod
    def joined(cls, parts: Sequence["Answers"]) -> "Answers":
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, chosen: Array | slice) -> "Answers":
        return Answers(*(getattr(self, field.name)[chosen] for field in fields(self)))

    @property
    def right(self) -> Array:
        return self.predicted == self.labels

    def scores(self, classes: Sequence[Any]) -> dict[str, Any]:
        """The interval is Wilson's, at 95%. It allows for the draw of images, and nothing else."""
        present, recalls = self._recalls()
        interval = binomtest(int(self.right.sum()), len(self)).proportion_ci(method="wilson")
        shown, counts = self.confusion(_WORST)
        return {
            "images": len(self),
            "accuracy": float(self.right.mean()),
            "interval": [float(interval.low), float(interval.high)],
            "balanced_accuracy": float(recalls.mean()),
            "majority_rate": float(np.bincount(self.labels).max() / len(self)),
            "worst_classes": worst_classes(counts, [classes[i] for i in shown], _WORST),
            "per_class": {str(classes[i]): float(r) for i, r in zip(present, recalls, strict=True)},
        }

    def confusion(self, most: int) -> tuple[Array, Array]:
        """Counts for the images of the `most` worst classes, and the classes that head them."""
        present, recalls = self._recalls()
        own = self[np.isin(self.labels, present[np.argsort(recalls, kind="stable")[:most]])]
        shown = np.union1d(own.labels, own.predicted)
        return shown, confusion_matrix(own.labels, own.predicted, labels=shown)

    def confident_mistakes(self) -> "Answers":
        wrong = self[~self.right]
        return wrong[np.argsort(-wrong.confidence, kind="stable")]

    def likely_wrong_labels(self) -> "Answers":
        """Confident learning (Northcutt et al. 2021): held-out images that another class claims
        about as surely as it claims its own. The surest come first.
        """
        classes = 1 + max(self.labels.max(), self.predicted.max())
        counts = np.bincount(self.labels, minlength=classes)
        usual = np.bincount(self.labels, self.support, classes) / np.maximum(counts, 1)
        is_sure = self.confidence >= np.maximum(0.9 * usual[self.predicted], 0.5)
        claimed = self[~self.right & is_sure]
        return claimed[np.argsort(claimed.support - claimed.confidence, kind="stable")]

    def coverage(self) -> tuple[Array, Array]:
        """Answering the surest first: each answer's confidence, and the accuracy up to it."""
        order = np.argsort(-self.confidence, kind="stable")
        return self.confidence[order], np.cumsum(self.right[order]) / np.arange(1, len(self) + 1)

    def _recalls(self) -> tuple[Array, Array]:
        present, members = np.unique(self.labels, return_inverse=True)
        return present, np.bincount(members, self.right) / np.bincount(members)
