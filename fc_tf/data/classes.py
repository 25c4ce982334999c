"""Matching classes across domains by name, and choosing between one head and several."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence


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


def nearly_same(domains: Sequence[Collection[str]]) -> bool:
    """Whether most of every domain's classes are named by most of the domains."""
    keys = [set(map(name_key, classes)) for classes in domains]
    counts = Counter(key for own in keys for key in own)
    # Unrelated data sets all number their classes from 0 or 1, so overlap there proves nothing.
    if all(key.isdigit() for key in counts):
        return all(own == keys[0] for own in keys)
    common = {key for key, count in counts.items() if 2 * count > len(keys)}
    return all(2 * len(own & common) > len(own) for own in keys)
