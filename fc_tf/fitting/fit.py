"""`fit`: from labelled images to a model, with figures that say how far to trust it."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from fc_tf.data.config import ReadingConfig
from fc_tf.data.labelled import Labelled, holds_domains
from fc_tf.data.readers.arrays import Images
from fc_tf.fitting.sample import Sample, assign_roles, read_files, read_memory
from fc_tf.fitting.settings import AUTO, FitSettings
from fc_tf.model.load import auto_backbones, find_model, name_of
from fc_tf.model.model import Model
from fc_tf.utils.errors import UserError, unknown
from fc_tf.utils.isolation import isolated_state, load_tensorflow
from fc_tf.utils.paths import AnyPath, local_path
from fc_tf.utils.settings import build, declared

if TYPE_CHECKING:
    from fc_tf.fitting.base import Recipe


def fit(
    data: Images | None = None,
    /,
    labels: Any = None,
    *,
    domains: Any = None,
    images: Images | None = None,
    data_dir: AnyPath | None = None,
    target: str | Sequence[str] | None = None,
    sources: str | Sequence[str] | None = None,
    model: Any = AUTO,
    budget: str = "default",
    image_size: int = 0,
    weights: str = "",
    engine: str = "",
    loss: AnyPath = "",
    cache_dir: str = "",
    seed: int = 0,
    progress: bool = True,
    **reading: str,
) -> Model:
    """Fits a classifier that holds up on a new source.

    `data` is a folder or a label file, or else images in memory, with their `labels` and perhaps
    the `domains` that they come from. A path is read as `data_dir` if it holds domains, and else
    as `images`; those keywords say which. `target` is held out, and only scored.

    `model="auto"` blends backbones, within a `budget` of "quick", "default" or "best". Whatever
    `fc_tf.load` takes, or a `Model`, is frozen under a linear head. The other keywords are named as
    the flags; `reading` takes those for ambiguous files, such as `label_column`.

    >>> model = fc_tf.fit("photos", target="street", model="resnet18", image_size=32)
    >>> model.classes, model.report["targets"]["street"]["images"]
    (['blue', 'green', 'red'], 12)
    >>> squares = [Image.new("RGB", (40, 30), colour) for colour in ("black", "white")]
    >>> fc_tf.fit(squares, [0, 1], model=model).predict(squares)["label"].tolist()
    [0, 1]
    """
    with isolated_state(progress):
        keywords = [*declared(ReadingConfig), "dataset"]
        for name in reading.keys() - keywords:
            raise unknown("keyword", name, [*keywords, *(fit.__kwdefaults__ or ())])
        given = {"budget": budget, "image_size": image_size, "weights": weights, "seed": seed}
        given |= {"target": target, "sources": sources, "cache_dir": cache_dir, **reading}
        given |= {"engine": engine, "loss": loss}
        given["model"] = repr(model) if isinstance(model, Model) else name_of(model, cache_dir)
        settings = build(FitSettings, {k: v for k, v in given.items() if v is not None})
        base = _given(model, settings) if isinstance(model, Model) else find_base(settings)

        inputs = [one for one in (data, images, data_dir) if one is not None]
        if len(inputs) != 1:
            raise UserError("give the images once: first, or as images=, or as data_dir=")
        if labels is not None:
            return fit_labelled(read_memory(inputs[0], labels, domains), settings, base)
        if not isinstance(inputs[0], str | os.PathLike) or domains is not None:
            raise UserError("labels is missing; give one for each image")
        path = local_path(inputs[0], "images")
        if data_dir is not None or (images is None and _holds_domains(path, settings)):
            settings = replace(settings, data_dir=str(path))
        else:
            settings = replace(settings, images=str(path))
        return fit_labelled(read_files(settings), settings, base)


def find_base(settings: FitSettings) -> Model | None:
    """The model to put a head on; None for `auto`."""
    if settings.model != AUTO:
        if settings.budget != FitSettings.budget:
            raise UserError(f"`budget` is for `model={AUTO}`; add that, or leave it out")
        return find_model(settings)
    if settings.image_size:
        raise UserError(
            f"`model={AUTO}` has its own image sizes; leave out `image_size`, or name a backbone"
        )
    auto_backbones(settings.budget, settings.weights)
    return None


def fit_labelled(labelled: Labelled, settings: FitSettings, base: Model | None) -> Model:
    roles, loss = assign_roles(labelled.rows, settings), settings.learned_loss
    # Only now, so that bad input is refused without waiting for TensorFlow or scikit-learn.
    load_tensorflow()
    from fc_tf.fitting import findings, validation

    recipe = make_recipe(settings, base)
    sample = Sample.of(roles.training, recipe.embed(roles.training))
    fit_head = recipe.first_head(sample)
    by_image = validation.across_images(sample, fit_head, recipe.temperatures)
    by_source = validation.across_sources(sample, fit_head, recipe.temperatures)
    calibration = by_source or by_image

    model, description = recipe.finish(sample, fit_head), recipe.describe()
    head = model.require_head()
    card = model.card.followed_by(
        f"fit: {description['name']}",
        classes=sample.classes,
        domains=tuple(dict.fromkeys([*model.card.domains, *sample.training_domains()])),
    )
    temperature = calibration.temperature if calibration else recipe.usual_temperature
    model = replace(model, head=head.scaled(temperature), card=card)
    evidence = findings.Evidence(labelled, roles, sample, by_image, by_source, description, loss)
    return findings.reported(model, evidence, base)


def _given(model: Model, settings: FitSettings) -> Model:
    if settings.weights or settings.image_size or settings.budget != FitSettings.budget:
        raise UserError("a Model is used as it is; leave out weights, image_size and budget")
    model = replace(model, cache=settings.cache) if settings.cache_dir else model
    return model.on_engine(settings.engine) if settings.engine else model


def make_recipe(settings: FitSettings, base: Model | None, may_tune: bool = True) -> "Recipe":
    from fc_tf.fitting.blend import Blend
    from fc_tf.fitting.probe import Probe

    return Blend(settings, may_tune) if base is None else Probe(base, settings)


def _holds_domains(path: AnyPath, settings: FitSettings) -> bool:
    is_implied = settings.target or settings.sources or settings.dataset != FitSettings.dataset
    return bool(is_implied) or holds_domains(local_path(path, "images"), settings.data_config)
