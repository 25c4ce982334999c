"""What a model says about itself: where it came from, and how well it did."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import fc_tf
from fc_tf.data.fingerprint import Fingerprint

Label = str | int


@dataclass(frozen=True)
class TrainingDomain:
    name: str
    fingerprint: Fingerprint


@dataclass(frozen=True)
class Acceptance:
    """What `check` vouched for."""

    threshold: float
    """An answer is accepted if its probability is greater. So 1 accepts none."""
    min_accuracy: float
    basis: str
    """A digest of all that decided the answers. A model that differs drops this record."""


@dataclass(frozen=True)
class Card:
    classes: tuple[Label, ...] = ()
    """Sorted: the order of the probabilities. Empty where there is no head."""
    domains: tuple[TrainingDomain, ...] = ()
    """Every labelled domain that the extractor or a head on it has learned from."""
    scores: Mapping[str, Any] = field(default_factory=dict)
    """`expected_accuracy`, and the scores of the held-out `targets`."""
    lineage: tuple[str, ...] = ()
    """What was done to the backbone, oldest first."""
    version: str = fc_tf.__version__
    acceptance: Acceptance | None = None

    def was_trained_on(self, fingerprint: Fingerprint) -> bool:
        return any(domain.fingerprint.overlaps(fingerprint) for domain in self.domains)

    def followed_by(self, step: str, **changes: Any) -> "Card":
        """The card of a model that `step` made from this one."""
        return replace(self, lineage=(*self.lineage, step), version=fc_tf.__version__, **changes)

    def to_json(self) -> dict[str, Any]:
        return {
            "version": self.version,
            "classes": list(map(str, self.classes)),
            "labels": self.classes,
            "lineage": self.lineage,
            "scores": self.scores,
            "acceptance": self.acceptance and asdict(self.acceptance),
            "domains": [{"name": one.name, **one.fingerprint.to_json()} for one in self.domains],
        }

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Card":
        domains = (TrainingDomain(d["name"], Fingerprint.from_json(d)) for d in content["domains"])
        return cls(
            tuple(content["labels"]),
            tuple(domains),
            dict(content["scores"]),
            tuple(content["lineage"]),
            content["version"],
            Acceptance(**content["acceptance"]) if content.get("acceptance") else None,
        )
