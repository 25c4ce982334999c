"""`model=auto`: a fixed blend of ridge regressions, fine-tuned stages and the class names.

Each member reads its own block of the features, so all of it adds up to one linear head.
docs/fit.md has each part's share, and why the blend is not chosen anew for each data set.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import keras
import numpy as np

from fc_tf.backbones.base import Backbone, in_series
from fc_tf.data.benchmark import Benchmark, Source, Split
from fc_tf.data.dataset import Dataset
from fc_tf.fitting import names
from fc_tf.fitting.recipe import LOGITS_PER_SCORE, Recipe, learned_head
from fc_tf.fitting.sample import Sample, numbered
from fc_tf.fitting.settings import FitSettings
from fc_tf.model import engines
from fc_tf.model.embed import Embedded, embed_all, embed_chunks
from fc_tf.model.encoder import POOLINGS, Encoder, Weights, split_prefix
from fc_tf.model.engines.tensorflow import Forward
from fc_tf.model.exemplars import Exemplars, evenly
from fc_tf.model.head import Array, Floats, LinearHead, in_blocks, side_by_side, unit
from fc_tf.model.head_fitting import HeadSettings, balanced, fit_head
from fc_tf.model.load import BUDGETS, auto_backbones, auto_model
from fc_tf.model.model import Model
from fc_tf.training.assembly import train_in_memory
from fc_tf.training.resolve import make_config
from fc_tf.utils.isolation import seeded
from fc_tf.utils.progress import progress_bar

log = logging.getLogger(__name__)

RIDGE = HeadSettings("ridge", penalty=1.0)
NAMES_WEIGHT = 6.7
"""On the cosine between an image and a class's name, beside ridge scores."""
MAX_TUNING_IMAGES = 1000
TUNING = {
    "method": "agg",
    "steps": 80,
    "batch_size": 24,
    "optimizer": "adam",
    "learning_rate": 1e-4,
    "lr_schedule": "cosine",
    "weight_decay": 0,
    "precision": "float32",
}
_TUNING_PENALTY_PER_IMAGE = 0.003


class Blend(Recipe):
    temperatures = 1, 100
    usual_temperature = LOGITS_PER_SCORE

    def __init__(self, settings: FitSettings, may_tune: bool = True) -> None:
        super().__init__(auto_model(settings.budget, settings), settings)
        self.budget, self.first_width = BUDGETS[settings.budget], self.frozen.widths[0]
        self.tunes = may_tune and self.budget.tunes
        self._names: dict[tuple[object, ...], Floats | None] = {}

    def frozen_head(self, sample: Sample, kept: Array) -> LinearHead:
        return self._blended(self._view_heads(sample, kept), sample, kept)

    def fit(self, sample: Sample) -> Model:
        everything = np.ones(len(sample), bool)
        view_heads = self._view_heads(sample, everything)
        some = evenly(sample.labels, sample.domains, MAX_TUNING_IMAGES)
        views = in_blocks(sample.features[some], self.frozen.widths)
        labels, encoders, members, features = sample.labels[some], [], [], []
        for index, encoder in enumerate(self.frozen.encoders):
            own = slice(index * len(POOLINGS), (index + 1) * len(POOLINGS))
            members += view_heads[own]
            features += views[own]
            if self.tunes:
                log.info("fine-tuning the last stage of %s", encoder.backbone)
                tokens = self._tokens(encoder, sample.dataset.take(some))
                stage, head = fine_tune(encoder, tokens, views[own][0], labels, self.settings.seed)
                encoder = replace(encoder, tuned=Weights.of_stages(stage))
                members.append(head.scaled(1 / LOGITS_PER_SCORE))
                features.append(unit(Forward.of([stage])(tokens)))
            encoders.append(encoder)
        exemplars = Exemplars(np.hstack(features), labels, sample.domains[some])
        head = self._blended(members, sample, everything)
        return replace(self.frozen, encoders=tuple(encoders), head=head, exemplars=exemplars)

    def describe(self, sample: Sample) -> dict[str, str]:
        heads = "heads with a learned loss" if self.loss else "ridge regressions"
        parts = [f"{heads} on {len(POOLINGS)} views of {' and '.join(self.budget.backbones)}"]
        outputs = sample.features[:, : self.first_width]
        if self.tunes:
            parts.append("a fine-tuned last stage of each")
        if (texts := self.name_features(sample)) is None:
            use_of_names = "the class names are mere numbers"
        elif trust := names.trust(texts, outputs, sample.labels):
            parts.append("the class names")
            use_of_names = f"the names get {trust:.0%} of their weight, by how well they fit"
        else:
            use_of_names = "the class names do not describe these images"
        return {
            "name": f"a blend of {', '.join(parts)} (`budget={self.settings.budget}`)",
            "reason": f"it is fixed, since a choice on few images is noisy; {use_of_names}",
        }

    def name_features(self, sample: Sample) -> Floats | None:
        """They are in the space of the first block."""
        if sample.classes not in self._names:
            first = auto_backbones(self.settings.budget, self.settings.weights)[0]
            self._names[sample.classes] = names.embed(sample.classes, first, self.frozen.cache)
        return self._names[sample.classes]

    def _embedded(self, dataset: Dataset) -> Embedded:
        """The tokens that fine-tuning will read are cached on the way."""
        self.tunes &= len(dataset.classes) <= MAX_TUNING_IMAGES
        if self.tunes:
            some = evenly(numbered(dataset.labels), numbered(dataset.domains), MAX_TUNING_IMAGES)
            keeping = partial(self.frozen.features, keep_prefix=True)
            embedded = embed_all(keeping, self.frozen.preprocess, dataset.take(some).images)
            if len(some) == len(dataset):
                return embedded
        return super()._embedded(dataset)

    def _tokens(self, encoder: Encoder, dataset: Dataset) -> Array:
        engine, cache = self.frozen.chosen_engine, self.frozen.cache
        extract = partial(engines.prefix, encoder, engine=engine, cache=cache, keep=True)
        chunks = embed_chunks(extract, self.frozen.preprocess, dataset.images)
        return np.concatenate([split_prefix(one.features)[1].astype(np.float16) for one in chunks])

    def _view_heads(self, sample: Sample, kept: Array) -> list[LinearHead]:
        views = progress_bar(in_blocks(sample.features, self.frozen.widths), "fitting")
        if self.loss:
            return [learned_head(self.loss, sample, view, kept) for view in views]
        labels, classes = sample.labels[kept], len(sample.classes)
        return [fit_head(view[kept], labels, classes, RIDGE) for view in views]

    def _blended(self, members: Sequence[LinearHead], sample: Sample, kept: Array) -> LinearHead:
        """The members' mean, and the names, which read the first block."""
        first, *others = (member.scaled(1 / len(members)) for member in members)
        if (texts := self.name_features(sample)) is not None:
            outputs = sample.features[kept, : self.first_width]
            prior = NAMES_WEIGHT * names.trust(texts, outputs, sample.labels[kept]) * texts.T
            kernel, bias = first.kernel + prior, first.bias + first.centre @ prior
            first = replace(first, kernel=kernel, bias=bias)
        return side_by_side([first, *others])


def fine_tune(
    encoder: Encoder, tokens: Array, outputs: Array, labels: Array, seed: int
) -> tuple[keras.Model, LinearHead]:
    """A tuned copy of the last stage, which reads `tokens`, and a head on its unit-length output.

    It starts from a head fitted to the frozen `outputs`: a random one's gradients would wreck
    them. Every class must have an image.
    """
    classes = int(labels.max()) + 1
    logistic = HeadSettings(penalty=_TUNING_PENALTY_PER_IMAGE * len(labels))
    start = fit_head(outputs, labels, classes, logistic)
    frozen = engines.in_keras(encoder).backbone.stages[-1]
    with seeded():
        stage = keras.models.clone_model(frozen)
    stage.set_weights(frozen.get_weights())
    identity = in_series(tokens.shape[1:], keras.layers.Identity())
    unit_length = in_series(outputs.shape[1:], keras.layers.UnitNormalization())

    rows = balanced(labels)
    split = Split(tokens, rows, labels[rows].astype(np.int32))
    pooled = Source("sources", tuple(map(str, range(classes))), split)
    kernel, bias = train_in_memory(
        make_config(TUNING, seed=seed),
        Backbone(identity, [stage, unit_length]),
        Benchmark((pooled,), (), shared=True),
        (start.kernel, start.bias - start.centre @ start.kernel),
    )
    return stage, LinearHead(np.zeros(len(kernel)), kernel, bias)
