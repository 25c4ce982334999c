"""`model=auto`: a fixed blend of ridge regressions, fine-tuned stages and the class names.

Each member reads its own block of the features, so all of it adds up to one linear head.
docs/fit.md has each part's share, and why the blend is not chosen anew for each data set.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fc_tf.adapt.space import in_blocks
from fc_tf.backbones.build import BackboneSettings
from fc_tf.data.images.decoder import Pixels
from fc_tf.data.images.preprocess import Preprocess
from fc_tf.data.labelled import Row
from fc_tf.fitting import names
from fc_tf.fitting.base import LOGITS_PER_SCORE, Recipe
from fc_tf.fitting.budgets import BUDGETS
from fc_tf.fitting.learned import learned_head
from fc_tf.fitting.sample import Sample, numbered
from fc_tf.fitting.settings import FitSettings
from fc_tf.fitting.tuning import tune
from fc_tf.fitting.validation import FitHead
from fc_tf.model.card import Card
from fc_tf.model.embed import Embedded, embed_all, embed_chunks
from fc_tf.model.engines import fast
from fc_tf.model.engines.choice import FLOAT32, choose
from fc_tf.model.exemplars import Exemplars, evenly
from fc_tf.model.extractor import pretrained
from fc_tf.model.feature_cache import Floats
from fc_tf.model.head import Array, LinearHead, side_by_side, unit
from fc_tf.model.head_fitting import HeadSettings, fit_head
from fc_tf.model.joined import Branch, JoinedExtractor
from fc_tf.model.model import Model
from fc_tf.model.trunk import Trunk
from fc_tf.model.views import VIEWS, Reader, joined_features, tokens_of
from fc_tf.utils.progress import progress_bar

RIDGE = HeadSettings("ridge", penalty=1.0)
NAMES_WEIGHT = 6.7
"""On the cosine between an image and a class's name, beside ridge scores."""
MAX_TUNING_IMAGES = 1000


class Blend(Recipe):
    temperatures = 1, 100
    usual_temperature = LOGITS_PER_SCORE

    def __init__(self, settings: FitSettings, may_tune: bool = True) -> None:
        self.settings, self.cache, self.budget = settings, settings.cache, BUDGETS[settings.budget]
        self.trunks = [
            Trunk(pretrained(BackboneSettings(name, size)))
            for name, size in self.budget.backbones.items()
        ]
        self.readers = [self._reader(Branch(trunk)) for trunk in self.trunks]
        self.preprocess = Preprocess(max(self.budget.backbones.values()))
        self.tunes, self.trust = may_tune and self.budget.tunes, 0.0
        self.prior: Floats | None = None
        self.loss, self.first_width = settings.learned_loss, self.trunks[0].width

    def embed(self, rows: Sequence[Row]) -> Embedded:
        images = [row.image for row in rows]
        self.preprocess = self.preprocess.fitted_to(images)
        classes, labels = numbered([row.label for row in rows])
        self.tunes &= len(classes) <= MAX_TUNING_IMAGES
        if self.tunes:
            some = evenly(labels, numbered([row.domain for row in rows])[1], MAX_TUNING_IMAGES)
            keeping = partial(self._frozen, keep_prefix=True)
            embedded = embed_all(keeping, self.preprocess, [images[i] for i in some])
            if len(some) == len(rows):
                return embedded
        return embed_all(self._frozen, self.preprocess, images)

    def first_head(self, sample: Sample) -> FitHead:
        first = self.trunks[0]
        self.prior = names.name_features(sample.classes, first.settings, self.cache)
        if self.prior is not None:
            self.trust = names.trust(self.prior, sample.features[:, : first.width], sample.labels)
        return lambda kept: self._blended(self._view_heads(sample, kept))

    def finish(self, sample: Sample, first_head: FitHead) -> Model:
        view_heads = self._view_heads(sample, np.ones(len(sample.labels), bool))
        some = evenly(sample.labels, sample.domains, MAX_TUNING_IMAGES)
        views = in_blocks(sample.features[some], self.widths)
        branches, members, features = [], [], []
        for index, trunk in enumerate(self.trunks):
            own = slice(index * len(VIEWS), (index + 1) * len(VIEWS))
            branches.append(Branch(trunk))
            members += view_heads[own]
            features += views[own]
            if self.tunes:
                tokens, labels = (
                    self._tokens(self.readers[index], sample, some),
                    sample.labels[some],
                )
                branches[-1], head = tune(trunk, tokens, views[own][0], labels, self.settings.seed)
                members.append(head.scaled(1 / LOGITS_PER_SCORE))
                features.append(unit(branches[-1].run_tuned(tokens)))
        extractor = JoinedExtractor(branches)
        return Model(
            self.preprocess,
            extractor,
            self._blended(members),
            Card(blocks=extractor.blocks),
            Exemplars(np.hstack(features), sample.labels[some], sample.domains[some]),
            cache=self.cache,
        ).on_engine(self.settings.engine)

    def describe(self) -> dict[str, str]:
        backbones = " and ".join(self.budget.backbones)
        heads = "heads with a learned loss" if self.loss else "ridge regressions"
        parts = [f"{heads} on {len(VIEWS)} views of {backbones}"]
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

    @property
    def widths(self) -> list[int]:
        return [trunk.width for trunk in self.trunks for _ in VIEWS]

    def _reader(self, branch: Branch) -> Reader:
        engine = choose(self.settings.engine, branch.blocks)
        if engine == FLOAT32:
            return branch.reader
        return fast.reader(branch.blocks, "", lambda: branch, engine, self.cache)

    def _frozen(self, pixels: Pixels, keep_prefix: bool = False) -> Floats:
        return joined_features(self.readers, pixels, self.cache, keep_prefix)

    def _tokens(self, reader: Reader, sample: Sample, positions: Array) -> Array:
        extract = partial(reader.prefix, cache=self.cache, keep=True)
        chunks = embed_chunks(extract, self.preprocess, sample.images(positions))
        return np.concatenate([tokens_of(chunk.features).astype(np.float16) for chunk in chunks])

    def _view_heads(self, sample: Sample, kept: Array) -> list[LinearHead]:
        views = progress_bar(in_blocks(sample.features, self.widths), "fitting")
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
