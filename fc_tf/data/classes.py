"""Matching classes across domains by name, and choosing between one head and several."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence


def name_key(name: str) -> str:
    """Equal for names that differ only in case or spacing. `1_11` and `11_1` stay apart."""
    spaced = re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name).casefold())
    return re.sub(r"(?<!\d) | (?!\d)", "", spaced)


def spellings(names: Iterable[str]) -> dict[str, str]:
    """The commonest spelling of each `name_key`; lower case wins a tie."""
    counts = Counter(names)
    chosen: dict[str, str] = {}
    for name in sorted(counts, key=lambda name: (-counts[name], name.swapcase())):
        chosen.setdefault(name_key(name), name)
    return chosen


class Vocabulary:
    """The classes that some labels make, and the class that any label means."""

    def __init__(self, labels: Iterable[str], exact: bool = False) -> None:
        self._key = _composed if exact else name_key
        self._classes = {key: key for key in map(_composed, labels)} if exact else spellings(labels)

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(sorted(self._classes.values()))

    def __contains__(self, label: object) -> bool:
        return self._key(str(label)) in self._classes

    def spell(self, labels: Iterable[str]) -> dict[str, str]:
        """The class of each label. An unknown one stays as it is."""
        return {label: self._classes.get(self._key(label), label) for label in set(labels)}

    def spell_apart(self, labels: Iterable[str]) -> dict[str, str]:
        """As `spell`, but labels that it would merge stay as they are."""
        spelled = self.spell(labels)
        counts = Counter(spelled.values())
        return {label: name if counts[name] == 1 else label for label, name in spelled.items()}


def merged_spellings(domain: str, classes: Mapping[str, str]) -> Iterator[str]:
    """Warns of labels that one domain tells apart, and whose class is the same."""
    labels = defaultdict(set)
    for label, name in classes.items():
        labels[name].add(_composed(label))
    for own in sorted(sorted(own) for own in labels.values() if len(own) > 1):
        yield (
            f"in {domain}, {' and '.join(map(repr, own))} are read as one class; "
            "`match_classes=exact` keeps them apart"
        )


def can_be_scored(images_by_label: Mapping[str, int], known: Container[str]) -> bool:
    """Whether a head knows enough of a target's images for an accuracy over those to mean much."""
    # Unrelated data sets all number their classes from 0 or 1, so overlap there proves little.
    tolerated = 0.1 if all(label.isdigit() for label in images_by_label) else 0.5
    left_out = sum(count for label, count in images_by_label.items() if label not in known)
    return left_out < tolerated * sum(images_by_label.values())


def nearly_same(domains: Sequence[Collection[str]]) -> bool:
    """Whether most of every domain's classes are named by most of the domains."""
    keys = [set(map(name_key, classes)) for classes in domains]
    counts = Counter(key for own in keys for key in own)
    if all(key.isdigit() for key in counts):
        return all(own == keys[0] for own in keys)
    common = {key for key, count in counts.items() if 2 * count > len(keys)}
    return all(2 * len(own & common) > len(own) for own in keys)


def _composed(name: str) -> str:
    """macOS spells an accent as two characters, where others use one."""
    return unicodedata.normalize("NFC", name)
