"""Every method's settings, search ranges and requirements. Imports no TensorFlow."""

import pkgutil
from dataclasses import dataclass

from fc_tf.config import RunConfig
from fc_tf.errors import UserError, unknown
from fc_tf.methods.entry import LogUniform, MethodEntry
from fc_tf.models.catalog import BACKBONES
from fc_tf.settings import setting

_MOST_CRITIC_WEIGHTS = 100_000_000


@dataclass(frozen=True)
class FeatureCriticSettings:
    critic: str = setting("mlp", "set embedding or covariance", choices=("mlp", "flatten"))
    critic_width: int = setting(100, "the critic's hidden units", minimum=1, maximum=8192)
    critic_learning_rate: float = setting(1e-4, "the critic's step size; 0 leaves it as it starts")
    auxiliary_weight: float = setting(1.0, "weight of the critic's loss")
    meta_scale: float = setting(1.0, "scale of the meta-loss")
    meta_gradient: str = setting(
        "exact", "first_order leaves out the virtual step", choices=("exact", "first_order")
    )
    meta_every: int = setting(1, "update the critic every this many steps", minimum=1)
    warmup_share: float = setting(0.0, "share of the steps that train the critic alone", maximum=1)
    finetune_share: float = setting(
        0.0, "share of the steps, at the end, on all sources with the critic fixed", maximum=1
    )


def _check_feature_critic(config: RunConfig) -> None:
    settings = config.method_settings
    if settings.warmup_share + settings.finetune_share > 1:
        raise UserError("--warmup_share and --finetune_share add up to more than 1; lower one")
    weights = BACKBONES[config.backbone].width ** 2 * settings.critic_width
    if settings.critic == "flatten" and weights > _MOST_CRITIC_WEIGHTS:
        raise UserError(
            f"--critic=flatten would need {weights:,} weights on {config.backbone}, over the limit "
            f"of {_MOST_CRITIC_WEIGHTS:,}; use --critic=mlp or a smaller --critic_width"
        )


METHODS = {
    "feature_critic": MethodEntry(
        "fc_tf.methods.feature_critic:FeatureCritic",
        "a critic of the features, trained by meta-gradient, adds a loss",
        FeatureCriticSettings,
        search={
            "auxiliary_weight": LogUniform(0.01, 100),
            "critic_learning_rate": LogUniform(1e-5, 1e-3),
        },
        min_sources=2,
        meta_test=True,
        trains_extractor=True,
        check=_check_feature_critic,
    ),
    "agg": MethodEntry("fc_tf.methods.agg:Agg", "plain training on the pooled sources"),
}


def find_method(name: str) -> MethodEntry:
    """A built-in method by name, or a user's own by "package.module:ENTRY"."""
    if ":" not in name:
        if name not in METHODS:
            raise unknown("--method", name, METHODS)
        return METHODS[name]
    try:
        entry = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"--method={name}: {error}; install it or add it to PYTHONPATH") from None
    if not isinstance(entry, MethodEntry):
        raise UserError(f"--method={name} must name an fc_tf.MethodEntry")
    return entry
