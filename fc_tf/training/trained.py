"""A finished run's network as a `Model`, with its card."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fc_tf.backbones.base import Backbone, Predictor
from fc_tf.backbones.build import BackboneSettings
from fc_tf.data.benchmark import Benchmark
from fc_tf.data.images.preprocess import Preprocess
from fc_tf.methods.config import RunConfig
from fc_tf.model.card import Card, TrainingDomain
from fc_tf.model.encoder import Encoder
from fc_tf.model.engines import FLOAT32
from fc_tf.model.head import LinearHead
from fc_tf.model.model import Model
from fc_tf.training.provenance import Provenance
from fc_tf.training.run_folder import RunFolder


def as_model(
    predictor: Predictor, backbone: Backbone, settings: BackboneSettings, preprocess: Preprocess
) -> Model:
    """It keeps the engine that the run was scored with."""
    if list(predictor.stages) == list(backbone.stages):
        encoder = Encoder.trained(settings, backbone)
    else:
        encoder = Encoder.of_keras(settings, predictor.extractor())
    head = None
    if predictor.classifier:
        kernel, bias = predictor.classifier.get_weights()
        head = LinearHead(np.zeros(encoder.width), kernel.reshape(encoder.width, -1), bias.ravel())
    return Model(preprocess, (encoder,), head, Card(predictor.classes), engine=FLOAT32)


def card_of(
    model: Model,
    config: RunConfig,
    benchmark: Benchmark,
    folder: RunFolder,
    targets: Mapping[str, Mapping[str, Any]],
) -> Card:
    provenance = Provenance.read(folder)
    inherited = provenance.inherited if provenance else []
    headlines = {
        name: {key: value for key, value in scores.items() if isinstance(value, float)}
        for name, scores in targets.items()
    }
    return model.card.followed_by(
        f"train: {config.method}, {config.steps} steps, seed {config.seed}",
        domains=(
            *(TrainingDomain("", fingerprint) for fingerprint in inherited),
            *(TrainingDomain(source.name, source.fingerprint) for source in benchmark.sources),
        ),
        scores={"targets": headlines},
    )
