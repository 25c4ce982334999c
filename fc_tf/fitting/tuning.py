"""Fine-tunes a copy of a backbone's last stage on the cached outputs of the others."""

import keras
import numpy as np

from fc_tf.backbones.base import Backbone, in_series
from fc_tf.data.benchmark import Benchmark, Source, Split
from fc_tf.model import engines
from fc_tf.model.encoder import Encoder, Weights
from fc_tf.model.engines.tensorflow import Forward
from fc_tf.model.head import Array, LinearHead, unit
from fc_tf.model.head_fitting import HeadSettings, balanced, fit_head
from fc_tf.training.assembly import train_in_memory
from fc_tf.training.resolve import make_config

_PENALTY_PER_IMAGE = 0.003
TRAINING = {
    "method": "agg",
    "steps": 80,
    "batch_size": 24,
    "optimizer": "adam",
    "learning_rate": 1e-4,
    "lr_schedule": "cosine",
    "weight_decay": 0,
    "precision": "float32",
}


def tune(
    encoder: Encoder, tokens: Array, outputs: Array, labels: Array, seed: int
) -> tuple[Weights, LinearHead, Array]:
    """Starts from a head fitted to the frozen `outputs`: a random one's gradients would wreck
    them. Every class must have an image. Returns the stage, its head, and its outputs.
    """
    classes = int(labels.max()) + 1
    logistic = HeadSettings(penalty=_PENALTY_PER_IMAGE * len(labels))
    start = fit_head(outputs, labels, classes, logistic)
    frozen = engines.in_keras(encoder).backbone.stages[-1]
    stage = keras.models.clone_model(frozen)
    stage.set_weights(frozen.get_weights())
    identity = in_series(tokens.shape[1:], keras.layers.Identity())
    unit_length = in_series(outputs.shape[1:], keras.layers.UnitNormalization())

    rows = balanced(labels)
    split = Split(tokens, rows, labels[rows].astype(np.int32))
    pooled = Source("sources", tuple(map(str, range(classes))), split)
    kernel, bias = train_in_memory(
        make_config(TRAINING, seed=seed),
        Backbone(identity, [stage, unit_length]),
        Benchmark((pooled,), (), shared=True),
        (start.kernel, start.bias - start.centre @ start.kernel),
    )
    head = LinearHead(np.zeros(len(kernel)), kernel, bias)
    return Weights.of_stages(stage), head, unit(Forward.of([stage])(tokens))
