"""From the settings that a user chose to a whole `RunConfig`. Imports no TensorFlow."""

import dataclasses
import os
from typing import Any

from fc_tf.backbones import own
from fc_tf.backbones.build import check_size
from fc_tf.backbones.catalog import find_backbone
from fc_tf.backbones.entry import ResNetShape
from fc_tf.data.config import DataConfig
from fc_tf.methods.catalog import METHODS, find_method
from fc_tf.methods.config import RunConfig
from fc_tf.migrations import RELEASES, with_former_defaults
from fc_tf.training.presets import laid_over, read_preset
from fc_tf.utils.errors import UserError, unknown
from fc_tf.utils.files import AnyPath, local_path
from fc_tf.utils.settings import Settings, build, declared, parse

_DEFAULT_TARGETS = {
    "rotated_mnist": ("M0",),
    "decathlon": ("aircraft", "dtd", "vgg-flowers", "ucf101"),
}
_DEFAULT_VAL_FRACTION = 0.1
_SHORT_RUN_EVALUATIONS = 10
"""So that validation has steps to choose among, where the usual period would outlast the run."""


def known_settings(*methods: str) -> dict[str, dataclasses.Field[Any]]:
    """The settings of a run, of every built-in method, and of those named."""
    entries = [*METHODS.values(), *map(find_method, methods)]
    return declared(RunConfig, *(entry.settings for entry in entries))


def known_given(chosen: Settings) -> dict[str, dataclasses.Field[Any]]:
    return known_settings(str(chosen.get("method", RunConfig.method)))


def as_settings(settings: Settings | AnyPath | None) -> dict[str, Any]:
    """A preset's name stands for `flagfile`."""
    is_preset = isinstance(settings, str | os.PathLike)
    return {"flagfile": settings} if is_preset else dict(settings or {})  # type: ignore[arg-type]


def with_preset(settings: Settings | AnyPath | None, /, **more: object) -> dict[str, Any]:
    """The settings, laid over the preset that they name: by themselves, or as `flagfile`."""
    chosen: dict[str, Any] = as_settings(settings) | more
    preset = chosen.pop("flagfile", None)
    if preset:
        release = parse(known_settings()["defaults"], chosen.get("defaults", RELEASES[0]))
        under = read_preset(os.fspath(preset), release, lambda own: known_given({**own, **chosen}))
        chosen = laid_over(under, chosen)
    return chosen


def make_config(settings: Settings | AnyPath | None = None, /, **more: object) -> RunConfig:
    """Checks the settings and fills in the rest.

    Later layers win: the paper's defaults, the backbone's, the method's, then those given.
    Settings of other methods are ignored, so that one preset serves every method.

    Args:
        settings: Values by name, or a preset: its name, or the path of a flag file.
        **more: Further values, which win. `RunConfig` describes the general ones; a method's own
            stand in its catalogue entry. `flagfile` names a preset to lay them over.

    >>> import fc_tf
    >>> config = fc_tf.make_config("rotated_mnist", method="coral", target="M75")
    >>> config.backbone, config.target
    ('lenet', ('M75',))
    """
    given = as_settings(settings) | more
    if own.is_keras_model(given.get("backbone")):
        given["backbone"] = own.as_file(given["backbone"], build(DataConfig, given).cache_root)
    chosen = with_preset(given)
    if chosen.get("defaults") in RELEASES[1:]:
        chosen = with_former_defaults(chosen)
    method = str(chosen.get("method", RunConfig.method))
    known = known_settings(method)
    for name, value in chosen.items():
        if name not in known:
            raise unknown("setting", name, known)
        chosen[name] = parse(known[name], value)

    dataset = chosen.setdefault("dataset", "folder" if chosen.get("data_dir") else "rotated_mnist")
    backbone = chosen.setdefault(
        "backbone", "lenet" if dataset == "rotated_mnist" else "dinov2_small"
    )
    backbone = chosen["backbone"] = find_backbone(backbone).name
    target = chosen.get("target", _DEFAULT_TARGETS.get(dataset, ()))
    chosen["target"] = () if target == ("none",) else tuple(dict.fromkeys(target))
    entry = find_method(method)
    layered = {**find_backbone(backbone).defaults, **entry.defaults, **chosen}
    layered = {**entry.defaults_given(layered), **layered}
    if entry.fixed_features:
        layered["frozen_stages"] = (
            find_backbone(backbone).stages * find_backbone(backbone).pretrained
        )
    config = build(RunConfig, layered, method_settings=build(entry.settings, layered), given=given)
    if config.needs_validation and not config.val_fraction:
        config = dataclasses.replace(config, val_fraction=_DEFAULT_VAL_FRACTION)
    is_short = 0 < config.steps <= config.eval_every and "eval_every" not in chosen
    if config.needs_validation and is_short:
        config = dataclasses.replace(
            config, eval_every=max(1, config.steps // _SHORT_RUN_EVALUATIONS)
        )
    _check(config)
    entry.check(config)
    return _with_absolute_paths(config)


def _check(config: RunConfig) -> None:
    for name in ("data_dir", "cache_dir", "run_dir", "weights", "init_from", "loss"):
        local_path(getattr(config, name), name)
    if config.data_dir and (config.dataset, config.digits) == ("rotated_mnist", "bundled"):
        raise UserError(
            "`dataset=rotated_mnist` takes no `data_dir`; add `dataset=folder` for yours"
        )
    backbone = find_backbone(config.backbone)
    if config.frozen_stages > backbone.stages:
        raise UserError(
            f"`frozen_stages={config.frozen_stages}` is too large; "
            f"{config.backbone} has {backbone.stages} stages"
        )
    if config.batch_norm == "batch" and not isinstance(backbone.shape, ResNetShape):
        raise UserError(f"`batch_norm=batch` is for ResNets; leave it out with {config.backbone}")
    check_size(backbone, config.image_size)
    if len(config.lr_drop_steps) != len(config.lr_drop_factors):
        raise UserError("`lr_drop_factors` needs one factor for each of `lr_drop_steps`")
    if list(config.lr_drop_steps) != sorted(config.lr_drop_steps):
        raise UserError("`lr_drop_steps` must be in rising order")


def _with_absolute_paths(config: RunConfig) -> RunConfig:
    """So that a run can be resumed or replayed from any folder."""
    paths: dict[str, Any] = {}
    for name in ("data_dir", "class_names", "weights", "init_from", "loss"):
        path = os.path.expanduser(getattr(config, name))
        is_keyword = name in ("weights", "loss") and path.isidentifier()
        if not is_keyword and os.path.exists(path):
            paths[name] = os.path.abspath(path)
    if config.dataset == "tfds":  # A list of folders and data set names.
        parts = config.data_dir.split(",")
        paths["data_dir"] = ",".join(os.path.abspath(p) if os.path.isdir(p) else p for p in parts)
    return dataclasses.replace(config, **paths)
