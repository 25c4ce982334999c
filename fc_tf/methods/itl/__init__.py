"""ITL's search for a loss, as two methods of the trainer: on small models, and on a linear head.

This file holds their settings, and imports no TensorFlow.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from fc_tf.methods.loss_file import MAX_ORDER
from fc_tf.utils.settings import setting

MAX_IMAGES_A_SOURCE = 1000


@dataclass(frozen=True)
class SearchConfig:
    steps: int = setting(60, "outer steps; 0 writes the starting loss", maximum=1_000_000)
    order: int = setting(4, "the Taylor polynomial's order", minimum=2, maximum=MAX_ORDER)
    shift: str = setting(
        "hard",
        "hard trains on one source and scores the rest; easy is the reverse",
        choices=("hard", "easy"),
    )
    hidden_units: int = setting(
        -1, "of the inner models; 0 is linear, -1 is 64 on pixels and 0 on features", minimum=-1
    )
    burn_in_steps: int = setting(600, "inner steps before the first outer one")
    inner_steps: int = setting(30, "inner steps between outer ones", minimum=1)
    inner_batch_size: int = setting(32, "examples in an inner step", minimum=1, maximum=4096)
    inner_learning_rate: float = setting(3e-3, "Adam's step size in the inner problem")
    outer_learning_rate: float = setting(0.01, "Adam's step size for the coefficients")
    inner_weight_decay: float = setting(1e-4, "L2 penalty in the inner problem")
    solver: str = setting(
        "neumann", "for the inverse Hessian", choices=("neumann", "conjugate_gradient")
    )
    solver_terms: int = setting(15, "terms of the series, or iterations", minimum=1, maximum=1000)
    damping: float = setting(1e-3, "added to the Hessian's diagonal")
    sign_agreement: bool = setting(False, "drop what the folds' hypergradients disagree on")


FOR_SMALL_MODELS = (
    *("hidden_units", "burn_in_steps", "inner_steps", "inner_batch_size", "inner_learning_rate"),
    *("inner_weight_decay", "solver", "sign_agreement"),
)
"""The search on a model's features solves its heads outright, and reads none of these."""


@dataclass(frozen=True)
class SearchSettings:
    """The `settings` of both methods."""

    search: SearchConfig
    sets: Sequence[range]
    """The positions of each data set's sources."""
