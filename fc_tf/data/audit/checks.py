"""What would make a model worse, or its scores better, than the user thinks."""

import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fc_tf.data.images.copies import are_blank, find_copies
from fc_tf.data.images.decoder import Pixels
from fc_tf.data.readers.domain import EVERY_SPLIT, Row
from fc_tf.utils.text import counted, printable, some

IMBALANCE = 4
"""The ratio of a domain's largest class to its smallest that earns a warning."""
_MAX_PLACES = 20
"""An image that is in more is not reported for every pair of them."""


class Problem(NamedTuple):
    summary: str
    examples: str = ""
    """The names of its first images."""
    remark: str = ""
    """What to say of each of its images."""
    groups: Sequence[Sequence[int]] = ()
    """Positions among the rows. Copies of one picture make a group."""
    is_serious: bool = True

    @property
    def message(self) -> str:
        return printable(f"{self.summary}: {self.examples}" if self.examples else self.summary)


class _Overlap(NamedTuple):
    """Two places that hold the same picture."""

    one: str
    other: str
    domain: str | None
    """The one that both places are in, or None if they are domains."""
    harm: str


def find_problems(
    rows: Sequence[Row],
    digests: NDArray[np.uint64],
    thumbnails: Pixels | None,
    targets: Collection[str] = (),
    shared: bool = True,
) -> list[Problem]:
    """Of readable images. `shared` says whether the sources are meant to have the same classes."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for row in rows:
        counts[row.domain][row.label] += 1
    sources = {name: own for name, own in counts.items() if name not in targets}
    if shared:  # A target's stray class is reported as that, and not as imbalance.
        known = {label for own in sources.values() for label in own}
        for name, own in counts.items():
            counts[name] = Counter({label: own[label] for label in own if label in known}) or own
    return [
        *_copies(rows, digests, thumbnails, targets),
        *_blanks(rows, thumbnails),
        *_foreign_splits(rows),
        *(_uneven_classes(sources) if shared else ()),
        *(problem for name, own in counts.items() for problem in _class_sizes(name, own)),
    ]


def name_at(rows: Sequence[Row], position: int) -> str:
    image = rows[position].image
    return os.fspath(image) if isinstance(image, str | os.PathLike) else f"image {position}"


def _copies(
    rows: Sequence[Row],
    digests: NDArray[np.uint64],
    thumbnails: Pixels | None,
    targets: Collection[str],
) -> Iterator[Problem]:
    pairs_by_overlap: dict[_Overlap, list[tuple[int, int]]] = defaultdict(list)
    repeated = []
    for group in find_copies(digests, thumbnails).sets():
        members: dict[tuple[str, str, str], list[int]] = defaultdict(list)
        for position in group.tolist():
            row = rows[position]
            members[row.domain, row.split, row.label].append(position)
        repeated += [same for same in members.values() if len(same) > 1]
        pairs: dict[_Overlap, tuple[int, int]] = {}
        firsts = [same[0] for same in members.values()]
        for pair in _pairs(firsts):
            for overlap in _overlaps(rows[pair[0]], rows[pair[1]], targets):
                pairs.setdefault(overlap, pair)
        for overlap, pair in pairs.items():
            pairs_by_overlap[overlap].append(pair)

    def shown(pairs: Sequence[Sequence[int]]) -> str:
        signs = ("=" if digests[one] == digests[other] else "~" for one, other, *_ in pairs)
        named = zip(pairs, signs, strict=True)
        return some((f"{name_at(rows, p[0])} {sign} {name_at(rows, p[1])}" for p, sign in named), 3)

    for (one, other, domain, harm), found in pairs_by_overlap.items():
        where = f"in both {one} and {other}" + (f" of {domain}" if domain else "")
        exact = sum(digests[first] == digests[second] for first, second in found)
        kinds = {"identical images": exact > 0, "resized copies": exact < len(found)}
        kind = " and ".join(name for name, occurs in kinds.items() if occurs)
        yield Problem(f"{counted(len(found))} {where} ({kind}), {harm}", shown(found), where, found)
    if repeated:
        summary = f"{counted(len(repeated))} repeated within a class"
        yield Problem(summary, shown(repeated), "repeated", repeated, is_serious=False)


def _pairs(positions: Sequence[int]) -> Iterator[tuple[int, int]]:
    yield from itertools.combinations(positions[:_MAX_PLACES], 2)
    yield from ((positions[0], position) for position in positions[_MAX_PLACES:])


def _overlaps(one: Row, other: Row, targets: Collection[str]) -> Iterator[_Overlap]:
    if one.domain != other.domain:
        is_leak = (one.domain in targets) != (other.domain in targets)
        harm = "which flatters the target's scores" if is_leak else "so neither is new to the other"
        first, second = sorted((one.domain, other.domain))
        yield _Overlap(first, second, None, harm)
        return
    if one.split != other.split:
        first, second = sorted((one.split, other.split), key=EVERY_SPLIT.index)
        yield _Overlap(first, second, one.domain, "which flatters its scores")
    if one.label != other.label:
        first, second = sorted((one.label, other.label))
        yield _Overlap(first, second, one.domain, "so one label is wrong")


def _blanks(rows: Sequence[Row], thumbnails: Pixels | None) -> Iterator[Problem]:
    if thumbnails is not None and (blank := np.flatnonzero(are_blank(thumbnails)).tolist()):
        names = some((name_at(rows, position) for position in blank), 3)
        summary = f"{counted(len(blank), 'blank image')}, of one colour throughout"
        yield Problem(summary, names, "blank", [[position] for position in blank])


def _foreign_splits(rows: Sequence[Row]) -> Iterator[Problem]:
    """As when folders name the classes, and a list of test images numbers them."""
    labels = defaultdict(set)
    for row in rows:
        labels[row.domain, row.split].add(row.label)
    for (domain, split), own in labels.items():
        if (trained := labels.get((domain, "train"))) and trained.isdisjoint(own):
            yield Problem(
                f"{split} and train of {domain or 'the data'} have no class in common, as "
                f"{min(own)} and {min(trained)} show; name the classes alike in both"
            )


def _uneven_classes(sources: dict[str, Counter[str]]) -> Iterator[Problem]:
    holders = Counter(label for own in sources.values() for label in own)
    for name, own in sources.items():
        if len(sources) > 1 and (only := sorted(label for label in own if holders[label] == 1)):
            yield Problem(
                f"of the sources, only {name} has {some(only)}, "
                "so a model can tell the class by the look of the source"
            )
        missing = sorted(label for label in holders if label not in own)
        if missing:
            yield Problem(f"the source {name} is missing {some(missing)}")


def _class_sizes(domain: str, counts: Counter[str]) -> Iterator[Problem]:
    name = domain or "the data"
    ranked = counts.most_common()
    (largest, most), (smallest, least) = ranked[0], ranked[-1]
    if len(ranked) == 1:
        yield Problem(f"{name} has only one class, {largest}")
    elif most >= IMBALANCE * least:
        yield Problem(
            f"{name} is imbalanced: {largest} has {most:,} images and {smallest} {least:,}; "
            f"always answering {largest} gets {most / counts.total():.1%}"
        )
