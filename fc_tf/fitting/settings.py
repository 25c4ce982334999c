"""What `load` and `fit` are told, under the names of their flags."""

from dataclasses import dataclass, fields

from fc_tf.data.config import DATASETS, DataConfig, ReadingConfig
from fc_tf.methods.loss_file import LearnedLoss, find_learned, names_a_file
from fc_tf.model.load import AUTO, BUDGETS, DEFAULT_BACKBONE, MODELS, ModelSettings
from fc_tf.utils.errors import UserError
from fc_tf.utils.settings import declared, setting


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
