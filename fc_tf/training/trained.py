"""A finished run's network as a `Model`, with its card."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from fc_tf.backbones.base import Predictor
from fc_tf.backbones.build import BackboneSettings
from fc_tf.data.benchmark import Benchmark
from fc_tf.data.images.preprocess import Preprocess
from fc_tf.methods.config import RunConfig
from fc_tf.model.card import Block, Card, TrainingDomain
from fc_tf.model.extractor import KerasExtractor
from fc_tf.model.forward import Traced, variables_of
from fc_tf.model.head import GraphHead
from fc_tf.model.model import Model
from fc_tf.training.provenance import Provenance
from fc_tf.training.run_folder import RunFolder


def as_model(predictor: Predictor, preprocess: Preprocess | None = None) -> Model:
    extractor = predictor.extractor()
    preprocess = preprocess or Preprocess(extractor.input_shape[1])
    classifier = predictor.classifier
    if classifier is None:
        return Model(preprocess, KerasExtractor(extractor))
    head = GraphHead(lambda: _traced(classifier, extractor.output_shape[1]))
    return Model(preprocess, KerasExtractor(extractor), head, Card(predictor.classes))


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
        blocks=(Block.of(config.part(BackboneSettings), "tuned" if config.steps else "output"),),
        domains=(
            *(TrainingDomain("", fingerprint) for fingerprint in inherited),
            *(TrainingDomain(source.name, source.fingerprint) for source in benchmark.sources),
        ),
        scores={"targets": headlines},
    )


def _traced(classifier: keras.Model, width: int) -> Traced:
    takes = tf.TensorSpec([None, width])
    return Traced(lambda features: classifier(features), takes, variables_of(classifier))
