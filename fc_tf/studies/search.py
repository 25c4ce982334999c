"""The settings of each trial of a random search."""

import random
from collections.abc import Container
from typing import Any

from fc_tf.methods.catalog import find_method
from fc_tf.methods.config import RunConfig
from fc_tf.methods.entry import LogUniform

SELECTION_RULES = ("last", "source_validation", "leave_one_source_out", "oracle")
_OPTIMIZER_FACTORS = {"learning_rate": LogUniform(1 / 3, 3), "weight_decay": LogUniform(0.1, 10)}
RANGES = ("factors", "domainbed")
_DOMAINBED = {
    "learning_rate": LogUniform(1e-5, 3e-4),
    "weight_decay": LogUniform(1e-6, 1e-2),
    "batch_size": LogUniform(8, 45.4),
}


def draw_trial(config: RunConfig, trial: int, pinned: Container[str], kind: str) -> dict[str, Any]:
    """What a trial changes in `config`. `pinned` are the settings that define the variant.

    `kind` is one of `RANGES`.
    """
    if trial == 0:
        return {}

    def rng(name: str) -> random.Random:
        # A stream for each setting gives every method the same draws of those they share.
        return random.Random(f"{trial}/{name}")

    ranges = {**find_method(config.method).search, **(_DOMAINBED if kind == "domainbed" else {})}
    drawn = {name: ranges[name].sample(rng(name)) for name in ranges if name not in pinned}
    if kind == "factors":
        for name, factor in _OPTIMIZER_FACTORS.items():
            drawn[name] = float(f"{getattr(config, name) * factor.sample(rng(name)):.3g}")
    elif "batch_size" in drawn:
        drawn["batch_size"] = drawn["meta_batch_size"] = int(drawn["batch_size"])
    return drawn
