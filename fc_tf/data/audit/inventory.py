"""What `inspect` finds in a data set, and its report as text."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fc_tf.data.audit.checks import Problem
from fc_tf.data.cache import examine
from fc_tf.data.config import DataConfig
from fc_tf.data.decoded import Decoded, Survey
from fc_tf.data.plan import list_domains
from fc_tf.data.readers.domain import EVERY_SPLIT, Domain
from fc_tf.utils.text import some

COUNTS_HEADER = ("domain", "role", "classes", "images", *EVERY_SPLIT, "unreadable")


@dataclass(frozen=True)
class Inventory:
    title: str
    survey: Survey
    remarks: list[str]
    """How the data was read, and what a run would make of it."""
    problems: list[Problem]

    def class_counts(self) -> dict[str, Counter[str]]:
        counts: dict[str, Counter[str]] = {d.domain.name: Counter() for d in self.survey.domains}
        for row in self.survey.rows:
            counts[row.domain][row.label] += 1
        return counts

    def counts(self) -> Iterator[Sequence[object]]:
        """A row under `COUNTS_HEADER` for each domain."""
        classes = self.class_counts()
        for role, domains in (("source", self.survey.sources), ("target", self.survey.targets)):
            for decoded in domains:
                name = decoded.domain.name
                splits = Counter(example.split for _, example in decoded.readable())
                sizes = (splits.total(), *(splits[split] for split in EVERY_SPLIT))
                yield (name, role, len(classes[name]), *sizes, len(decoded.findings.broken))

    def unreadable(self) -> list[str]:
        return [problem for decoded in self.survey.domains for problem in decoded.unreadable()]


def take_inventory(config: DataConfig) -> Inventory:
    """Every image is decoded, but nothing is cached."""
    listing = list_domains(config)
    survey = Survey(
        list(map(_examined, listing.sources)),
        list(map(_examined, listing.targets)),
        listing.shared,
        config.match_classes == "exact",
    )
    remarks = [listing.layout_note, listing.heads_note]
    for target in survey.targets:
        if not survey.is_named_by_head(target):
            unknown = some(survey.unknown(target))
            cause = f"no source has {unknown}" if survey.shared else "no head is shared"
            remarks.append(f"{target.domain.name} gets probes only: {cause}")
    return Inventory(config.data_dir or config.dataset, survey, remarks, survey.problems())


def describe(inventory: Inventory) -> Iterator[str]:
    """The report's lines."""
    yield from _table([COUNTS_HEADER, *inventory.counts()])
    yield from ("", *inventory.remarks, "", "images per class")
    for name, classes in inventory.class_counts().items():
        yield f"  {name}: " + ", ".join(f"{label} {n}" for label, n in sorted(classes.items()))
    sections = {
        "unreadable files": inventory.unreadable(),
        "warnings": [problem.message for problem in inventory.problems if problem.is_serious],
        "notes": [problem.message for problem in inventory.problems if not problem.is_serious],
    }
    for title, lines in sections.items():
        if lines:
            yield from ("", title, *(f"  {line}" for line in lines))


def _examined(domain: Domain) -> Decoded:
    examples = domain.rows
    return Decoded(domain, examples, examine(domain, len(examples)))


def _table(rows: Sequence[Sequence[object]]) -> Iterator[str]:
    """The first two columns are names, and the rest numbers."""
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(f"{cell:{'<' if i < 2 else '>'}{widths[i]}}" for i, cell in enumerate(row))
