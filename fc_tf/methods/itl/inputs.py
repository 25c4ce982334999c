"""What the search's small models learn from: a pretrained backbone's features, or thumbnails."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from fc_tf.data.benchmark import Source
from fc_tf.data.splits import subsample
from fc_tf.methods.itl.problem import LabelledInputs
from fc_tf.metrics.targets import FeaturesOf

_MAX_IMAGES = 1000
_THUMBNAIL = 14


def fixed_inputs(
    sources: Sequence[Source], features_of: FeaturesOf | None, seed: int
) -> list[LabelledInputs]:
    splits = [subsample(source.train, _MAX_IMAGES, seed) for source in sources]
    if features_of:
        inputs = list(map(features_of, splits))
        # As long as a digit's thumbnail, so that the same step sizes serve.
        scale = 4 / np.linalg.norm(np.concatenate(inputs), axis=1).mean()
    else:
        size = _THUMBNAIL, _THUMBNAIL
        inputs = [tf.image.resize(split.read(), size, "area").numpy() for split in splits]
        scale = 1 / 255
    pairs = zip(inputs, splits, strict=True)
    return [(scale * x.reshape(len(x), -1), split.labels) for x, split in pairs]
