"""`ImageClassifier`: `fit`, as a scikit-learn estimator."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from fc_tf.data.readers.arrays import Images
from fc_tf.fitting.descriptions import Classes
from fc_tf.fitting.fit import fit
from fc_tf.model.head import Array, Floats
from fc_tf.model.load import AUTO
from fc_tf.utils.errors import UserError


class ImageClassifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier of images, whose parameters are `fc_tf.fit`'s keywords.

    `X` is a list of paths, encoded bytes, Pillow images or uint8 arrays, or one array. The features
    of training images are cached, so the folds of a search share them.

    Args:
        model: "auto" is the blend. Whatever `fc_tf.load` takes, or a `Model`, is frozen under
            a linear head.
        budget: The time that "auto" may spend for accuracy: "quick", "default" or "best".
        image_size: A named backbone's input side. 0 is its default.
        weights: A file, a folder or "hf:OWNER/NAME", in place of the downloaded weights.
        classes: A dict from each label to a description, which stands in for its name.
        target: Domains to hold out. They are scored in `model_.report`, and choose nothing.
        sources: Domains to learn from, if not all the others.
        engine: What runs the network: "auto", "float32", "float16", "litert", "int8" or
            "int8_avx2".
        loss: A file from `learn_loss`, to fit the heads with.
        bands: The band of each image to read as grey, or three as colours, counted from 1.
        frame: The page or frame of each image to read, counted from 1.
        cache_dir: Where features are cached, if not in the user's cache.
        cluster: A Dask scheduler's address. Its workers run the network during `fit`.
        seed: Decides the simulated shifts.
        progress: Whether to show progress bars.

    Attributes:
        model_: The fitted `fc_tf.Model`.
        classes_: The sorted labels.

    >>> from sklearn.model_selection import cross_val_score
    >>> paths = sorted(Path("photos/street").glob("*/*.png"))
    >>> classifier = fc_tf.ImageClassifier(model="resnet18", image_size=32)
    >>> cross_val_score(classifier, paths, [path.parent.name for path in paths], cv=2).shape
    (2,)
    """

    def __init__(
        self,
        model: Any = AUTO,
        *,
        budget: str = "default",
        image_size: int = 0,
        weights: str = "",
        classes: Classes | None = None,
        target: str | Sequence[str] | None = None,
        sources: str | Sequence[str] | None = None,
        engine: str = "",
        loss: str = "",
        bands: Sequence[int] = (),
        frame: int = 0,
        cache_dir: str = "",
        cluster: str = "",
        seed: int = 0,
        progress: bool = True,
    ) -> None:
        self.model = model
        self.budget = budget
        self.image_size = image_size
        self.weights = weights
        self.classes = classes
        self.target = target
        self.sources = sources
        self.engine = engine
        self.loss = loss
        self.bands = bands
        self.frame = frame
        self.cache_dir = cache_dir
        self.cluster = cluster
        self.seed = seed
        self.progress = progress

    def fit(self, X: Images, y: Any, domains: Any = None, groups: Any = None) -> Self:
        """Learns from the readable images.

        Args:
            X: The images.
            y: Their labels.
            domains: The source that each comes from.
            groups: Equal for images of one patient, lesion or burst, which no inner fold parts.
        """
        self.model_ = fit(X, y, domains=domains, groups=groups, **self.get_params(deep=False))
        self.classes_ = np.array(self.model_.classes)
        return self

    def predict_proba(self, X: Images) -> Floats:
        """The probability of each of `classes_`; NaN for an unreadable image.

        Args:
            X: The images.
        """
        check_is_fitted(self)
        return self.model_.predict_proba(X, progress=self.progress)

    def predict(self, X: Images) -> Array:
        """Each image's label. An unreadable one gets "", or among numbers -1 (or less than any).

        Args:
            X: The images.
        """
        probabilities = self.predict_proba(X)
        # scikit-learn's scorers refuse None. They count this as a wrong answer.
        no_label = "" if isinstance(self.classes_[0], str) else min(self.classes_[0], 0) - 1
        labels = self.classes_[probabilities.argmax(axis=1)]
        return np.where(np.isnan(probabilities[:, 0]), no_label, labels)

    def score(self, X: Images, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on the readable images.

        Args:
            X: The images.
            y: Their labels.
            sample_weight: How much each counts.
        """
        probabilities = self.predict_proba(X)
        check_consistent_length(probabilities, y, sample_weight)
        is_readable = ~np.isnan(probabilities[:, 0])
        if not is_readable.any():
            raise UserError("none of the images could be read, so there is no score")
        weights = is_readable * (1 if sample_weight is None else np.asarray(sample_weight))
        return accuracy_score(y, self.classes_[probabilities.argmax(axis=1)], sample_weight=weights)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle that predates a parameter gets its default."""
        super().__setstate__(vars(ImageClassifier()) | state)

    def __sklearn_clone__(self) -> Self:
        """A backbone in memory is never changed, so clones share it."""
        parameters = self.get_params(deep=False)
        if isinstance(self.model, str):
            return super().__sklearn_clone__()
        return type(self)(**{**copy.deepcopy({**parameters, "model": None}), "model": self.model})
