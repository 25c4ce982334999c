"""What a domain holds, told by content, so that it is known again wherever its files move."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SAMPLE = 64
_SHARED = 0.1
"""The share of images above which two domains count as the same one, not as having a stray copy."""


def digest(samples: NDArray[Any]) -> int:
    """Of one image."""
    hashed = hashlib.sha256(str(samples.shape).encode())
    hashed.update(np.ascontiguousarray(samples).data)
    return int.from_bytes(hashed.digest()[:8])


@dataclass(frozen=True)
class Fingerprint:
    images: int = 0
    digest: str = ""
    """Changes with any image, label or split, and not with names or order."""
    sample: tuple[str, ...] = ()
    """The least of the images' digests: a sample that two overlapping domains draw alike."""

    @classmethod
    def of(cls, rows: Iterable[tuple[int, str, str]]) -> "Fingerprint":
        """From each image's content digest, label and split."""
        listed = sorted((f"{digest:016x}", label, split) for digest, label, split in rows)
        whole = hashlib.sha256(ascii(listed).encode()).hexdigest()[:24]
        return cls(len(listed), whole, tuple(sorted({row[0] for row in listed})[:_SAMPLE]))

    def overlaps(self, other: "Fingerprint") -> bool:
        """Whether a good part of one's images are the other's too."""
        ends = [one.sample[-1] for one in (self, other) if len(one.sample) == _SAMPLE]
        mine, theirs = (
            {digest for digest in one.sample if not ends or digest <= min(ends)}
            for one in (self, other)
        )
        return len(mine & theirs) > _SHARED * min(len(mine), len(theirs))

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "sample": " ".join(self.sample)}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Fingerprint":
        return cls(content["images"], content["digest"], tuple(content["sample"].split()))
