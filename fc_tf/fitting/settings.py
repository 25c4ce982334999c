"""What `load` and `fit` are told, under the names of their flags."""

import os
from dataclasses import dataclass, fields

from fc_tf.data.config import DATASETS, DataConfig, ReadingConfig
from fc_tf.fitting.budgets import BUDGETS
from fc_tf.methods.loss_file import LearnedLoss, find_learned, names_a_file
from fc_tf.model.engines.choice import ENGINES
from fc_tf.model.feature_cache import FeatureCache
from fc_tf.utils.errors import UserError
from fc_tf.utils.settings import declared, setting

AUTO = "auto"
DEFAULT_BACKBONE = "dinov2_small"
MODELS = "a run folder, a SavedModel folder, a backbone's name, hf:OWNER/NAME or a .keras file"


@dataclass(frozen=True)
class ModelSettings:
    model: str = setting(DEFAULT_BACKBONE, MODELS)
    image_size: int = setting(0, "a backbone's input side; 0 is its default", maximum=1024)
    weights: str = setting("", "a file or hf:OWNER/NAME, in place of a backbone's own weights")
    cache_dir: str = setting("", "where features are cached, if not in the user's cache")
    engine: str = setting(
        "",
        "what runs the network; float32 is exact, and the default for ResNets and dinov2_small",
        choices=("", *ENGINES),
    )

    @property
    def files(self) -> tuple[str, ...]:
        """Those that the model may be read from, which no output may replace."""
        return tuple(name for name in (self.model, self.weights) if os.path.isfile(name))

    @property
    def cache(self) -> FeatureCache:
        return FeatureCache(DataConfig(cache_dir=self.cache_dir).cache_root)


@dataclass(frozen=True)
class FitSettings(ReadingConfig, ModelSettings):
    model: str = setting(
        "", f"{AUTO}, {MODELS}; by default {AUTO}, or with `images` {DEFAULT_BACKBONE}"
    )
    budget: str = setting("default", "the time that `model=auto` may take", choices=tuple(BUDGETS))
    data_dir: str = setting("", "several sources: <domain>/<class>/<image>, or a label file")
    images: str = setting("", "one source: <class>/<image>; one image a class is enough")
    target: tuple[str, ...] = setting((), "domains that are held out, and only scored")
    sources: tuple[str, ...] = setting((), "domains to learn from, if not all the others")
    dataset: str = setting("folder", "the kind of data in `data_dir`", choices=DATASETS)
    seed: int = setting(0, "decides the order in which fine-tuning sees the images")
    loss: str = setting("", "a file from learn_loss, to fit the heads with")

    @property
    def learned_loss(self) -> LearnedLoss | None:
        if self.loss not in ("", "itl") and not names_a_file(self.loss):
            raise UserError(f"`loss={self.loss}` is no file; fit takes a file from learn_loss")
        return find_learned(self.loss) if self.loss else None

    @property
    def data_config(self) -> DataConfig:
        names = declared(DataConfig).keys() - {"image_size"}
        shared = {f.name: getattr(self, f.name) for f in fields(self) if f.name in names}
        if self.target == ("none",):
            shared["target"] = ()
        return DataConfig(**shared)
