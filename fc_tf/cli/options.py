"""What the commands that take a model have in common."""

import logging
from collections.abc import Callable, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from fc_tf.data.readers.walk import find_images
from fc_tf.model.engines import ON_TENSORFLOW
from fc_tf.model.load import ModelSettings
from fc_tf.model.model import Model
from fc_tf.utils.errors import UserError
from fc_tf.utils.files import local_path
from fc_tf.utils.hardware import tensorflow_device
from fc_tf.utils.settings import setting

log = logging.getLogger(__name__)

Paths = TypeVar("Paths", bound=Sized)


@dataclass(frozen=True)
class ModelOptions(ModelSettings):
    overwrite: bool = setting(False, "replace --out if it exists")


def input_images(images: str) -> list[Path]:
    return search_images(images, find_images)


def search_images(images: str, search: Callable[[Path], Paths]) -> Paths:
    if not images:
        raise UserError("--images is missing; name a file or folder of images")
    paths = search(local_path(images, "images"))
    if not paths:
        raise UserError(f"--images={images} holds no images")
    return paths


def require_some(readable: int, images: str) -> None:
    if not readable:
        raise UserError(f"none of the files in --images={images} could be read as an image")


def name_engine(model: Model, cluster: str = "") -> None:
    engine = model.chosen_engine
    device = tensorflow_device() if engine in ON_TENSORFLOW else "the CPU"
    log.info("engine: %s, on %s", engine, f"the workers of {cluster}" if cluster else device)
