"""Out-of-distribution scores: whether an image shows something that none of the classes is."""

from collections.abc import Iterator, Sequence

import numpy as np

from fc_tf.model.encoder import Block
from fc_tf.model.head import AdaptedHead, Array, LinearHead, unit

THRESHOLD = 0.5
"""An image whose unfamiliarity is greater is unfamiliar."""

_UNRELATED = {"dinov2": 1.0, "siglip": 0.35}
"""The cosine distance between images that have nothing in common, by the backbone's family."""
_LEEWAY = 0.6
"""How far a new source may lie, from the training images' own spacing to that distance."""
_MAX_SPACING_SAMPLE = 200
"""How many exemplars their spacing is measured on."""


class Familiarity:
    """Goes by the distance to the nearest training image, and by the head's doubt."""

    def __init__(self, known: Array, blocks: Sequence[Block], head: LinearHead | None) -> None:
        self.head = head.origin if isinstance(head, AdaptedHead) else head
        self.parts = [
            (columns, theirs, _limit(theirs, backbone))
            for columns, backbone in meaningful(blocks)
            for theirs in [unit(known[:, columns])]
        ]
        self.usual_lead = max(float(self._leads(known).mean()), 1e-9)

    def __call__(self, features: Array) -> Array:
        """From 0 to 1."""
        ratios = [
            (1 - (unit(features[:, columns]) @ theirs.T).max(axis=1)).clip(0) / limit
            for columns, theirs, limit in self.parts
        ]
        doubt = (1 - self._leads(features) / self.usual_lead).clip(0, 1)
        ratio = np.mean(ratios, axis=0) * (0.7 + doubt / 2 if self.head else 1)
        return ratio / (1 + ratio)

    def _leads(self, features: Array) -> Array:
        if self.head is None:
            return np.ones(len(features))
        logits = self.head.logits(features)
        return logits.max(axis=1) - logits.mean(axis=1)


def by_doubt(probabilities: Array) -> Array:
    """All that a model without exemplars has. Only an almost even spread counts as unfamiliar."""
    entropy = -np.sum(probabilities * np.log(np.maximum(probabilities, 1e-30)), axis=1)
    return (entropy / np.log(max(probabilities.shape[1], 2))) ** 8


def meaningful(blocks: Sequence[Block]) -> Iterator[tuple[slice, str]]:
    """Each backbone's own output. Its other views change more with the source."""
    if len(blocks) <= 1:
        yield slice(None), blocks[0].backbone if blocks else ""
        return
    for block, end in zip(blocks, np.cumsum([block.width for block in blocks]), strict=True):
        if block.pooling == "output":
            yield slice(end - block.width, end), block.backbone


def _limit(exemplars: Array, backbone: str) -> float:
    some = np.arange(0, len(exemplars), 1 + len(exemplars) // _MAX_SPACING_SAMPLE)
    cosines = exemplars[some] @ exemplars.T
    cosines[np.arange(len(some)), some] = -1
    spacing = np.median(1 - cosines.max(axis=1))
    known = [far for family, far in _UNRELATED.items() if family in backbone.lower()]
    spread = 1 - np.sum(exemplars.mean(axis=0) ** 2)
    unrelated = known[0] if known else min(2.5 * spread, 1)
    return float(max(spacing + _LEEWAY * (unrelated - spacing), spacing, 1e-6))
