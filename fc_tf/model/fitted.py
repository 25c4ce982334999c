"""scikit-learn's linear classifiers as the weights of a dense layer."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def dense_weights(model: Any, classes: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """A kernel and a bias with a column for every class, zero where the model has none."""
    kernel, bias = np.zeros((model.coef_.shape[1], classes)), np.zeros(classes)
    # With two classes there is one row of weights, the second class's.
    scored = model.classes_[-len(model.coef_) :]
    kernel[:, scored], bias[scored] = model.coef_.T, model.intercept_
    return kernel, bias
