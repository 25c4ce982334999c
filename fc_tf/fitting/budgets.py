"""What `model=auto` is made of at each `budget`. Imports no TensorFlow."""

from dataclasses import dataclass

NAMES_FROM = "siglip2_base"


@dataclass(frozen=True)
class Budget:
    backbones: dict[str, int]
    """Each one's input size. The first is the one that reads class names."""
    tunes: bool


BUDGETS = {
    # At 128 px, SigLIP 2's centred output has a cosine of 0.47 to that at 224; at 160, of 0.84.
    "quick": Budget({NAMES_FROM: 160}, tunes=False),
    "default": Budget({NAMES_FROM: 224, "dinov2_small": 168}, tunes=True),
    "best": Budget({NAMES_FROM: 224, "dinov2_base": 168}, tunes=True),
}
