"""What the commands that take a model have in common."""

import logging
from dataclasses import dataclass
from pathlib import Path

from fc_tf.data.readers.walk import find_images
from fc_tf.model.engines import FLOAT32
from fc_tf.model.load import ModelSettings
from fc_tf.model.model import Model
from fc_tf.utils.errors import UserError
from fc_tf.utils.files import local_path
from fc_tf.utils.hardware import tensorflow_device
from fc_tf.utils.settings import setting

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModelOptions(ModelSettings):
    overwrite: bool = setting(False, "replace --out if it exists")


def input_images(images: str) -> list[Path]:
    if not images:
        raise UserError("--images is missing; name a file or folder of images")
    paths = find_images(local_path(images, "images"))
    if not paths:
        raise UserError(f"--images={images} holds no images")
    return paths


def require_some(readable: int, images: str) -> None:
    if not readable:
        raise UserError(f"none of the files in --images={images} could be read as an image")


def name_engine(model: Model) -> None:
    engine = model.chosen_engine
    log.info("engine: %s, on %s", engine, tensorflow_device() if engine == FLOAT32 else "the CPU")
