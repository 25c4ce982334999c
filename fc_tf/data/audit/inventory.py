"""A dataset once its images are decoded, and all that a user should be warned of in it."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice

import numpy as np
from numpy.typing import NDArray

from fc_tf.data.audit.checks import Problem, find_problems
from fc_tf.data.cache import Store, examine
from fc_tf.data.classes import can_be_scored, name_key, nearly_same
from fc_tf.data.dataset import Dataset, Partition
from fc_tf.data.images.copies import SIDE, Copies, Copy, find_copies
from fc_tf.data.images.decoder import name_of
from fc_tf.data.images.preprocess import WINDOW_SAMPLE, Preprocess, doubt_warnings, spread
from fc_tf.data.readers.domain import Domain, Row
from fc_tf.data.splits import Integers, merge_groups
from fc_tf.utils.cache import NO_CACHE, Cache
from fc_tf.utils.text import counted, printable, some


@dataclass(frozen=True)
class Inventory:
    """Positions, as in `copies` and `problems`, are among the readable rows."""

    listed: Dataset
    preprocess: Preprocess
    stores: Mapping[str, Store]
    """For each of the listings, in their order."""
    model_classes: tuple[str, ...] | None = None
    """Given to score a model that has them: every domain is then a target."""
    cache: Cache = NO_CACHE

    @classmethod
    def examined(cls, dataset: Dataset) -> "Inventory":
        """Every image is decoded, but nothing is cached."""
        preprocess = fitted_to_sources(Preprocess(SIDE, **dataset.config.decoding), dataset)
        stores = {name: examine(one, preprocess) for name, one in dataset.listings.items()}
        return cls(dataset, preprocess, stores)

    @cached_property
    def is_shared(self) -> bool:
        """Whether there are sources, and one head serves them all."""
        return self.model_classes is None and choose_heads(self.listed)[0]

    @cached_property
    def partition(self) -> Partition:
        """Of the readable rows."""
        config, is_readable = self.listed.config, np.ones(len(self.listed), bool)
        for name, store in self.stores.items():
            is_readable[self.listed.span(name)][list(store.findings.broken)] = False
        readable = self.listed.take(is_readable)
        if self.model_classes is not None:
            return readable.as_targets(self.model_classes)
        return readable.partition(
            config.target, config.sources, shared=self.is_shared, to_learn=False
        )

    @cached_property
    def head_classes(self) -> tuple[str, ...]:
        """Those of the model, or of the head that the sources share."""
        return self.partition.sources.classes if self.is_shared else self.model_classes or ()

    @property
    def readable(self) -> Dataset:
        return self.partition.dataset

    @cached_property
    def digests(self) -> NDArray[np.uint64]:
        """Of every listed row."""
        listed = chain.from_iterable(store.findings.digests for store in self.stores.values())
        return np.fromiter(listed, np.uint64)

    @cached_property
    def copies(self) -> Copies:
        """Searched for once, for all the runs of a study."""
        index = self.readable.index
        thumbnails = [s.thumbnails for s in self.stores.values() if s.thumbnails is not None]
        if not self.readable or not thumbnails:
            return find_copies(self.digests[index], None)

        def search() -> bytes:
            found = find_copies(self.digests[index], np.concatenate(thumbnails)[index])
            return json.dumps([found.pairs, found.groups.tolist()]).encode()

        key = f"copies {len(self.readable)} {[store.key for store in self.stores.values()]}"
        pairs, groups = json.loads(self.cache.remember(key, search))
        return Copies([Copy(*pair) for pair in pairs], np.array(groups, np.int64))

    @cached_property
    def groups(self) -> Integers | None:
        """What every drawn split keeps together."""
        if self.listed.config.split_by == "image" or not self.readable:
            return None
        return merge_groups(self.readable.groups, self.copies)

    def broken(self) -> Iterator[tuple[Row, str]]:
        """Each unreadable row, and why it is so."""
        for name, store in self.stores.items():
            rows = self.listed.listings[name].rows
            yield from ((rows[row], why) for row, why in store.findings.broken.items())

    def unreadable(self, domain: str | None = None) -> list[str]:
        broken = (pair for pair in self.broken() if domain in (None, pair[0].domain))
        return [printable(f"{name_of(row.image)}: {why}") for row, why in broken]

    @cached_property
    def class_counts(self) -> dict[str, Counter[str]]:
        """By domain, the sources first."""
        targets = self.partition.targets
        names = [*(name for name in self.stores if name not in targets), *targets]
        counts: dict[str, Counter[str]] = {name: Counter() for name in names}
        for row in self.readable:
            counts[row.domain][row.label] += 1
        return counts

    def has_known_classes(self, target: str) -> bool:
        """Whether the head can name most of its images. If not, it gets probes only."""
        return can_be_scored(self.class_counts[target], set(self.head_classes))

    def remarks(self) -> Iterator[str]:
        """How the data was read, and what a run makes of it."""
        yield self.listed.layout
        if self.groups is not None and (joined := int(np.sum(np.bincount(self.groups) > 1))):
            column = self.listed.group_column
            ties = f"share a {column} or look nearly alike" if column else "look nearly alike"
            yield f"any drawn split keeps together images that {ties}: {counted(joined, 'group')}"
        if self.model_classes is not None:
            return
        yield choose_heads(self.listed)[1]
        for name in self.partition.targets:
            if not self.has_known_classes(name):
                unknown = some(sorted(self.class_counts[name].keys() - self.head_classes))
                cause = f"no source has {unknown}" if self.is_shared else "no head is shared"
                yield f"{name} gets probes only: {cause}"

    @cached_property
    def problems(self) -> list[Problem]:
        """All but the unreadable files."""
        blank, doubts = np.zeros(len(self.listed), bool), []
        for name, store in self.stores.items():
            rows = self.listed.listings[name].rows
            blank[self.listed.span(name)][store.findings.blank] = True
            doubts += [(rows[row].image, own) for row, own in store.findings.doubts.items()]
        notes = [*self.partition.warnings, *doubt_warnings(doubts), *self._lost_classes()]
        targets, blank = self.partition.targets, blank[self.readable.index]
        audited = find_problems(self.readable.rows, self.copies, blank, targets, self.is_shared)
        return [*map(Problem, notes), *audited]

    def _lost_classes(self) -> Iterator[str]:
        for name, counts in self.class_counts.items():
            present = set(map(name_key, counts))
            broken = {row.label for row, _ in self.broken() if row.domain == name}
            if lost := sorted(label for label in broken if name_key(label) not in present):
                yield f"{name} has no readable image of {some(lost)}"
        known = set(self.head_classes)
        for name, scored in self.partition.targets.items():
            unknown = Counter(label for label in scored.labels if label not in known)
            if unknown and self.is_shared and self.has_known_classes(name):
                yield (
                    f"{counted(unknown.total())} of {name} left out of its accuracy by train, and "
                    f"counted wrong by fit and evaluate: no source has {some(sorted(unknown))}"
                )


def choose_heads(dataset: Dataset) -> tuple[bool, str]:
    """Whether the sources share one head, and the reason, for the user."""
    heads = dataset.config.heads
    if heads != "auto":
        shared, reason = heads == "shared", f"`heads={heads}`"
    elif shared := nearly_same([source.classes() for source in _sources(dataset)]):
        reason = "they name the same classes, or nearly; `heads=per_domain` overrides"
    else:
        reason = "they name different classes; `heads=shared` overrides"
    choice = "the sources share one head" if shared else "each source has its own head"
    return shared, f"{choice} ({reason})"


def fitted_to_sources(preprocess: Preprocess, dataset: Dataset) -> Preprocess:
    """With the intensity window of a sample of each source's training images."""
    sources = [one for one in _sources(dataset) if not one.is_generated]  # Those are 8-bit.
    images, names = [], []
    for source in sources:
        most = max(WINDOW_SAMPLE // len(sources), 1)
        pairs = zip(source.rows, source.images(), strict=True)
        training = (image for row, image in pairs if row.split == "train")
        sample = list(islice(training, most)) if source.stream else spread(list(training), most)
        images += sample
        names += [source.name] * len(sample)
    return preprocess.fitted_to(images, names)


def _sources(dataset: Dataset) -> list[Domain]:
    return [one for name, one in dataset.listings.items() if name not in dataset.config.target]
