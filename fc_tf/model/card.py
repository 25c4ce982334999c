"""What a model says about itself: where it came from, and how well it did."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import fc_tf
from fc_tf import migrations
from fc_tf.backbones.build import BackboneSettings
from fc_tf.data.fingerprint import Fingerprint
from fc_tf.data.images.preprocess import Preprocess
from fc_tf.utils.files import reading_json, write_json
from fc_tf.utils.outputs import CARD

FORMAT = 1
"""Keys have only been added: the first release wrote `image_size` and `classes`."""

Label = str | int


@dataclass(frozen=True)
class Block:
    """A run of the features that one backbone gives."""

    backbone: str
    revision: str
    image_size: int
    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    width: int
    """0 where it is the only block, and its backbone does not say."""
    view: str = "output"
    """Where it is read: one of `views.VIEWS`, or "tuned" after training."""

    @classmethod
    def of(cls, settings: BackboneSettings, view: str = "output") -> "Block":
        entry = settings.entry
        name = Path(entry.name).name if Path(entry.name).is_absolute() else entry.name
        colours = entry.mean, entry.deviation
        return cls(name, settings.revision, settings.image_size, *colours, entry.width, view)


def by_branch(blocks: Sequence[Block]) -> list[list[Block]]:
    """The runs of blocks that one pass through a backbone gives."""
    groups = itertools.groupby(blocks, lambda block: (block.backbone, block.image_size))
    return [list(own) for _, own in groups]


@dataclass(frozen=True)
class TrainingDomain:
    name: str
    fingerprint: Fingerprint


@dataclass(frozen=True)
class Card:
    classes: tuple[Label, ...] = ()
    """Sorted: the order of the probabilities. Empty where there is no head."""
    blocks: tuple[Block, ...] = ()
    domains: tuple[TrainingDomain, ...] = ()
    """Every labelled domain that the extractor or a head on it has learned from."""
    scores: Mapping[str, Any] = field(default_factory=dict)
    """`expected_accuracy`, and the scores of the held-out `targets`."""
    lineage: tuple[str, ...] = ()
    """What was done to the backbone, oldest first."""
    extractor: str = ""
    """The name under which its features are cached, kept when only the head changes."""
    version: str = fc_tf.__version__

    def widths(self, total: int) -> tuple[int, ...]:
        """Of the blocks of `total` features. A card that does not list them has one."""
        widths = tuple(block.width for block in self.blocks)
        return widths if sum(widths) == total else (total,)

    def was_trained_on(self, fingerprint: Fingerprint) -> bool:
        return any(domain.fingerprint.overlaps(fingerprint) for domain in self.domains)

    def followed_by(self, step: str, **changes: Any) -> "Card":
        """The card of a model that `step` made from this one."""
        return replace(self, lineage=(*self.lineage, step), version=fc_tf.__version__, **changes)


def write_card(export: Path, card: Card, preprocess: Preprocess) -> None:
    domains = [{"name": one.name, **one.fingerprint.to_json()} for one in card.domains]
    content = {
        "format": FORMAT,
        "image_size": preprocess.size,
        **asdict(card),
        "classes": list(map(str, card.classes)),
        "labels": card.classes,
        "domains": domains,
        "preprocess": preprocess.to_json(),
    }
    write_json(export / CARD, content)


def read_card(export: Path) -> tuple[Card, Preprocess]:
    with reading_json(export / CARD, FORMAT) as content:
        size, classes = int(content["image_size"]), tuple(content["classes"])
        if content.keys() <= {"format", "image_size", "classes"}:
            return Card(classes, version="0.1.0"), migrations.first_release_preprocess(size)
        domains = (TrainingDomain(d["name"], Fingerprint.from_json(d)) for d in content["domains"])
        card = Card(
            tuple(content["labels"]),
            tuple(map(_block, content["blocks"])),
            tuple(domains),
            dict(content["scores"]),
            tuple(content["lineage"]),
            content["extractor"],
            content["version"],
        )
        return card, migrations.stored_preprocess(content["preprocess"])


def is_export(path: Path) -> bool:
    return (path / CARD).is_file()


def _block(content: Mapping[str, Any]) -> Block:
    block = Block(**content)
    return replace(block, mean=tuple(block.mean), deviation=tuple(block.deviation))
