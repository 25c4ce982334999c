"""What a data set holds, and what is wrong with it, as text for `inspect`."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from fc_tf.core.config import DataConfig
from fc_tf.data.assemble import Decoded, leaks, new_classes, shared_classes
from fc_tf.data.cache import examine
from fc_tf.data.classes import name_key
from fc_tf.data.domain import Domain, some
from fc_tf.data.plan import list_domains

_SPLITS = ("train", "val", "test")


def describe(config: DataConfig) -> Iterator[str]:
    """The report's lines. Every image is decoded, but nothing is cached."""
    listing = list_domains(config)
    sources, targets = list(map(_examined, listing.sources)), list(map(_examined, listing.targets))
    domains = [*sources, *targets]
    head = shared_classes(sources) if listing.shared else {}
    new = {target.domain.name: new_classes(target, head) for target in targets}
    heads = [{} if new.get(decoded.domain.name) else head for decoded in domains]
    counts = {d.domain.name: _class_counts(d, own) for d, own in zip(domains, heads, strict=True)}

    rows: list[Sequence[object]] = [("domain", "role", "classes", "images", *_SPLITS, "unreadable")]
    for decoded in domains:
        name = decoded.domain.name
        splits = Counter(example.split for _, example in decoded.readable())
        sizes = (len(counts[name]), splits.total(), *(splits[split] for split in _SPLITS))
        role = "target" if name in config.target else "source"
        rows.append((name, role, *sizes, len(decoded.findings.broken)))
    yield from _table(rows)

    yield from ("", listing.heads_note)
    for name, labels in new.items():
        if labels:
            cause = f"no source has {some(labels)}" if head else "no head is shared"
            yield f"{name} gets probes only: {cause}"

    yield from ("", "images per class")
    for name, classes in counts.items():
        yield f"  {name}: " + ", ".join(f"{label} {n}" for label, n in sorted(classes.items()))

    unreadable = [problem for decoded in domains for problem in decoded.unreadable()]
    notes = [note for d, own in zip(domains, heads, strict=True) for note in d.notes(own)]
    notes += leaks(sources, targets)
    for title, lines in (("unreadable files", unreadable), ("warnings", notes)):
        if lines:
            yield from ("", title, *(f"  {line}" for line in lines))


def _examined(domain: Domain) -> Decoded:
    examples = domain.examples()
    return Decoded(domain, examples, examine(domain, len(examples)))


def _class_counts(decoded: Decoded, head: Mapping[str, str]) -> Counter[str]:
    labels = (example.label for _, example in decoded.readable())
    return Counter(head.get(name_key(label), label) for label in labels)


def _table(rows: Sequence[Sequence[object]]) -> Iterator[str]:
    """The first two columns are names, and the rest numbers."""
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(f"{cell:{'<' if i < 2 else '>'}{widths[i]}}" for i, cell in enumerate(row))
