"""`load`: the model that `model` names."""

import os
from pathlib import Path
from typing import Any

from fc_tf.backbones import own
from fc_tf.backbones.build import BackboneSettings
from fc_tf.backbones.catalog import PRETRAINED, is_backbone
from fc_tf.data.config import DataConfig
from fc_tf.data.images.preprocess import Preprocess
from fc_tf.fitting.settings import DEFAULT_BACKBONE, ModelSettings
from fc_tf.model import storage
from fc_tf.model.card import Block, Card, is_export
from fc_tf.model.extractor import pretrained
from fc_tf.model.model import Model
from fc_tf.training.run_folder import RunFolder
from fc_tf.utils.errors import UserError, unknown
from fc_tf.utils.isolation import isolated_state
from fc_tf.utils.paths import local_path
from fc_tf.utils.settings import build


def load(
    model: Any = DEFAULT_BACKBONE,
    *,
    image_size: int = 0,
    weights: str = "",
    engine: str = "",
    cache_dir: str = "",
) -> Model:
    """Opens a run folder, a saved model, or a backbone, which gives features alone.

    A backbone is a name such as "siglip2_base", "hf:OWNER/NAME", a .keras file or a Keras model.
    `image_size` and `weights` apply to backbones only. Features are cached under `cache_dir`.
    `engine` is "auto" for speed, or "float32" for exactly the features that exports give.

    >>> fc_tf.load("classifier").predict("photos/street/red")["label"].unique().tolist()
    ['red']
    >>> fc_tf.load("resnet18", image_size=32).embed("photos/street/red").shape
    (4, 512)
    """
    with isolated_state():
        given = {"image_size": image_size, "weights": weights, "cache_dir": cache_dir or ""}
        settings = build(
            ModelSettings, {**given, "engine": engine, "model": name_of(model, cache_dir)}
        )
        return find_model(settings, at_once=True)


def name_of(model: Any, cache_dir: Any) -> str:
    """What `model` would be."""
    if own.is_keras_model(model):
        return own.as_file(model, DataConfig(cache_dir=os.fspath(cache_dir or "")).cache_root)
    if not isinstance(model, str | os.PathLike):
        raise UserError(
            f"model must be a name, a path or a Keras model, not {type(model).__name__}"
        )
    return str(os.fspath(model))


def find_model(settings: ModelSettings, at_once: bool = False) -> Model:
    """Unless `at_once`, it is checked without importing TensorFlow or downloading weights."""
    return _find(settings, at_once).on_engine(settings.engine)


def _find(settings: ModelSettings, at_once: bool) -> Model:
    name = settings.model
    path = local_path(name, "model")
    if run := find_run(name):
        if not is_export(run.export):
            raise UserError(f"{path} has no export; finish the run, or train it with `export=true`")
        return _stored(run.export, settings, at_once)
    if is_export(path):
        return _stored(path, settings, at_once)
    if is_backbone(name) and name != "lenet":
        return from_backbone(settings)
    if path.exists():
        raise UserError(f"`model={path}` is neither a run folder nor a SavedModel that fc_tf wrote")
    if len(path.parts) > 1:
        raise UserError(f"`model={path}` does not exist")
    raise unknown("`model` folder or backbone", name, PRETRAINED)


def find_run(name: str) -> RunFolder | None:
    folder = RunFolder(local_path(name, "model"))
    return folder if folder.config.is_file() else None


def from_backbone(settings: ModelSettings) -> Model:
    backbone = BackboneSettings.choose(settings.model, settings.image_size, settings.weights)
    card = Card(blocks=(Block.of(backbone),))
    preprocess = Preprocess(backbone.image_size)
    return Model(preprocess, pretrained(backbone), card=card, cache=settings.cache)


def _stored(export: Path, settings: ModelSettings, at_once: bool) -> Model:
    model = storage.read(export, settings.cache, at_once)
    size = model.preprocess.size
    if settings.weights or settings.image_size not in (0, size):
        raise UserError(
            f"{settings.model} has its own weights and image size ({size}); "
            "leave out `weights` and `image_size`"
        )
    return model
