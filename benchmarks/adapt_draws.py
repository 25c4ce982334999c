"""The batches that `benchmarks.adapt` draws from a held-out source, and their scores."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import joblib
import numpy as np

from benchmarks.adapt_rivals import RIVALS, Unlabelled
from fc_tf.adapt.annotations import annotated, classifier_of
from fc_tf.adapt.critic import AdaptationCritic
from fc_tf.adapt.episodes import MIXES, draw_mix
from fc_tf.adapt.pool import Pool
from fc_tf.adapt.queries import queries
from fc_tf.adapt.update import MIN_IMAGES, Update, update
from fc_tf.model.head import Array
from fc_tf.model.model import Model

BEFORE, AFTER = "before", "after"
DRAWS = {"whole": 1, "skewed": 2, "few_classes": 4, "16_images": 4, "one_class": 2}
LABEL_COUNTS = 5, 20, 100
_BINS = 10


@dataclass(frozen=True, eq=False)
class Source:
    """A held-out domain, and the model that `fit` made of its set's others."""

    model: Model
    features: Array
    names: Array
    from_names: Model | None = None
    """The model that the names of its classes make alone."""

    @cached_property
    def key(self) -> str:
        return joblib.hash((self.model.head, self.model.exemplars, self.features, self.names))

    @cached_property
    def labels(self) -> Array:
        """-1 for a class that the model lacks. Such images are never drawn."""
        positions = {name: index for index, name in enumerate(self.model.classes)}
        return np.array([positions.get(name, -1) for name in self.names])

    def draw(self, mix: str, rng: np.random.Generator) -> Array:
        known = np.flatnonzero(self.labels >= 0)
        return known[draw_mix(self.labels[known], mix, rng)]

    def pool(self, rows: Array) -> Pool:
        """An image's digest is its place in the draw."""
        return Pool.of(np.arange(len(rows)), self.features[rows])

    def accuracy(self, model: Model, rows: Array) -> float:
        answers = model.require_head().logits(self.features[rows]).argmax(axis=1)
        return float(np.mean(answers == self.labels[rows]))

    def scores(self, found: Update, rows: Array) -> dict[str, float]:
        """Before and after: the accuracy, the calibration error, and the confidence when wrong."""
        scores = {"changed": float(found.model.head is not self.model.head)}
        for when, model in ((BEFORE, self.model), (AFTER, found.model)):
            probabilities = model.require_head().probabilities(self.features[rows])
            sure, is_right = probabilities.max(1), probabilities.argmax(1) == self.labels[rows]
            gaps = np.bincount((sure * _BINS).astype(int).clip(max=_BINS - 1), sure - is_right)
            scores[when], scores[f"ece_{when}"] = is_right.mean(), np.abs(gaps).sum() / len(rows)
            scores[f"sure_when_wrong_{when}"] = np.nan if all(is_right) else sure[~is_right].mean()
        return scores

    def range_scores(self, found: Update, rows: Array) -> dict[str, float]:
        if not (stated := found.expected_accuracy):
            return {"range_stated": 0}
        holds = stated["low"] - 1e-9 <= self.accuracy(found.model, rows) <= stated["high"] + 1e-9
        width = stated["high"] - stated["low"]
        return {"range_stated": 1, "range_holds": holds, "range_width": width}


def for_tuning(sources: Sequence[Source]) -> list[tuple[Unlabelled, Array]]:
    rng = np.random.default_rng(1)
    drawn = [(source, source.draw(mix, rng)) for source in sources for mix in MIXES]
    return [
        (Unlabelled.of(classifier_of(source.model), source.features[rows]), source.labels[rows])
        for source, rows in drawn
        if len(rows) >= MIN_IMAGES
    ]


def measure(
    source: Source,
    critic: AdaptationCritic,
    earlier: AdaptationCritic | None,
    rivals: Mapping[str, Mapping[str, float]],
) -> list[dict[str, Any]]:
    rng = np.random.default_rng([0, len(source.names), len(source.model.classes)])
    return [
        *_without_labels(source, critic, earlier, rivals, rng),
        *_later(source, critic, rng),
        *_with_labels(source, critic, rng),
        *(
            _from_names(replace(source, model=source.from_names), critic, rng)
            if source.from_names
            else ()
        ),
    ]


def _without_labels(
    source: Source,
    critic: AdaptationCritic,
    earlier: AdaptationCritic | None,
    rivals: Mapping[str, Mapping[str, float]],
    rng: np.random.Generator,
) -> Iterator[dict[str, Any]]:
    """Batches too small for `adapt` to try are left out, for every contender alike."""
    model = source.model
    for mix in (mix for mix, count in DRAWS.items() for _ in range(count)):
        if len(rows := source.draw(mix, rng)) < MIN_IMAGES:
            continue
        found = update(model, pool := source.pool(rows), {}, critic)
        scores = source.scores(found, rows) | source.range_scores(found, rows)
        if earlier:
            scores["earlier"] = source.accuracy(update(model, pool, {}, earlier).model, rows)
        images = Unlabelled.of(classifier_of(model), source.features[rows])
        for name, settings in rivals.items():
            answers = RIVALS[name][0](images, **settings).argmax(axis=1)
            scores[name] = np.mean(answers == source.labels[rows])
        yield {"task": mix, **scores}

    rows = source.draw("whole", rng)
    found = update(model, source.pool(rows), {}, critic, same_mix=True)
    yield {"task": "same_mix", **source.scores(found, rows), **source.range_scores(found, rows)}


def _later(
    source: Source, critic: AdaptationCritic, rng: np.random.Generator
) -> Iterator[dict[str, Any]]:
    """Half of a draw is adapted to, and the other half scored. Of 16, it is all the others."""
    for mix in MIXES:
        rows = source.draw("whole" if mix == "16_images" else mix, rng)
        own, later = np.split(rows, [16 if mix == "16_images" else len(rows) // 2])
        if len(own) >= MIN_IMAGES and len(later):
            found = update(source.model, source.pool(own), {}, critic)
            yield {"task": "later", **source.scores(found, later)}


def _with_labels(
    source: Source, critic: AdaptationCritic, rng: np.random.Generator
) -> Iterator[dict[str, Any]]:
    """One round of labels. Each contender is scored on the images that it had no label for."""
    model, rows = source.model, source.draw("whole", rng)
    pool, counts = source.pool(rows), [n for n in LABEL_COUNTS if n + 16 <= len(rows)]
    asked = queries(update(model, pool, {}, critic).model, pool, max(counts, default=0))

    def told(chosen: Array) -> dict[int, Any]:
        return {int(one): model.classes[source.labels[rows[one]]] for one in chosen}

    for count in counts:
        found = update(model, pool, told(asked[:count]), critic)
        scores = source.scores(found, np.delete(rows, asked[:count]))
        # The draw is shuffled, so its first images are a random choice.
        labels, others = told(np.arange(count)), rows[count:]
        refitted = annotated(model, labels, pool.digests, pool.features, source.features[others])
        scores["before_random"] = source.accuracy(model, others)
        scores["refitted"] = source.accuracy(refitted, others)
        scores["random"] = source.accuracy(update(model, pool, labels, critic).model, others)
        yield {"task": f"{count}_labels", **scores, **source.range_scores(found, rows)}


def _from_names(
    source: Source, critic: AdaptationCritic, rng: np.random.Generator
) -> Iterator[dict[str, Any]]:
    for mix in MIXES:
        if len(rows := source.draw(mix, rng)) >= MIN_IMAGES:
            found = update(source.model, source.pool(rows), {}, critic)
            yield {"task": "names_alone", **source.scores(found, rows)}
