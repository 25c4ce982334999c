"""`ImageClassifier`: `fit`, as a scikit-learn estimator."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from fc_tf.data.readers.arrays import Images
from fc_tf.fitting.fit import fit
from fc_tf.fitting.settings import AUTO
from fc_tf.model.head import Array, Floats


class ImageClassifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier of images, whose parameters are `fc_tf.fit`'s keywords.

    `X` is a list of paths, Pillow images or uint8 arrays, or one array. The fitted `fc_tf.Model`
    is `model_`. Features are cached, so the folds of a search compute each image's only once.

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
        target: str | Sequence[str] | None = None,
        sources: str | Sequence[str] | None = None,
        engine: str = "",
        loss: str = "",
        cache_dir: str = "",
        seed: int = 0,
        progress: bool = True,
    ) -> None:
        self.model = model
        self.budget = budget
        self.image_size = image_size
        self.weights = weights
        self.target = target
        self.sources = sources
        self.engine = engine
        self.loss = loss
        self.cache_dir = cache_dir
        self.seed = seed
        self.progress = progress

    def fit(self, X: Images, y: Any, domains: Any = None) -> Self:
        """`domains` names each image's source."""
        self.model_ = fit(X, y, domains=domains, **self.get_params(deep=False))
        self.classes_ = np.array(self.model_.classes)
        return self

    def predict_proba(self, X: Images) -> Floats:
        """The probability of each of `classes_`; NaN for an unreadable image."""
        check_is_fitted(self)
        return self.model_.predict_proba(X, progress=self.progress)

    def predict(self, X: Images) -> Array:
        """Each image's label; None for an unreadable one."""
        probabilities = self.predict_proba(X)
        labels, unreadable = (
            self.classes_[probabilities.argmax(axis=1)],
            np.isnan(probabilities[:, 0]),
        )
        return np.where(unreadable, np.array(None), labels) if unreadable.any() else labels

    def __sklearn_clone__(self) -> Self:
        """A backbone in memory is never changed, so clones share it."""
        parameters = self.get_params(deep=False)
        if isinstance(self.model, str):
            return super().__sklearn_clone__()
        return type(self)(**{**copy.deepcopy({**parameters, "model": None}), "model": self.model})
