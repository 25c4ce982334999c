"""What `--model` names, found and checked without importing TensorFlow."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from fc_tf.core.config import DataConfig, RunConfig
from fc_tf.core.errors import UserError, unknown
from fc_tf.core.quiet import load_tensorflow
from fc_tf.core.run_folder import RunFolder
from fc_tf.core.settings import Settings, declared, setting
from fc_tf.inference.description import Description, is_export
from fc_tf.models.backbones.catalog import BACKBONES
from fc_tf.models.backbones.weights import REPOSITORIES, locate_weights
from fc_tf.runs.resolve import make_config

if TYPE_CHECKING:
    from fc_tf.inference.model import Model

PRETRAINED = [name for name, entry in BACKBONES.items() if entry.pretrained]


@dataclass(frozen=True)
class ModelOptions:
    """The flags of every command that takes a model."""

    model: str = setting(
        "dinov2_small", f"a run folder, a SavedModel folder, or one of {', '.join(PRETRAINED)}"
    )
    image_size: int = setting(0, "a backbone's input side; 0 is its default", maximum=1024)
    weights: str = setting("", "a backbone's weights file, in place of the published one")
    overwrite: bool = setting(False, "replace --out if it exists")


@dataclass(frozen=True)
class ModelSource:
    description: Description
    origin: Path | RunConfig
    """A SavedModel folder, or the settings of a pretrained backbone."""
    run: RunFolder | None = None

    def data_config(self, settings: Settings) -> RunConfig:
        """The data to evaluate on, at the model's size: what the flags name, or else the run's."""
        if not settings.keys() & {"dataset", "data_dir"}:
            if self.run is None:
                raise UserError("--data_dir is missing; name a folder of <domain>/<class>/<image>")
            settings = {**self.run.read_settings(), **settings}
        names = declared(DataConfig).keys() - {"image_size"}
        data = {name: value for name, value in settings.items() if name in names}
        config = make_config(data, backbone="lenet")
        return replace(config, image_size=self.description.image_size)

    def was_trained_on(self, config: RunConfig, domain: str) -> bool:
        trained = self.run.read_settings() if self.run else {}
        if (trained.get("dataset"), trained.get("data_dir")) != (config.dataset, config.data_dir):
            return False
        return domain in (trained["sources"] or [domain]) and domain not in trained["target"]

    def load(self) -> "Model":
        load_tensorflow()
        from fc_tf.inference.model import Model

        if isinstance(self.origin, Path):
            return Model.load(self.origin)

        from fc_tf.models.backbones.base import Predictor
        from fc_tf.models.backbones.build import build_backbone

        backbone = build_backbone(self.origin)
        return Model.from_predictor(Predictor(backbone.normalize, backbone.stages))


def find_model(options: ModelOptions) -> ModelSource:
    path = Path(os.path.expanduser(options.model))
    if RunFolder(path).config.is_file():
        if not is_export(RunFolder(path).export):
            raise UserError(f"{path} has no export; finish the run, or train it with --export=true")
        return _exported(RunFolder(path).export, options, RunFolder(path))
    if is_export(path):
        return _exported(path, options)
    if options.model in PRETRAINED:
        size = {"image_size": options.image_size} if options.image_size else {}
        config = make_config(
            size, backbone=options.model, dataset="folder", weights=options.weights
        )
        if options.weights or options.model not in REPOSITORIES:
            locate_weights(config.backbone, config.weights)  # A download can wait; a typo cannot.
        return ModelSource(Description(config.image_size), config)
    if path.exists():
        raise UserError(f"--model={path} is neither a run folder nor a SavedModel that fc_tf wrote")
    if len(path.parts) > 1:
        raise UserError(f"--model={path} does not exist")
    raise unknown("--model folder or backbone", options.model, PRETRAINED)


def _exported(export: Path, options: ModelOptions, run: RunFolder | None = None) -> ModelSource:
    description = Description.read(export)
    if options.weights or options.image_size not in (0, description.image_size):
        raise UserError(
            f"{options.model} has its own weights and image size ({description.image_size}); "
            "leave out --weights and --image_size"
        )
    return ModelSource(description, export, run)
