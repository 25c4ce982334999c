"""What a method tells the command line, the checks and the search, without TensorFlow."""

import math
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from fc_tf.methods.config import RunConfig
from fc_tf.utils.settings import Settings


@dataclass(frozen=True)
class LogUniform:
    """A range for random search, sampled evenly in the logarithm."""

    low: float
    high: float

    def sample(self, rng: random.Random) -> float:
        return float(f"{math.exp(rng.uniform(math.log(self.low), math.log(self.high))):.3g}")


@dataclass(frozen=True)
class OneOf:
    """The values that random search picks among."""

    values: tuple[Any, ...]

    def sample(self, rng: random.Random) -> Any:
        return rng.choice(self.values)


@dataclass(frozen=True)
class NoSettings:
    pass


@dataclass(frozen=True)
class MethodEntry:
    """A method's name for its class, its own flags, and what it needs of a run."""

    implementation: str
    """The `Method` subclass as "module:Class", imported only when training starts."""
    summary: str
    settings: type = NoSettings
    """A frozen dataclass of `setting` fields, each of which becomes a flag."""
    search: Mapping[str, LogUniform | OneOf] = field(default_factory=dict)
    """Ranges of its own settings for random search; every method also searches the optimizer's."""
    defaults: Settings = field(default_factory=dict)
    """General settings that this method changes, where the user gives none."""
    min_sources: int = 1
    min_batch_size: int = 1
    shared_classes: bool = False
    """Whether every source must have the same classes."""
    meta_test: bool = False
    """Whether each step holds out `meta_test_domains` besides those it trains on."""
    draws_some: bool = False
    """Whether a step draws `meta_train_domains` sources, though it holds none out."""
    trains_extractor: bool = False
    """Whether it has nothing to do when every stage is frozen."""
    fixed_features: bool = False
    """Whether it works on a pretrained backbone's features, all frozen, or else on the pixels."""
    single_device: str = ""
    """Why it cannot run on several replicas, if it cannot."""
    check: Callable[[RunConfig], None] = lambda config: None
    """Raises `UserError` for any other settings that it cannot serve."""
