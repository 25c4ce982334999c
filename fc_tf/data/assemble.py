"""From listed domains to labelled splits of their cached images."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fc_tf.core.config import DataConfig
from fc_tf.core.errors import UserError
from fc_tf.data.benchmark import Benchmark, Source, Split, Target
from fc_tf.data.cache import Findings, Store, open_store
from fc_tf.data.classes import name_key, spellings
from fc_tf.data.domain import Domain, Example, some
from fc_tf.data.fingerprint import Fingerprint
from fc_tf.data.preprocess import Preprocess
from fc_tf.data.splits import hold_out, subsample

logger = logging.getLogger(__name__)

PROBE_TEST_FRACTION = 0.5
_EVERY_SPLIT = ("train", "val", "test")


@dataclass(frozen=True)
class Decoded:
    domain: Domain
    examples: list[Example]
    findings: Findings

    def readable(self, *splits: str) -> Iterator[tuple[int, Example]]:
        """The positions and examples of these splits, or of all."""
        for row, example in enumerate(self.examples):
            if example.split in (splits or _EVERY_SPLIT) and row not in self.findings.broken:
                yield row, example

    def labels(self, *splits: str) -> set[str]:
        return {example.label for _, example in self.readable(*splits)}

    def fingerprint(self) -> Fingerprint:
        digests = self.findings.digests
        return Fingerprint.of((int(digests[row]), e.label, e.split) for row, e in self.readable())

    def unreadable(self) -> list[str]:
        return [f"{self.examples[row].path}: {why}" for row, why in self.findings.broken.items()]

    def notes(self, head: Mapping[str, str] | None) -> list[str]:
        """What is amiss, apart from the unreadable files."""
        notes, name = list(self.domain.notes), self.domain.name
        labels = self.domain.classes() | {example.label for example in self.examples}
        listed, present, trained = (
            set(_names(these, head).values())
            for these in (labels, self.labels(), self.labels("train"))
        )
        if empty := sorted(listed - present):
            notes.append(f"{name} has no readable image of {some(empty)}")
        if trained and (untrained := sorted(present - trained)):
            notes.append(f"{name} has no training image of {some(untrained)}")
        return notes


def assemble(
    config: DataConfig,
    sources: Sequence[Domain],
    targets: Sequence[Domain],
    shared: bool,
    preprocess: Preprocess | None,
) -> Benchmark:
    preprocess = preprocess or Preprocess(config.image_size)
    opened_sources = [_open(config, domain, preprocess) for domain in sources]
    opened_targets = [_open(config, domain, preprocess) for domain in targets]
    decoded_sources = [decoded for decoded, _ in opened_sources]
    decoded_targets = [decoded for decoded, _ in opened_targets]
    head = shared_classes(decoded_sources) if shared else None
    warnings = list(leaks(decoded_sources, decoded_targets))
    for decoded in (*decoded_sources, *decoded_targets):
        warnings += [f"skipped {problem}" for problem in decoded.unreadable()]
        warnings += decoded.notes(head)
    _warn(warnings)
    return Benchmark(
        tuple(_source(config, *opened, head) for opened in opened_sources),
        tuple(_target(config, *opened, head, preprocess) for opened in opened_targets),
        shared,
        preprocess,
        tuple(warnings),
    )


def assemble_target(config: DataConfig, domain: Domain, preprocess: Preprocess) -> Target:
    """A target on its own, with no head to name its classes."""
    decoded, store = _open(config, domain, preprocess)
    _warn([*(f"skipped {problem}" for problem in decoded.unreadable()), *decoded.notes(None)])
    return _target(config, decoded, store, None, preprocess)


def shared_classes(sources: Iterable[Decoded]) -> dict[str, str]:
    """The shared head's class for each `name_key`. Targets have no say in it."""
    return spellings(
        example.label for source in sources for _, example in source.readable("train", "val")
    )


def new_classes(target: Decoded, head: Mapping[str, str]) -> list[str]:
    return sorted(label for label in target.labels() if name_key(label) not in head)


def leaks(sources: Sequence[Decoded], targets: Sequence[Decoded]) -> Iterator[str]:
    """Names the images that a target has in common with what a source trains or validates on."""
    for target in targets:
        paths = {target.findings.digests[row]: example.path for row, example in target.readable()}
        for source in sources:
            pairs = [
                f"{example.path} = {paths[digest]}"
                for row, example in source.readable("train", "val")
                if (digest := source.findings.digests[row]) in paths
            ]
            if pairs:
                yield (
                    f"the source {source.domain.name} and the target {target.domain.name} have "
                    f"identical images, which flatters the target's scores: {some(pairs, 3)}"
                )


def _open(config: DataConfig, domain: Domain, preprocess: Preprocess) -> tuple[Decoded, Store]:
    examples = domain.examples()
    store = open_store(domain, len(examples), preprocess.size, config.cache_root)
    decoded = Decoded(domain, examples, store.findings)
    if not decoded.labels():
        cause = some(decoded.unreadable(), 1) or "none is labelled"
        raise UserError(f"{domain.name} has no readable image: {cause}")
    return decoded, store


def _source(
    config: DataConfig, decoded: Decoded, store: Store, head: Mapping[str, str] | None
) -> Source:
    names = _names(decoded.labels("train", "val"), head)
    classes = tuple(sorted((head or names).values()))
    training = ("train", "val") if decoded.domain.trains_on_val else ("train",)
    train = _split(decoded, store, names, classes, training)
    if not train:
        raise UserError(
            f"the source {decoded.domain.name} has no training images; "
            "add a train split, or leave it out with --sources"
        )
    val = None if "val" in training else _split(decoded, store, names, classes, ("val",))
    if not val:
        train, val = hold_out(train, config.val_fraction, config.seed)
    train = subsample(train, config.images_per_domain, config.seed)
    return Source(decoded.domain.name, classes, train, val or None, decoded.fingerprint())


def _target(
    config: DataConfig,
    decoded: Decoded,
    store: Store,
    head: Mapping[str, str] | None,
    preprocess: Preprocess,
) -> Target:
    name = decoded.domain.name
    if head and (new := new_classes(decoded, head)):
        logger.info("%s has classes that no source has (%s): it gets probes only", name, some(new))
        head = None
    names = _names(decoded.labels(), head)
    classes = tuple(sorted(set(names.values())))
    parts = (_split(decoded, store, names, classes, (split,)) for split in _EVERY_SPLIT)
    probe_train, *held = (part for part in parts if part)
    if held:
        test = probe_test = held[-1]
    else:
        test = probe_train
        probe_train, probe_test = hold_out(test, PROBE_TEST_FRACTION, config.seed)
    if decoded.domain.scored_whole:
        test = _split(decoded, store, names, classes, _EVERY_SPLIT)
    unseen = None
    if decoded.domain.unseen:
        unseen = _split(
            *_open(config, decoded.domain.unseen, preprocess), names, classes, _EVERY_SPLIT
        )
    known = head is not None
    return Target(
        name, classes, test, probe_train, probe_test, known, unseen, decoded.fingerprint()
    )


def _names(labels: Iterable[str], head: Mapping[str, str] | None) -> dict[str, str]:
    """The class of each label. Without a shared head case matters: `A` and `a` may be glyphs."""
    return {label: head.get(name_key(label), label) if head else label for label in labels}


def _split(
    decoded: Decoded,
    store: Store,
    names: Mapping[str, str],
    classes: Sequence[str],
    splits: Sequence[str],
) -> Split:
    position = {name: index for index, name in enumerate(classes)}
    rows = np.fromiter((row for row, _ in decoded.readable(*splits)), np.int64)
    labels = np.fromiter((position[names[decoded.examples[row].label]] for row in rows), np.int32)
    return Split(store.pixels, rows, labels, store.key)


def _warn(notes: Iterable[str]) -> None:
    for note in notes:
        logger.warning("%s", note)
