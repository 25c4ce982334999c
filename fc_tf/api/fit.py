"""Gives a model a new classifier, learned from labelled image files, and exports the two as one."""

import logging
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf
from scipy.special import softmax

from fc_tf.core.errors import UserError
from fc_tf.data.images import load_images
from fc_tf.evaluation.probes import Examples
from fc_tf.inference.description import Description
from fc_tf.inference.embed import embed
from fc_tf.inference.export import export_model
from fc_tf.inference.linear import CrossValidation, LinearClassifier, fit_classifier
from fc_tf.inference.model import Model, Part

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fitted:
    classes: tuple[str, ...]
    images: int
    validation: CrossValidation | None


def fit(model: Model, labelled: Mapping[Path, str], out: Path) -> Fitted:
    paths, features = embed(model, list(labelled))
    names, labels = np.unique([labelled[path] for path in paths], return_inverse=True)
    classes = tuple(names.tolist())
    for lost in sorted(set(labelled.values()) - set(classes)):
        logger.warning("skipped the class %r: none of its images is readable", lost)
    if len(classes) < 2:
        raise UserError(f"only the class {classes[0]!r} has readable images; fit needs two")
    with warnings.catch_warnings():
        # With few shots, scikit-learn suspects that so many labels are a regression target.
        warnings.filterwarnings("ignore", "The number of unique classes")
        classifier, validation = fit_classifier(Examples(features, labels))

    size = model.description.image_size
    sample = np.stack([pixels for _, pixels in load_images(paths[:4], size)])
    probabilities = softmax(classifier.logits(features[:4]), axis=1)
    fitted = Model(Description(size, classes), model.extractor, _as_part(classifier))
    export_model(fitted, out, sample, {"features": features[:4], "probabilities": probabilities})
    return Fitted(classes, len(paths), validation)


def _as_part(classifier: LinearClassifier) -> Part:
    centre, kernel, bias = weights = [
        tf.Variable(array.astype(np.float32))
        for array in (classifier.centre, classifier.kernel, classifier.bias)
    ]

    def classify(features: tf.Tensor) -> tf.Tensor:
        return tf.nn.softmax(
            tf.matmul(tf.nn.l2_normalize(features, axis=1) - centre, kernel) + bias
        )

    return Part(classify, tf.TensorSpec([None, *centre.shape], tf.float32), weights)
