"""A dataset's sources and targets, decoded and ready to train on. Imports no TensorFlow."""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fc_tf.data.audit.inventory import Inventory, choose_heads, fitted_to_sources
from fc_tf.data.cache import open_store
from fc_tf.data.config import DataConfig
from fc_tf.data.dataset import Dataset, read, read_targets, source_names
from fc_tf.data.fingerprint import Fingerprint
from fc_tf.data.images.preprocess import Preprocess
from fc_tf.data.readers.domain import EVERY_SPLIT
from fc_tf.data.splits import Split, hold_out, subsample
from fc_tf.utils.cache import Cache
from fc_tf.utils.errors import UserError
from fc_tf.utils.text import counted, some

__all__ = ["Benchmark", "Plan", "Source", "Split", "Target", "load_targets", "plan_benchmark"]

logger = logging.getLogger(__name__)

PROBE_TEST_FRACTION = 0.5


@dataclass(frozen=True)
class Source:
    name: str
    classes: tuple[str, ...]
    """Sorted. Under a shared head every source has the same tuple."""
    train: Split
    val: Split | None = None
    fingerprint: Fingerprint = field(default_factory=Fingerprint)
    """Of the whole domain, whatever part of it a run draws."""


@dataclass(frozen=True)
class Target:
    name: str
    classes: tuple[str, ...]
    """Its own classes, sorted, spelled as the shared head spells those it knows."""
    test: Split
    """What the trained head is scored on."""
    probe_train: Split
    probe_test: Split
    known_classes: bool = True
    """Whether the shared head can name most of its images. If not, it gets probes only."""
    unseen: Split | None = None
    """Where the domains show the same objects: others, which no source shows."""
    fingerprint: Fingerprint = field(default_factory=Fingerprint)


@dataclass(frozen=True)
class Benchmark:
    sources: tuple[Source, ...]
    targets: tuple[Target, ...]
    shared: bool
    """Whether one head serves every source."""
    preprocess: Preprocess | None = None
    """How the pixels were prepared, to be saved with the model. None if they were given ready."""
    warnings: tuple[str, ...] = ()
    """What is amiss in the data. Each has been logged."""
    dataset: Dataset | None = None
    """What it was made from, unless the pixels were given ready."""

    @property
    def head_classes(self) -> tuple[tuple[str, ...], ...]:
        """The class names of each head."""
        return tuple(source.classes for source in self.sources[: 1 if self.shared else None])


@dataclass(frozen=True)
class Plan:
    """What can be told of a benchmark in an instant: enough to refuse a run before it starts."""

    sources: tuple[str, ...]
    targets: tuple[str, ...]
    shared: bool
    load: Callable[[], Benchmark]
    """Does the slow part: decoding, or opening the cache."""


def plan_benchmark(config: DataConfig, preprocess: Preprocess | None = None) -> Plan:
    """Without `preprocess`, one is fitted to the sources."""
    dataset = read(config=config, streamed=True)
    sources = source_names(dataset.listings, config.target, config.sources)
    shared, _ = choose_heads(dataset)
    dataset.partition(config.target, sources, shared=shared)  # Refuses a single class at once.
    plain = Preprocess(config.image_size, **config.decoding)

    def load() -> Benchmark:
        inventory = _decode(dataset, preprocess or fitted_to_sources(plain, dataset))
        # A class may have had no readable image.
        inventory.readable.partition(config.target, sources, shared=shared)
        warnings, settled = _report(inventory), dict[int, bool]()
        return Benchmark(
            tuple(_source(inventory, name, settled) for name in sources),
            tuple(_target(inventory, name) for name in config.target),
            shared,
            inventory.preprocess,
            warnings,
            inventory.listed,
        )

    return Plan(tuple(sources), config.target, shared, load)


def load_targets(
    config: DataConfig,
    preprocess: Preprocess | None = None,
    classes: Collection[str] = (),
    images: str = "",
) -> tuple[Target, ...]:
    """The `target` domains or else all, without reading any source.

    Args:
        config: What to read, and how.
        preprocess: That of the model to score.
        classes: The model's. A target's labels are spelled as they are.
        images: One source, to read in place of `data_dir`.
    """
    preprocess = replace(preprocess or Preprocess(config.image_size), **config.decoding)
    inventory = _decode(read_targets(config, images), preprocess, tuple(classes))
    _report(inventory)
    return tuple(_target(inventory, name) for name in inventory.partition.targets)


def _decode(
    dataset: Dataset, preprocess: Preprocess, model_classes: tuple[str, ...] | None = None
) -> Inventory:
    found = (
        replace(one, rows=[row for row in one.rows if preprocess.finds(str(row.image))])
        for one in dataset.listings.values()
    )
    dataset, cache = Dataset.of(found, dataset.config), Cache(dataset.config.cache_root)
    stores = {name: open_store(one, preprocess, cache) for name, one in dataset.listings.items()}
    inventory = Inventory(dataset, preprocess, stores, model_classes, cache)
    for name, counts in inventory.class_counts.items():
        if not counts:
            cause = some(inventory.unreadable(name), 1) or "none is labelled"
            raise UserError(f"{name} has no readable image: {cause}")
    return inventory


def _report(inventory: Inventory) -> tuple[str, ...]:
    """Logs the audit, and returns its warnings. Only the log names every unreadable file."""
    for remark in inventory.remarks():
        logger.info("%s", remark)
    skipped = [
        f"skipped {counted(len(unreadable), 'unreadable image')} of {name}: {some(unreadable, 3)}"
        for name in inventory.stores
        if (unreadable := inventory.unreadable(name))
    ]
    serious = [problem.message for problem in inventory.problems if problem.is_serious]
    for message in (*(f"skipped {file}" for file in inventory.unreadable()), *serious):
        logger.warning("%s", message)
    return (*skipped, *serious)


def _source(inventory: Inventory, name: str, settled: dict[int, bool]) -> Source:
    config, own = inventory.listed.config, inventory.partition.sources.in_domains(name)
    classes = inventory.head_classes or own.classes
    training = ("train", "val") if own.listings[name].trains_on_val else ("train",)
    train = _split(inventory, name, own.in_splits(*training), classes)
    if not train:
        raise UserError(
            f"the source {name} has no training images; "
            "add a train split, or leave it out with `sources`"
        )
    val = None if "val" in training else _split(inventory, name, own.in_splits("val"), classes)
    if not val:
        train, val = _hold_out(name, train, config.val_fraction, config.seed, settled)
    train = subsample(train, config.images_per_domain, config.seed)
    return Source(name, classes, train, val or None, _fingerprint(inventory, name))


def _target(inventory: Inventory, name: str) -> Target:
    config, own = inventory.listed.config, inventory.readable.in_domains(name)
    classes = own.classes
    parts = (_split(inventory, name, own.in_splits(split), classes) for split in EVERY_SPLIT)
    probe_train, *held = filter(None, parts)
    if not held:
        probe_train, *held = _hold_out(name, probe_train, PROBE_TEST_FRACTION, config.seed, {})
    test = _split(inventory, name, inventory.partition.targets[name], classes)
    unseen = None
    if listing := own.listings[name].unseen:
        others = Dataset.of([listing], replace(config, target=(), split_by="image"))
        decoded = _decode(others, inventory.preprocess, classes)
        unseen = _split(decoded, listing.name, decoded.readable, classes)
    known, fingerprint = inventory.has_known_classes(name), _fingerprint(inventory, name)
    return Target(name, classes, test, probe_train, held[-1], known, unseen, fingerprint)


def _hold_out(
    name: str, split: Split, fraction: float, seed: int, settled: dict[int, bool]
) -> tuple[Split, Split]:
    kept, held = hold_out(split, fraction, seed, settled)
    if not held and hold_out(replace(split, groups=None), fraction, seed)[1]:
        advice = "`split_by=image` parts them, which flatters the scores"
        logger.warning("%s has too few groups of images to hold any out; %s", name, advice)
    return kept, held


def _split(inventory: Inventory, name: str, rows: Dataset, classes: Sequence[str]) -> Split:
    """Some readable rows of one domain."""
    number, store = {label: at for at, label in enumerate(classes)}, inventory.stores[name]
    labels = np.array([number[label] for label in rows.labels], np.int32)
    positions = np.searchsorted(inventory.readable.index, rows.index)
    groups = None if inventory.groups is None else inventory.groups[positions]
    return Split(store.pixels, rows.index - rows.span(name).start, labels, store.key, groups)


def _fingerprint(inventory: Inventory, name: str) -> Fingerprint:
    """Of the labels as they were listed, which no other domain can change."""
    index = inventory.readable.in_domains(name).index
    return inventory.listed.take(index).fingerprint(inventory.digests[index])
