"""What would make a model worse, or its scores better, than the user thinks."""

import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fc_tf.data.images.copies import Copies
from fc_tf.data.readers.domain import EVERY_SPLIT, Row
from fc_tf.utils.text import counted, printable, some

IMBALANCE = 4
"""The ratio of a domain's largest class to its smallest that earns a warning."""
_MAX_PLACES = 20
"""An image that is in more is not reported for every pair of them."""

_Pair = tuple[int, int]


class Problem(NamedTuple):
    summary: str
    examples: str = ""
    """The names of its first images."""
    remark: str = ""
    """What to say of each of its images."""
    groups: Sequence[Sequence[int]] = ()
    """Positions among the rows. Copies of one picture make a group."""
    is_serious: bool = True
    flatters: str | None = None
    """The domain whose scores it inflates, if any."""

    @property
    def message(self) -> str:
        return printable(f"{self.summary}: {self.examples}" if self.examples else self.summary)


class _Overlap(NamedTuple):
    """Two places that hold what should be in one."""

    where: str
    harm: str
    flatters: str | None = None


def find_problems(
    rows: Sequence[Row],
    copies: Copies,
    blank: NDArray[np.bool_],
    targets: Collection[str] = (),
    shared: bool = True,
) -> list[Problem]:
    """Audits readable images.

    Args:
        rows: Those of the sources and of the targets.
        copies: What `find_copies` finds among them.
        blank: What `are_blank` says of each.
        targets: The names of the held-out domains.
        shared: Whether the sources are meant to have the same classes.
    """
    rows = [r if isinstance(r.label, str) else r._replace(label=str(r.label)) for r in rows]
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for row in rows:
        counts[row.domain][row.label] += 1
    sources = {name: own for name, own in counts.items() if name not in targets}
    if shared:  # A target's stray class is reported as that, and not as imbalance.
        known = {label for own in sources.values() for label in own}
        for name, own in counts.items():
            counts[name] = Counter({label: own[label] for label in own if label in known}) or own
    return [
        *_copies(rows, copies, targets),
        *_divided_groups(rows, targets),
        *_repeats(rows, copies),
        *_blanks(rows, blank),
        *_untrained_classes(rows),
        *(_uneven_classes(sources) if shared else ()),
        *(problem for name, own in counts.items() for problem in _class_sizes(name, own)),
    ]


def name_at(rows: Sequence[Row], position: int) -> str:
    image = rows[position].image
    return os.fspath(image) if isinstance(image, str | os.PathLike) else f"image {position}"


def _copies(rows: Sequence[Row], copies: Copies, targets: Collection[str]) -> Iterator[Problem]:
    identical = {p: same[0] for same in copies.sets("identical") for p in same.tolist()}
    found: dict[_Overlap, dict[_Pair, str]] = defaultdict(dict)
    for same in copies.sets("identical", "resized"):
        for overlap, pair in _overlaps(rows, same.tolist(), targets, of_labels=True).items():
            is_exact = identical.get(pair[0], -1) == identical.get(pair[1])
            found[overlap][pair] = "identical images" if is_exact else "resized copies"
    told = {(overlap, one) for overlap, pairs in found.items() for one, _ in pairs}
    # A mirrored or turned picture may rightly have another label, as `b` and `d` have.
    for related in copies.sets():
        for overlap, pair in _overlaps(rows, related.tolist(), targets).items():
            if not any((overlap, position) in told for position in related.tolist()):
                found[overlap][pair] = "altered copies"
    for (where, harm, flatters), kinds in found.items():
        named = " and ".join(sorted(set(kinds.values())))
        examples = (
            f"{name_at(rows, one)} {'=' if kind == 'identical images' else '~'} "
            f"{name_at(rows, other)}"
            for (one, other), kind in kinds.items()
        )
        summary = f"{counted(len(kinds))} {where} ({named}), {harm}"
        yield Problem(summary, some(examples, 3), where, list(kinds), flatters=flatters)


def _divided_groups(rows: Sequence[Row], targets: Collection[str]) -> Iterator[Problem]:
    members, found = defaultdict(list), defaultdict(list)
    for position, row in enumerate(rows):
        if row.group:
            members[row.group].append(position)
    for own in members.values():
        for overlap, pair in _overlaps(rows, own, targets).items():
            found[overlap].append(pair)
    for (where, harm, flatters), pairs in found.items():
        summary = f"{counted(len(pairs), 'group')} with images {where}, {harm}"
        names = some((rows[one].group for one, _ in pairs), 3)
        yield Problem(summary, names, f"its group is {where}", pairs, flatters=flatters)


def _repeats(rows: Sequence[Row], copies: Copies) -> Iterator[Problem]:
    sets = copies.sets("identical", "resized")
    places = (own for same in sets for own in _by_place(rows, same.tolist()))
    if repeated := [own for own in places if len(own) > 1]:
        names = some((" and ".join(name_at(rows, p) for p in own[:2]) for own in repeated), 3)
        summary = f"{counted(len(repeated))} repeated within a class"
        yield Problem(summary, names, "repeated", repeated, is_serious=False)


def _by_place(rows: Sequence[Row], positions: Sequence[int]) -> list[list[int]]:
    places = defaultdict(list)
    for position in positions:
        row = rows[position]
        places[row.domain, row.split, row.label].append(position)
    return list(places.values())


def _overlaps(
    rows: Sequence[Row], related: Sequence[int], targets: Collection[str], of_labels: bool = False
) -> dict[_Overlap, _Pair]:
    """The places that related images are divided between, with a pair that shows each."""
    firsts = [own[0] for own in _by_place(rows, related)]
    pairs = [*itertools.combinations(firsts[:_MAX_PLACES], 2)]
    pairs += [(firsts[0], position) for position in firsts[_MAX_PLACES:]]
    found: dict[_Overlap, _Pair] = {}
    for pair in pairs:
        for overlap in _between(rows[pair[0]], rows[pair[1]], targets, of_labels):
            found.setdefault(overlap, pair)
    return found


def _between(one: Row, other: Row, targets: Collection[str], of_labels: bool) -> Iterator[_Overlap]:
    if one.domain != other.domain:
        both = sorted((one.domain, other.domain))
        where, held = f"in both {' and '.join(both)}", [name for name in both if name in targets]
        if len(held) == 1:
            yield _Overlap(where, "which flatters the target's scores", held[0])
        else:
            yield _Overlap(where, "so neither is new to the other")
        return
    of_domain = f" of {one.domain}" if one.domain else ""
    if one.split != other.split:
        splits = " and ".join(sorted((one.split, other.split), key=EVERY_SPLIT.index))
        yield _Overlap(f"in both {splits}{of_domain}", "which flatters its scores", one.domain)
    if of_labels and one.label != other.label:
        labels = " and ".join(sorted((one.label, other.label)))
        yield _Overlap(f"in both {labels}{of_domain}", "so one label is wrong")


def _blanks(rows: Sequence[Row], blank: NDArray[np.bool_]) -> Iterator[Problem]:
    if positions := np.flatnonzero(blank).tolist():
        names = some((name_at(rows, position) for position in positions), 3)
        summary = f"{counted(len(positions), 'blank image')}, of one colour throughout"
        yield Problem(summary, names, "blank", [[position] for position in positions])


def _untrained_classes(rows: Sequence[Row]) -> Iterator[Problem]:
    labels = defaultdict(set)
    for row in rows:
        labels[row.domain, row.split].add(row.label)
    for (domain, split), own in labels.items():
        name, trained = domain or "the data", labels.get((domain, "train"), own)
        # As when folders name the classes, and a list of test images numbers them.
        if trained.isdisjoint(own):
            yield Problem(
                f"{split} and train of {name} have no class in common, as "
                f"{min(own)} and {min(trained)} show; name the classes alike in both"
            )
        if untrained := sorted(own - trained):
            yield Problem(f"{name} has no training image of {some(untrained)}, which {split} has")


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
