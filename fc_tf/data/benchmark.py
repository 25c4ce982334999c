"""Source and target domains, decoded and ready to train on. Imports no TensorFlow."""

from collections.abc import Callable
from dataclasses import dataclass, field

from fc_tf.data.fingerprint import Fingerprint
from fc_tf.data.images.preprocess import Preprocess
from fc_tf.data.splits import Split

__all__ = ["Benchmark", "Plan", "Source", "Split", "Target"]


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
