"""What `--model=auto` is made of at each `--budget`. Imports no TensorFlow."""

from dataclasses import dataclass

NAMES_FROM = "siglip2_base"


@dataclass(frozen=True)
class Budget:
    backbones: dict[str, int]
    """Each one's input size. The first is the one that reads class names."""
    tunes: bool


BUDGETS = {
    "quick": Budget({NAMES_FROM: 128}, tunes=False),
    "default": Budget({NAMES_FROM: 224, "dinov2_small": 168}, tunes=True),
    "best": Budget({NAMES_FROM: 224, "dinov2_base": 168}, tunes=True),
}
