"""Domains whose images have been decoded, and all that a user should be warned of in them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fc_tf.data.audit.checks import Problem, find_problems
from fc_tf.data.cache import Findings
from fc_tf.data.classes import Vocabulary, can_be_scored, merged_spellings
from fc_tf.data.fingerprint import Fingerprint
from fc_tf.data.readers.domain import EVERY_SPLIT, Domain, Row
from fc_tf.utils.text import counted, printable, some


@dataclass(frozen=True)
class Decoded:
    domain: Domain
    examples: list[Row]
    findings: Findings

    def readable(self, *splits: str) -> Iterator[tuple[int, Row]]:
        """The positions and examples of these splits, or of all."""
        for row, example in enumerate(self.examples):
            if example.split in (splits or EVERY_SPLIT) and row not in self.findings.broken:
                yield row, example

    def labels(self, *splits: str) -> Counter[str]:
        return Counter(example.label for _, example in self.readable(*splits))

    def fingerprint(self) -> Fingerprint:
        digests = self.findings.digests
        return Fingerprint.of((int(digests[row]), e.label, e.split) for row, e in self.readable())

    def unreadable(self) -> list[str]:
        broken = self.findings.broken.items()
        return [printable(f"{self.examples[row].image}: {why}") for row, why in broken]


@dataclass(frozen=True)
class Survey:
    """A run's domains, seen together."""

    sources: Sequence[Decoded]
    targets: Sequence[Decoded]
    shared: bool
    exact_classes: bool = False

    @property
    def domains(self) -> list[Decoded]:
        return [*self.sources, *self.targets]

    @cached_property
    def head(self) -> Vocabulary | None:
        """The shared head's classes. Targets have no say in them."""
        labels = (e.label for source in self.sources for _, e in source.readable("train", "val"))
        return Vocabulary(labels, self.exact_classes) if self.shared else None

    def unknown(self, decoded: Decoded) -> list[str]:
        """Its labels that the shared head lacks."""
        return sorted(label for label in decoded.labels() if label not in (self.head or ()))

    def is_named_by_head(self, decoded: Decoded) -> bool:
        """False for a target with mostly new classes, and for all domains if no head is shared."""
        is_source = any(decoded is source for source in self.sources)
        return self.shared and (is_source or can_be_scored(decoded.labels(), self.head))

    def names(self, decoded: Decoded) -> dict[str, str]:
        """Each label's class. Without a shared head case matters: `A` and `a` may be glyphs."""
        labels = decoded.domain.classes() | {example.label for example in decoded.examples}
        if self.head and self.is_named_by_head(decoded):
            return self.head.spell(labels)
        return {label: label for label in labels}

    @cached_property
    def rows(self) -> list[Row]:
        """The readable images of all the domains."""
        rows = []
        for decoded in self.domains:
            names, domain = self.names(decoded), decoded.domain.name
            rows += [e._replace(label=names[e.label], domain=domain) for _, e in decoded.readable()]
        return rows

    def problems(self) -> list[Problem]:
        """All but the unreadable files. Their positions are among `rows`."""
        notes = dict.fromkeys(note for decoded in self.domains for note in self._notes(decoded))
        kept = [(d.findings, [row for row, _ in d.readable()]) for d in self.domains]
        digests = np.concatenate([findings.digests[rows] for findings, rows in kept])
        small = [found.thumbnails[rows] for found, rows in kept if found.thumbnails is not None]
        thumbnails = np.concatenate(small) if len(small) == len(kept) else None
        targets = {target.domain.name for target in self.targets}
        audited = find_problems(self.rows, digests, thumbnails, targets, self.shared)
        return [*map(Problem, notes), *audited]

    def _notes(self, decoded: Decoded) -> Iterator[str]:
        name, names, labels = decoded.domain.name, self.names(decoded), decoded.labels()
        yield from decoded.domain.notes
        yield from merged_spellings(name, {label: names[label] for label in labels})
        present = {names[label] for label in labels}
        trained = {names[label] for label in decoded.labels("train")}
        if empty := sorted(set(names.values()) - present):
            yield f"{name} has no readable image of {some(empty)}"
        if trained and (untrained := sorted(present - trained)):
            yield f"{name} has no training image of {some(untrained)}"
        is_target = any(decoded is target for target in self.targets)
        if is_target and self.is_named_by_head(decoded) and (unknown := self.unknown(decoded)):
            count = counted(sum(labels[label] for label in unknown))
            yield f"{count} of {name} left out of its accuracy: no source has {some(unknown)}"
