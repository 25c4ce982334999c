"""`load`: the model that a name, a path or a Keras model means."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from fc_tf.backbones import own
from fc_tf.backbones.build import BackboneSettings
from fc_tf.backbones.catalog import PRETRAINED, is_backbone
from fc_tf.data.images.preprocess import Preprocess
from fc_tf.model import engines, storage
from fc_tf.model.encoder import Encoder
from fc_tf.model.model import Model
from fc_tf.utils.cache import Cache, cache_root
from fc_tf.utils.errors import UserError, unknown
from fc_tf.utils.files import local_path
from fc_tf.utils.isolation import isolated_state
from fc_tf.utils.outputs import is_run
from fc_tf.utils.settings import build, setting

AUTO = "auto"
DEFAULT_BACKBONE = "dinov2_small"
MODELS = "a run folder, a SavedModel folder, a backbone's name, hf:OWNER/NAME or a .keras file"


class Budget(NamedTuple):
    backbone: str
    """One that reads class names."""
    image_size: int
    kept_rows: tuple[int, ...] = ()
    """If any, the input shrinks to so many patches a side: see `Encoder.thinned`."""


BUDGETS = {
    # SigLIP 2's position embeddings stand out at the ends of rows 2, 3, 10 and 11.
    "quick": Budget("siglip2_base", 224, kept_rows=(0, 2, 3, 5, 6, 7, 8, 10, 11, 13)),
    "default": Budget("siglip2_base", 224, kept_rows=(0, 1, 2, 3, 5, 6, 7, 8, 10, 11, 12, 13)),
    "best": Budget("siglip2_base", 224),
}


@dataclass(frozen=True)
class ModelSettings:
    model: str = setting(DEFAULT_BACKBONE, MODELS)
    image_size: int = setting(0, "a backbone's input side; 0 is its default", maximum=1024)
    weights: str = setting("", "a file, a folder or hf:OWNER/NAME, in place of the downloaded ones")
    cache_dir: str = setting("", "where features are cached, if not in the user's cache")
    engine: str = setting(
        "", "what runs the network, if not the model's own choice", choices=("", *engines.ENGINES)
    )

    @property
    def files(self) -> tuple[str, ...]:
        """Those that the model may be read from, which no output may replace."""
        return tuple(filter(os.path.isfile, map(os.path.expanduser, (self.model, self.weights))))

    @property
    def cache(self) -> Cache:
        return Cache(cache_root(self.cache_dir))


def load(
    model: Any = DEFAULT_BACKBONE,
    *,
    image_size: int = 0,
    weights: str = "",
    engine: str = "",
    cache_dir: str = "",
) -> Model:
    """Opens a run folder, a saved model, or a backbone, which gives features alone.

    Args:
        model: A folder; or a backbone, as a name such as "siglip2_base", as "hf:OWNER/NAME", as a
            .keras file or as a Keras model.
        image_size: A backbone's input side. 0 is its default.
        weights: A file, a folder or "hf:OWNER/NAME", in place of a backbone's own weights.
        engine: "auto", "float32" for exactly the features that exports give, "float16", "litert",
            "int8" or "int8_avx2". By default, the one that the model was saved with.
        cache_dir: Where features are cached, if not in the user's cache.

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
        return find_model(settings)


def name_of(model: Any, cache_dir: Any) -> str:
    """The name or path of whatever `load` takes."""
    if own.is_keras_model(model):
        return own.as_file(model, cache_root(cache_dir))
    if not isinstance(model, str | os.PathLike):
        raise UserError(
            f"`model` must be a name, a path or a Keras model, not {type(model).__name__}"
        )
    return str(os.fspath(model))


def find_model(settings: ModelSettings) -> Model:
    """Unless it is a Keras file or of an earlier release, this neither downloads nor builds it."""
    name, path = settings.model, local_path(settings.model, "model")
    if is_run(path):
        if not storage.is_model(path / "export"):
            raise UserError(f"{path} has no export; finish the run, or train it with `export=true`")
        return _stored(path / "export", settings)
    if storage.is_model(path):
        return _stored(path, settings)
    if is_backbone(name) and name != "lenet":
        backbone = BackboneSettings.choose(name, settings.image_size, settings.weights)
        return _as_asked(_frozen(Encoder.pretrained(backbone)), settings)
    if path.exists():
        raise UserError(f"`model={path}` is neither a run folder nor a SavedModel that fc_tf wrote")
    if len(path.parts) > 1:
        raise UserError(f"`model={path}` does not exist")
    raise unknown("`model` folder or backbone", name, PRETRAINED)


def auto_backbone(budget: str, weights: str) -> BackboneSettings:
    if weights == "random":
        raise UserError(f"`model={AUTO}` needs pretrained `weights`; leave them out")
    return BackboneSettings.choose(BUDGETS[budget].backbone, BUDGETS[budget].image_size, weights)


def auto_model(budget: str, settings: ModelSettings) -> Model:
    """The frozen features of `model=auto`."""
    encoder = Encoder.pretrained(auto_backbone(budget, settings.weights))
    if rows := BUDGETS[budget].kept_rows:
        encoder = encoder.thinned(rows)
    return _as_asked(_frozen(replace(encoder, intermediates=True)), settings)


def _frozen(encoder: Encoder) -> Model:
    return Model(Preprocess(encoder.image_size), (encoder,))


def _stored(folder: Path, settings: ModelSettings) -> Model:
    model = storage.read(folder)
    size = model.preprocess.size
    if settings.weights or settings.image_size not in (0, size):
        raise UserError(
            f"{settings.model} has its own weights and image size ({size}); "
            "leave out `weights` and `image_size`"
        )
    return _as_asked(model, settings)


def _as_asked(model: Model, settings: ModelSettings) -> Model:
    return replace(model, cache=settings.cache).on_engine(settings.engine or model.engine)
