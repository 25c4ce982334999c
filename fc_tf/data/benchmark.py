"""Source and target domains, decoded and ready to train on. Imports no TensorFlow."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from fc_tf.data.fingerprint import Fingerprint
from fc_tf.data.images.preprocess import Preprocess


@dataclass(frozen=True)
class Split:
    """Some labelled rows of an array that other splits of the domain may share."""

    store: NDArray[np.generic]
    """uint8 [M, size, size, channels], usually mapped from disk; or cached activations."""
    rows: NDArray[np.int64]
    labels: NDArray[np.int32]
    """For each of `rows`, a position in its domain's `classes`."""
    key: str = ""
    """Identifies the store's content, for caches built on it."""

    def __len__(self) -> int:
        return len(self.rows)

    def read(self, positions: slice | NDArray[np.integer] = slice(None)) -> NDArray[np.generic]:
        return np.asarray(self.store[self.rows[positions]])

    def take(self, positions: NDArray[np.integer]) -> "Split":
        return replace(self, rows=self.rows[positions], labels=self.labels[positions])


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
