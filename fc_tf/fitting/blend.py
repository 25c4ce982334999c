"""`model=auto`: a fixed blend of ridge regressions, fine-tuned stages and the class names.

Each member reads its own block of the features, so all of it adds up to one linear head.
docs/fit.md has each part's share, and why the blend is not chosen anew for each data set.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fc_tf.data.labelled import Row
from fc_tf.fitting import names
from fc_tf.fitting.base import LOGITS_PER_SCORE, Recipe
from fc_tf.fitting.learned import learned_head
from fc_tf.fitting.sample import Sample, numbered
from fc_tf.fitting.settings import FitSettings
from fc_tf.fitting.tuning import tune
from fc_tf.fitting.validation import FitHead
from fc_tf.model import engines
from fc_tf.model.embed import Embedded, embed_all, embed_chunks
from fc_tf.model.encoder import POOLINGS, Encoder, split_prefix
from fc_tf.model.exemplars import Exemplars, evenly
from fc_tf.model.head import Array, Floats, LinearHead, in_blocks, side_by_side
from fc_tf.model.head_fitting import HeadSettings, fit_head
from fc_tf.model.load import BUDGETS, auto_backbones, auto_model
from fc_tf.model.model import Model
from fc_tf.utils.progress import progress_bar

RIDGE = HeadSettings("ridge", penalty=1.0)
NAMES_WEIGHT = 6.7
"""On the cosine between an image and a class's name, beside ridge scores."""
MAX_TUNING_IMAGES = 1000


class Blend(Recipe):
    temperatures = 1, 100
    usual_temperature = LOGITS_PER_SCORE

    def __init__(self, settings: FitSettings, may_tune: bool = True) -> None:
        self.settings, self.budget = settings, BUDGETS[settings.budget]
        self.frozen = auto_model(settings.budget, settings)
        self.tunes, self.trust = may_tune and self.budget.tunes, 0.0
        self.prior: Floats | None = None
        self.loss, self.first_width = settings.learned_loss, self.frozen.widths[0]

    def embed(self, rows: Sequence[Row]) -> Embedded:
        images = [row.image for row in rows]
        self.frozen = replace(self.frozen, preprocess=self.frozen.preprocess.fitted_to(images))
        classes, labels = numbered([row.label for row in rows])
        self.tunes &= len(classes) <= MAX_TUNING_IMAGES
        if self.tunes:
            some = evenly(labels, numbered([row.domain for row in rows])[1], MAX_TUNING_IMAGES)
            keeping = partial(self.frozen.features, keep_prefix=True)
            embedded = embed_all(keeping, self.frozen.preprocess, [images[i] for i in some])
            if len(some) == len(rows):
                return embedded
        return self.frozen.embedded(images)

    def first_head(self, sample: Sample) -> FitHead:
        first = auto_backbones(self.settings.budget, self.settings.weights)[0]
        self.prior = names.name_features(sample.classes, first, self.frozen.cache)
        if self.prior is not None:
            self.trust = names.trust(
                self.prior, sample.features[:, : self.first_width], sample.labels
            )
        return lambda kept: self._blended(self._view_heads(sample, kept))

    def finish(self, sample: Sample, first_head: FitHead) -> Model:
        view_heads = self._view_heads(sample, np.ones(len(sample.labels), bool))
        some = evenly(sample.labels, sample.domains, MAX_TUNING_IMAGES)
        views = in_blocks(sample.features[some], self.frozen.widths)
        labels, encoders, members, features = sample.labels[some], [], [], []
        for index, encoder in enumerate(self.frozen.encoders):
            own = slice(index * len(POOLINGS), (index + 1) * len(POOLINGS))
            members += view_heads[own]
            features += views[own]
            if self.tunes:
                tokens = self._tokens(encoder, sample, some)
                stage, head, outputs = tune(
                    encoder, tokens, views[own][0], labels, self.settings.seed
                )
                encoder = replace(encoder, tuned=stage)
                members.append(head.scaled(1 / LOGITS_PER_SCORE))
                features.append(outputs)
            encoders.append(encoder)
        exemplars = Exemplars(np.hstack(features), labels, sample.domains[some])
        head = self._blended(members)
        return replace(self.frozen, encoders=tuple(encoders), head=head, exemplars=exemplars)

    def describe(self) -> dict[str, str]:
        backbones = " and ".join(self.budget.backbones)
        heads = "heads with a learned loss" if self.loss else "ridge regressions"
        parts = [f"{heads} on {len(POOLINGS)} views of {backbones}"]
        if self.tunes:
            parts.append("a fine-tuned last stage of each")
        if self.prior is None:
            use_of_names = "the class names are mere numbers"
        elif not self.trust:
            use_of_names = "the class names do not describe these images"
        else:
            parts.append("the class names")
            use_of_names = f"the names get {self.trust:.0%} of their weight, by how well they fit"
        return {
            "name": f"a blend of {', '.join(parts)} (`budget={self.settings.budget}`)",
            "reason": f"a fixed blend holds up better than a choice on few sources; {use_of_names}",
        }

    def _tokens(self, encoder: Encoder, sample: Sample, positions: Array) -> Array:
        engine, cache = self.frozen.chosen_engine, self.frozen.cache
        extract = partial(engines.prefix, encoder, engine=engine, cache=cache, keep=True)
        chunks = embed_chunks(extract, self.frozen.preprocess, sample.images(positions))
        return np.concatenate([split_prefix(one.features)[1].astype(np.float16) for one in chunks])

    def _view_heads(self, sample: Sample, kept: Array) -> list[LinearHead]:
        views = progress_bar(in_blocks(sample.features, self.frozen.widths), "fitting")
        if self.loss:
            return [learned_head(self.loss, sample, view, kept) for view in views]
        labels, classes = sample.labels[kept], len(sample.classes)
        return [fit_head(view[kept], labels, classes, RIDGE) for view in views]

    def _blended(self, members: Sequence[LinearHead]) -> LinearHead:
        """The members' mean, and the names, which read the first block."""
        first, *others = (member.scaled(1 / len(members)) for member in members)
        if self.prior is not None:
            prior = NAMES_WEIGHT * self.trust * self.prior.T
            first = replace(
                first, kernel=first.kernel + prior, bias=first.bias + first.centre @ prior
            )
        return side_by_side([first, *others])
