"""Every setting of a run. A setting's name, default and help stand here and nowhere else.

The defaults are the paper's for Rotated MNIST; `fc_tf.training.resolve` layers others over them.
"""

from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

from fc_tf.data.config import DataConfig
from fc_tf.migrations import RELEASES
from fc_tf.utils.settings import Settings, declared, setting

T = TypeVar("T")


@dataclass(frozen=True)
class ModelConfig:
    """Model"""

    backbone: str = setting(
        "lenet",
        "lenet, resnet18, resnet50, alexnet, dinov2_small, dinov2_base, siglip2_base, "
        "hf:OWNER/NAME or a .keras file",
    )
    weights: str = setting("", "a file, hf:OWNER/NAME or random, in place of the published ones")
    frozen_stages: int = setting(0, "leading stages kept frozen; the stem counts with stage 1")
    init_from: str = setting("", "a run folder to take the starting weights from")
    head_init: str = setting(
        "random", "fitted starts from a head fitted to the features", choices=("random", "fitted")
    )
    defaults: str = setting(
        RELEASES[0],
        "the release whose defaults and presets apply; stored work finds its own",
        choices=RELEASES,
        neutral=True,
    )


@dataclass(frozen=True)
class TrainingConfig:
    """Training"""

    method: str = setting("feature_critic", "a method's name, or your own as package.module:ENTRY")
    loss: str = setting("ce", "ce, label_smoothing, sce, focal, itl, or the path of a loss.json")
    smoothing: float = setting(0.1, "the mass that label smoothing spreads", maximum=1)
    steps: int = setting(5000, "training steps, all phases together", maximum=10_000_000)
    batch_size: int = setting(32, "images per meta-train domain", minimum=1, maximum=4096)
    meta_batch_size: int = setting(32, "images per meta-test domain", minimum=1, maximum=4096)
    meta_train_domains: int = setting(1, "domains trained on per step; 0 is all but the held out")
    meta_test_domains: int = setting(1, "domains held out per step", minimum=1)
    steps_per_split: int = setting(1, "steps between draws of the domain split (T)", minimum=1)
    optimizer: str = setting("amsgrad", "the update rule", choices=("amsgrad", "adam", "sgd"))
    learning_rate: float = setting(1e-3, "step size of the extractor and heads")
    momentum: float = setting(0.9, "SGD's momentum", maximum=1)
    weight_decay: float = setting(5e-5, "L2 penalty, added to the gradient")
    lr_schedule: str = setting(
        "constant",
        "cosine rises for 5% of the steps, and falls to 0 by the last",
        choices=("constant", "cosine"),
    )
    lr_drop_steps: tuple[int, ...] = setting((), "steps at which the learning rate drops")
    lr_drop_factors: tuple[float, ...] = setting(
        (), "what the first learning rate is divided by from each of those steps", minimum=1
    )
    batch_norm: str = setting(
        "frozen",
        "batch normalises a ResNet's trained stages by each step's own statistics",
        choices=("frozen", "batch"),
    )
    averaging: str = setting("none", "weight averaging", choices=("none", "ema", "swad"))
    ema_decay: float = setting(0.99, "decay of the moving average", maximum=1)
    cache_prefix: bool = setting(True, "whether the frozen stages' outputs may be cached")
    cache_views: int = setting(0, "cache this many fixed augmented views of each image", maximum=64)


@dataclass(frozen=True)
class OutputConfig:
    """Evaluation and output"""

    run_dir: str = setting("", "the run's folder, if not a new one under runs/", neutral=True)
    selection: str = setting(
        "last", "which step's weights are kept", choices=("last", "source_validation")
    )
    probes: str = setting(
        "basic",
        "basic fits SVM and KNN on the target; full adds data fractions and K-shot",
        choices=("none", "basic", "full"),
    )
    export: bool = setting(True, "whether to write the SavedModel")
    log_every: int = setting(50, "steps between points of the curves", minimum=1)
    eval_every: int = setting(500, "steps between evaluations on the sources", minimum=1)
    checkpoint_every: int = setting(500, "steps between checkpoints", minimum=1, neutral=True)


@dataclass(frozen=True)
class MachineConfig:
    """Machine"""

    precision: str = setting(
        "auto",
        "auto is mixed on a GPU, float32 on a CPU",
        choices=("auto", "float32", "mixed_float16", "mixed_bfloat16"),
    )
    strategy: str = setting(
        "auto",
        "auto follows TF_CONFIG and the number of GPUs",
        choices=("auto", "single", "mirrored", "multi_worker"),
        neutral=True,
    )
    cpu_devices: int = setting(
        1, "split the CPU, to try mirrored without GPUs", minimum=1, maximum=64, neutral=True
    )
    threads: int = setting(
        0, "CPU threads; 0 suits the cores and the model", maximum=1024, neutral=True
    )
    xla: bool = setting(True, "whether XLA compiles the step on a single GPU", neutral=True)
    deterministic: bool = setting(
        False, "slower GPU kernels, whose results repeat bit for bit", neutral=True
    )
    steps_per_call: int = setting(50, "steps in one compiled call", minimum=1, neutral=True)


GROUPS = (DataConfig, ModelConfig, TrainingConfig, OutputConfig, MachineConfig)


@dataclass(frozen=True)
class RunConfig(MachineConfig, OutputConfig, TrainingConfig, ModelConfig, DataConfig):
    """A run, fully resolved. Make one with `fc_tf.make_config`."""

    method_settings: Any = None
    """An instance of the settings class in the method's catalogue entry."""
    given: Settings = field(default_factory=dict, compare=False, repr=False)
    """What `make_config` was given."""

    @property
    def channels(self) -> int:
        return 1 if (self.dataset, self.backbone) == ("rotated_mnist", "lenet") else 3

    @property
    def needs_validation(self) -> bool:
        return self.selection == "source_validation" or self.averaging == "swad"

    def part(self, kind: type[T]) -> T:
        """The dataclass `kind`, filled with the settings of its fields' names."""
        return kind(**{one.name: getattr(self, one.name) for one in fields(kind)})  # type: ignore[arg-type]

    def flat(self, *, neutral: bool = True) -> dict[str, Any]:
        """Every setting by flag name, as JSON holds it; `make_config` turns it back."""
        values = {}
        for owner in (self, self.method_settings):
            for name, one in declared(type(owner)).items():
                if neutral or not one.metadata["neutral"]:
                    value = getattr(owner, name)
                    values[name] = list(value) if isinstance(value, tuple) else value
        return values


RunConfig.__doc__ = f"{RunConfig.__doc__}\n\nArgs:\n" + "".join(
    f"    {name}: {one.metadata['help']}.\n" for name, one in declared(RunConfig).items()
)
