"""What `fit` is told, under the names of its flags."""

import logging
from dataclasses import dataclass, fields, replace
from typing import Any

from fc_tf.data.config import DATASETS, DataConfig, ReadingConfig
from fc_tf.data.dataset import Partition, read
from fc_tf.fitting.descriptions import Classes, Descriptions, read_descriptions
from fc_tf.methods.loss_file import LearnedLoss, find_learned, names_a_file
from fc_tf.model.load import AUTO, BUDGETS, MODELS, ModelSettings, auto_backbone, find_model
from fc_tf.model.model import Model
from fc_tf.utils.errors import UserError
from fc_tf.utils.settings import declared, setting

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FitSettings(ReadingConfig, ModelSettings):
    model: str = setting(AUTO, f"{AUTO}, {MODELS}")
    budget: str = setting("default", "the time that `model=auto` may take", choices=tuple(BUDGETS))
    data_dir: str = setting("", "several sources: <domain>/<class>/<image>, or a label file")
    images: str = setting("", "one source: <class>/<image>; one image a class is enough")
    target: tuple[str, ...] = setting((), "domains that are held out, and only scored")
    sources: tuple[str, ...] = setting((), "domains to learn from, if not all the others")
    dataset: str = setting("folder", "the kind of data in `data_dir`", choices=DATASETS)
    seed: int = setting(0, "decides the simulated shifts")
    loss: str = setting("", "a file from learn_loss, to fit the heads with")

    @property
    def learned_loss(self) -> LearnedLoss | None:
        if self.loss not in ("", "itl") and not names_a_file(self.loss):
            raise UserError(f"`loss={self.loss}` is no file; fit takes a file from learn_loss")
        return find_learned(self.loss) if self.loss else None

    def descriptions(self, classes: Classes | None) -> Descriptions:
        descriptions = read_descriptions(classes)
        if descriptions and self.model != AUTO:
            raise UserError(f"only `model={AUTO}` reads words; leave out `classes`, or `model`")
        return descriptions

    def partition(self, data: Any = None, labels: Any = None, **others: Any) -> Partition:
        """The sources and targets of what `read` takes; by default, of `data_dir` or `images`."""
        names = declared(DataConfig).keys() - {"image_size"}
        target = () if self.target == ("none",) else self.target
        shared = {f.name: getattr(self, f.name) for f in fields(self) if f.name in names}
        config = replace(DataConfig(**shared), target=target)
        dataset = read(data, labels, config=config, **{"images": self.images or None, **others})
        partition = dataset.partition(target, self.sources)
        if dataset.layout:
            log.info("%s", dataset.layout)
        for warning in partition.warnings:
            log.warning("%s", warning)
        return partition

    def base(self, given: Model | None = None) -> Model | None:
        """The model to put a head on, which is `given` or else named; None for `auto`."""
        if self.model == AUTO:
            if self.image_size:
                raise UserError(
                    f"`model={AUTO}` has its own image sizes; "
                    "leave out `image_size`, or name a backbone as `model`"
                )
            auto_backbone(self.budget, self.weights)  # Refuses bad `weights` before any work.
            return None
        if self.budget != FitSettings.budget:
            raise UserError(f"`budget` is for `model={AUTO}`; use that, or leave it out")
        if given is None:
            return find_model(self)
        if self.weights or self.image_size:
            raise UserError("a Model is used as it is; leave out `weights` and `image_size`")
        given = replace(given, cache=self.cache) if self.cache_dir else given
        return given.on_engine(self.engine or given.engine)
