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
    """A range for random search, sampled evenly in the logarithm.

    Args:
        low: The least value, above 0.
        high: The greatest value.
    """

    low: float
    high: float

    def sample(self, rng: random.Random) -> float:
        return float(f"{math.exp(rng.uniform(math.log(self.low), math.log(self.high))):.3g}")


@dataclass(frozen=True)
class OneOf:
    """The values that random search picks among.

    Args:
        values: Each is as likely as any other.
    """

    values: tuple[Any, ...]

    def sample(self, rng: random.Random) -> Any:
        return rng.choice(self.values)


@dataclass(frozen=True)
class NoSettings:
    pass


@dataclass(frozen=True)
class MethodEntry:
    """What is known of a method before its class is imported.

    Args:
        implementation: The `Method` subclass as "module:Class", imported only when training starts.
        summary: One line for the help.
        settings: A frozen dataclass of `setting` fields; each is a keyword and a flag.
        search: Ranges of its own settings for random search; every method also searches the
            optimizer's.
        defaults: General settings that this method changes, where the user gives none.
        min_sources: The fewest source domains that it can train on.
        min_batch_size: The smallest `batch_size` that it can train with.
        shared_classes: Whether every source must have the same classes.
        meta_test: Whether each step holds out `meta_test_domains` besides those it trains on.
        draws_some: Whether a step draws `meta_train_domains` sources, though it holds none out.
        trains_extractor: Whether it has nothing to do when every stage is frozen.
        fixed_features: Whether it works on a pretrained backbone's features, all frozen, or else on
            the pixels.
        single_device: Why it cannot run on several replicas, if it cannot.
        check: Raises `UserError` for any other settings that it cannot serve.
        defaults_given: From the run's other settings, defaults that depend on them.
    """

    implementation: str
    summary: str
    settings: type = NoSettings
    search: Mapping[str, LogUniform | OneOf] = field(default_factory=dict)
    defaults: Settings = field(default_factory=dict)
    min_sources: int = 1
    min_batch_size: int = 1
    shared_classes: bool = False
    meta_test: bool = False
    draws_some: bool = False
    trains_extractor: bool = False
    fixed_features: bool = False
    single_device: str = ""
    check: Callable[[RunConfig], None] = lambda config: None
    defaults_given: Callable[[Settings], Settings] = lambda settings: {}
