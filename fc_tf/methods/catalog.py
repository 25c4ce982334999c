"""Every method's settings, search ranges and requirements. Imports no TensorFlow."""

import math
import pkgutil
from dataclasses import dataclass

from fc_tf.backbones.catalog import find_backbone
from fc_tf.methods.config import RunConfig
from fc_tf.methods.entry import LogUniform, MethodEntry, OneOf
from fc_tf.utils.errors import UserError, unknown
from fc_tf.utils.settings import Settings, setting

_MAX_CRITIC_WEIGHTS = 100_000_000


@dataclass(frozen=True)
class FeatureCriticSettings:
    critic: str = setting(
        "norm",
        "mlp and flatten are the paper's, and bring its defaults",
        choices=("norm", "mlp", "flatten"),
    )
    critic_width: int = setting(100, "the critic's hidden units", minimum=1, maximum=8192)
    critic_learning_rate: float = setting(1e-3, "the critic's step size; 0 leaves it as it starts")
    auxiliary_weight: float = setting(1.0, "weight of the critic's loss")
    meta_scale: float = setting(1.0, "scale of the meta-loss; Adam and AMSGrad all but undo it")
    meta_gradient: str = setting(
        "first_order", "first_order leaves out the virtual step", choices=("exact", "first_order")
    )
    virtual_step: str = setting(
        "scheduled", "fixed keeps it at `learning_rate`", choices=("scheduled", "fixed")
    )
    meta_every: int = setting(10, "update the critic every this many steps", minimum=1)
    pretrain_share: float = setting(0.0, "share of the steps, at the start, of AGG", maximum=1)
    warmup_share: float = setting(0.0, "share of the steps that train the critic alone", maximum=1)
    finetune_share: float = setting(
        0.0, "share of the steps, at the end, on all sources with the critic fixed", maximum=1
    )


def _papers_defaults(settings: Settings) -> Settings:
    """The paper's critics train as in the paper. They do not scale themselves to the backbone."""
    if settings.get("critic") not in ("mlp", "flatten"):
        return {}
    return {
        "meta_gradient": "exact",
        "meta_every": 1,
        "critic_learning_rate": 1e-4,
        # The authors' weight for photographs. At 1, a new critic outweighs the supervised loss.
        "auxiliary_weight": 0.01 if find_backbone(settings["backbone"]).pretrained else 1.0,
    }


def _check_feature_critic(config: RunConfig) -> None:
    settings = config.method_settings
    if math.fsum([settings.pretrain_share, settings.warmup_share, settings.finetune_share]) > 1:
        raise UserError(
            "`pretrain_share`, `warmup_share` and `finetune_share` add up to more than 1; lower one"
        )
    weights = find_backbone(config.backbone).width ** 2 * settings.critic_width
    if settings.critic == "flatten" and weights > _MAX_CRITIC_WEIGHTS:
        raise UserError(
            f"`critic=flatten` would need {weights:,} weights on {config.backbone}, over the limit "
            f"of {_MAX_CRITIC_WEIGHTS:,}; use `critic=mlp` or a smaller `critic_width`"
        )


@dataclass(frozen=True)
class CrossGradSettings:
    crossgrad_step: float = setting(10.0, "step along the clipped input gradient")
    crossgrad_share: float = setting(0.5, "weight of the moved images", maximum=1)


@dataclass(frozen=True)
class MetaRegSettings:
    metareg_strength: float = setting(1e-4, "where each weight's penalty starts", minimum=1e-12)
    metareg_learning_rate: float = setting(0.01, "step size of the penalties' logarithms")
    metareg_share: float = setting(0.33, "share of the steps that learn the penalty", maximum=0.9)


@dataclass(frozen=True)
class ReptileSettings:
    reptile_step_ratio: float = setting(10.0, "the inner step size, in learning rates")


@dataclass(frozen=True)
class MldgSettings:
    mldg_weight: float = setting(1.0, "weight of the meta-test loss")
    mldg_step_ratio: float = setting(1.0, "the virtual step size, in learning rates")


@dataclass(frozen=True)
class DannSettings:
    dann_weight: float = setting(1.0, "weight of the reversed gradient")


@dataclass(frozen=True)
class CiddgSettings:
    ciddg_weight: float = setting(0.1, "weight of the reversed gradients")


@dataclass(frozen=True)
class DicaSettings:
    dica_limit: int = setting(3000, "most images in the kernel", minimum=4, maximum=10_000)
    dica_ridge: float = setting(0.1, "the regulariser lambda", minimum=1e-6)


@dataclass(frozen=True)
class DMtaeSettings:
    d_mtae_width: int = setting(500, "hidden units", minimum=1, maximum=8192)
    d_mtae_corruption: float = setting(0.3, "share of the inputs set to zero", maximum=0.99)
    d_mtae_learning_rate: float = setting(3e-3, "Adam's step size")


@dataclass(frozen=True)
class DsnSettings:
    dsn_reconstruction: float = setting(0.1, "weight of the reconstruction loss")
    dsn_difference: float = setting(0.05, "weight of the shared and private features' overlap")
    dsn_similarity: float = setting(0.25, "weight of the reversed gradient")


@dataclass(frozen=True)
class TfCnnSettings:
    tf_cnn_rank: int = setting(2, "rank along the domains", minimum=2, maximum=16)


@dataclass(frozen=True)
class CoralSettings:
    coral_weight: float = setting(1.0, "weight of the penalty")


@dataclass(frozen=True)
class MixupSettings:
    mixup_alpha: float = setting(0.2, "concentration of the blend's beta law", minimum=0.01)


@dataclass(frozen=True)
class GroupDroSettings:
    dro_step_size: float = setting(0.01, "step size of the domains' weights")


@dataclass(frozen=True)
class IrmSettings:
    irm_weight: float = setting(1.0, "the penalty's full weight")
    irm_delay: float = setting(0.33, "share of the steps with a weight of 1", maximum=1)


@dataclass(frozen=True)
class VrexSettings:
    vrex_weight: float = setting(10.0, "the penalty's full weight")
    vrex_delay: float = setting(0.33, "share of the steps with a weight of 1", maximum=1)


@dataclass(frozen=True)
class MixStyleSettings:
    mixstyle_alpha: float = setting(0.1, "concentration of the blend's beta law", minimum=0.01)
    mixstyle_probability: float = setting(0.5, "chance that a layer mixes in a step", maximum=1)


@dataclass(frozen=True)
class SpreadSettings:
    spread_weight: float = setting(0.02, "weight of the penalty; a pretrained backbone bears 0.5")


def _check_swad(config: RunConfig) -> None:
    if config.averaging != "swad":
        raise UserError(
            f"`method=swad` clashes with `averaging={config.averaging}`; set it to swad"
        )


def _metareg(implementation: str, summary: str, on_head: bool = False) -> MethodEntry:
    return MethodEntry(
        f"fc_tf.methods.metareg:{implementation}",
        summary,
        MetaRegSettings,
        search={"metareg_strength": LogUniform(1e-6, 1e-3)},
        min_sources=2,
        meta_test=True,
        shared_classes=on_head,
        trains_extractor=not on_head,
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
        defaults_given=_papers_defaults,
        min_sources=2,
        meta_test=True,
        trains_extractor=True,
        check=_check_feature_critic,
    ),
    "agg": MethodEntry(
        "fc_tf.methods.agg:Agg", "plain training on the pooled sources", draws_some=True
    ),
    "agg_all_sources": MethodEntry(
        "fc_tf.methods.agg:AggOnAllSources", "AGG, with every source in every step"
    ),
    "crossgrad": MethodEntry(
        "fc_tf.methods.crossgrad:CrossGrad",
        "trains on images moved towards other domains",
        CrossGradSettings,
        search={"crossgrad_step": LogUniform(1, 100)},
        min_sources=2,
    ),
    "metareg": _metareg("MetaReg", "learns an L1 penalty on the head", on_head=True),
    "metareg_extractor": _metareg("MetaRegExtractor", "learns an L1 penalty on the extractor"),
    "metareg_last_layer": _metareg("MetaRegLastLayer", "learns an L1 penalty on its last layer"),
    "reptile": MethodEntry(
        "fc_tf.methods.reptile:Reptile",
        "moves to where SGD through the domains in turn would lead",
        ReptileSettings,
        search={"reptile_step_ratio": LogUniform(1, 100)},
        min_sources=2,
    ),
    "mldg": MethodEntry(
        "fc_tf.methods.mldg:Mldg",
        "a step on some domains must help the others",
        MldgSettings,
        search={"mldg_weight": LogUniform(0.1, 10), "mldg_step_ratio": LogUniform(1, 100)},
        min_sources=2,
        meta_test=True,
    ),
    "dann": MethodEntry(
        "fc_tf.methods.dann:Dann",
        "features that fool a domain discriminator",
        DannSettings,
        search={"dann_weight": LogUniform(0.01, 10)},
        min_sources=2,
        trains_extractor=True,
    ),
    "ciddg": MethodEntry(
        "fc_tf.methods.ciddg:Ciddg",
        "features that fool a domain discriminator for each class",
        CiddgSettings,
        search={"ciddg_weight": LogUniform(0.001, 1)},
        min_sources=2,
        shared_classes=True,
        trains_extractor=True,
    ),
    "dica": MethodEntry(
        "fc_tf.methods.dica:Dica",
        "kernel components that hide the domain, and an SVM",
        DicaSettings,
        search={"dica_ridge": LogUniform(0.001, 10)},
        min_sources=2,
        shared_classes=True,
        fixed_features=True,
        single_device="it is one eigenproblem, with no steps to share",
    ),
    "d_mtae": MethodEntry(
        "fc_tf.methods.d_mtae:DMtae",
        "an autoencoder from each domain to every other, and an SVM",
        DMtaeSettings,
        search={"d_mtae_corruption": OneOf((0.1, 0.3, 0.5))},
        min_sources=2,
        shared_classes=True,
        fixed_features=True,
    ),
    "dsn": MethodEntry(
        "fc_tf.methods.dsn:Dsn",
        "separates shared from private features",
        DsnSettings,
        search={"dsn_reconstruction": LogUniform(0.01, 1), "dsn_similarity": LogUniform(0.03, 1)},
        min_sources=2,
        min_batch_size=2,
        trains_extractor=True,
    ),
    "tf_cnn": MethodEntry(
        "fc_tf.methods.tf_cnn:TfCnn",
        "low-rank weights for each domain on top of shared ones",
        TfCnnSettings,
        search={"tf_cnn_rank": OneOf((2, 3, 4))},
        min_sources=2,
        trains_extractor=True,
    ),
    "coral": MethodEntry(
        "fc_tf.methods.coral:Coral",
        "matches the domains' feature means and covariances",
        CoralSettings,
        search={"coral_weight": LogUniform(0.1, 10)},
        min_sources=2,
        min_batch_size=2,
        trains_extractor=True,
    ),
    "mixup": MethodEntry(
        "fc_tf.methods.mixup:Mixup",
        "trains on blends of two domains' images",
        MixupSettings,
        search={"mixup_alpha": LogUniform(0.1, 10)},
        min_sources=2,
    ),
    "group_dro": MethodEntry(
        "fc_tf.methods.group_dro:GroupDro",
        "gives the worst domains more weight",
        GroupDroSettings,
        search={"dro_step_size": LogUniform(0.001, 0.1)},
        min_sources=2,
    ),
    "irm": MethodEntry(
        "fc_tf.methods.irm:Irm",
        "one classifier must be the best for every domain",
        IrmSettings,
        search={"irm_weight": LogUniform(0.1, 1e5)},
        min_sources=2,
        min_batch_size=2,
    ),
    "vrex": MethodEntry(
        "fc_tf.methods.vrex:Vrex",
        "penalises the variance of the domains' losses",
        VrexSettings,
        search={"vrex_weight": LogUniform(0.1, 1e5)},
        min_sources=2,
    ),
    "mixstyle": MethodEntry(
        "fc_tf.methods.mixstyle:MixStyle",
        "blends the images' channel statistics after stages 1 and 2",
        MixStyleSettings,
        search={"mixstyle_alpha": LogUniform(0.1, 1)},
        min_sources=2,
    ),
    "swad": MethodEntry(
        "fc_tf.methods.agg:Agg",
        "AGG, averaged over the steps where validation loss is low",
        defaults={"averaging": "swad", "eval_every": 50},
        draws_some=True,
        check=_check_swad,
    ),
    "spread": MethodEntry(
        "fc_tf.methods.spread:Spread",
        "keeps the features from collapsing, so that new classes stay apart",
        SpreadSettings,
        search={"spread_weight": LogUniform(0.005, 1)},
        draws_some=True,
        min_batch_size=2,
        trains_extractor=True,
    ),
}


def find_method(name: str) -> MethodEntry:
    """A built-in method by name, or a user's own by "package.module:ENTRY"."""
    if ":" not in name:
        if name not in METHODS:
            raise unknown("`method`", name, METHODS)
        return METHODS[name]
    try:
        entry = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"`method={name}`: {error}; install it or add it to PYTHONPATH") from None
    if not isinstance(entry, MethodEntry):
        raise UserError(f"`method={name}` must name an fc_tf.MethodEntry")
    return entry
