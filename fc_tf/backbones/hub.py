"""Checkpoints on Hugging Face: their files, and the architecture that their config names."""

import functools
import json
import logging
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fc_tf.backbones.entry import (
    DINOV2,
    SIGLIP,
    BackboneEntry,
    Checkpoint,
    Colour,
    ResNetShape,
    VitShape,
    resnet,
    vit,
)
from fc_tf.utils.errors import UserError
from fc_tf.utils.text import first_line

log = logging.getLogger(__name__)

PREFIX = "hf:"
WEIGHTS = "model.safetensors"
_NAME = re.compile(r"hf:([\w.-]+/[\w.-]+)(?:@([\w.-]+))?")
_RESNETS = {
    "resnet18": ResNetShape((2, 2, 2, 2)),
    "resnet34": ResNetShape((3, 4, 6, 3)),
    "resnet50": ResNetShape((3, 4, 6, 3), bottleneck=True),
    "resnet101": ResNetShape((3, 4, 23, 3), bottleneck=True),
    "resnet152": ResNetShape((3, 8, 36, 3), bottleneck=True),
}
_VITS = {"dinov2": DINOV2, "siglip": SIGLIP, "siglip_vision_model": SIGLIP}
_ACTIVATIONS: dict[str, Any] = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
}
_FIXED: dict[str, tuple[Any, ...]] = {
    "use_swiglu_ffn": (False,),
    "qkv_bias": (True,),
    "vision_use_head": (True,),
    "num_channels": (3,),
    "hidden_act": tuple(_ACTIVATIONS),
    "model_args": (None, {}),
    "global_pool": ("avg",),
}
"""Settings of a config, with the only values that our networks have."""
_USUAL_SIZE = 224


class MissingFile(UserError):
    """The checkpoint is there, and has no such file."""


def parse(name: str) -> Checkpoint:
    if not (match := _NAME.fullmatch(name)):
        raise UserError(f"{name} is not hf:OWNER/NAME, such as hf:facebook/dinov2-base")
    return Checkpoint(*match.groups())


def fetch(checkpoint: Checkpoint, file: str) -> Path:
    """The file in the Hub's cache, in a folder that is named after its revision."""
    from huggingface_hub import _CACHED_NO_EXIST, errors, hf_hub_download, try_to_load_from_cache

    repository, revision = checkpoint.repository, checkpoint.revision
    cached = None
    try:
        # Asking the cache first spares an offline machine the wait for a connection to time out.
        cached = try_to_load_from_cache(repository, file, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        size = hf_hub_download(repository, file, revision=revision, dry_run=True).file_size
        if size > 10**6:
            log.info("downloading %s of %s: %.0f MB, once", file, repository, size / 1e6)
        return Path(hf_hub_download(repository, file, revision=revision))
    except Exception as error:  # The hub's, its HTTP client's and the disk's share no other base.
        is_absent = any(isinstance(one, errors.RemoteEntryNotFoundError) for one in _causes(error))
        if is_absent or cached is _CACHED_NO_EXIST:
            raise MissingFile(f"{repository} has no {file}; name a checkpoint that does") from None
        raise UserError(f"cannot download {repository}: {_advice(error, file)}") from None


@functools.cache
def describe(name: str) -> BackboneEntry:
    """The catalogue record that `hf:OWNER/NAME` would have, pinned to the revision found."""
    path = fetch(parse(name), "config.json")
    checkpoint, config = replace(parse(name), revision=path.parent.name), _read(path)
    kind = str(config.get("model_type") or config.get("architecture"))
    vision = config.get("vision_config", config)
    if lacking := _lacking(kind, vision):
        raise UserError(
            f"{name} has the architecture {lacking}, which fc_tf lacks; name a checkpoint of "
            "DINOv2 (up to large), SigLIP or timm's ResNets, or give your network as a .keras file"
        )
    if kind in _RESNETS:
        told = config.get("pretrained_cfg", config)
        entry = resnet(name, checkpoint, _RESNETS[kind], told.get("input_size", [_USUAL_SIZE])[-1])
        return _normalising(entry, told.get("mean"), told.get("std"))
    shape, told = _vit_shape(vision, _VITS[kind]), _preprocessor(checkpoint)
    size = _input_size(told) or (_USUAL_SIZE if kind == "dinov2" else vision.get("image_size"))
    size = size or _USUAL_SIZE
    entry = vit(name, checkpoint, shape, size - size % shape.patch)
    if not told.get("do_normalize", True):
        told = {**told, "image_mean": 0, "image_std": 1}
    scale = 255 * (told.get("rescale_factor", 1 / 255) if told.get("do_rescale", True) else 1)
    return _normalising(entry, told.get("image_mean"), told.get("image_std"), scale)


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise UserError(f"{path} is damaged; delete it, and run the command again") from None


def _preprocessor(checkpoint: Checkpoint) -> dict[str, Any]:
    try:
        return _read(fetch(checkpoint, "preprocessor_config.json"))
    except MissingFile:
        return {}


def _lacking(kind: str, config: Mapping[str, Any]) -> str:
    """What the checkpoint has and our networks do not, in words."""
    if kind not in _RESNETS and kind not in _VITS:
        return repr(kind)
    for key, ours in _FIXED.items():
        if config.get(key, ours[0]) not in ours:
            return f"{kind!r} with {key}={config[key]!r}"
    return ""


def _input_size(preprocessor: Mapping[str, Any]) -> int | None:
    """The side that the network was given. Ours show it the whole image, where theirs may crop."""
    is_cropped = preprocessor.get("do_center_crop", "crop_size" in preprocessor)
    size = preprocessor.get("crop_size" if is_cropped else "size")
    return min(size.values()) if isinstance(size, dict) else size


def _normalising(
    entry: BackboneEntry, mean: Any, deviation: Any, scale: float = 1
) -> BackboneEntry:
    """`scale` is what a white pixel becomes before it is normalised."""

    def colour(told: Any, usual: Colour) -> Colour:
        values = np.broadcast_to(usual if told is None else told, 3) / round(scale, 6)
        return tuple(values.tolist())

    usual = entry.architecture
    mean, deviation = colour(mean, usual.mean), colour(deviation, usual.deviation)
    return replace(entry, architecture=replace(usual, mean=mean, deviation=deviation))


def _vit_shape(config: Mapping[str, Any], family: Mapping[str, Any]) -> VitShape:
    """What a config leaves out has the value of the base model."""
    width = config.get("hidden_size", 768)
    return VitShape(
        width,
        config.get("num_attention_heads", 12),
        config.get("num_hidden_layers", 12),
        config.get("patch_size", 16),
        config.get("intermediate_size", int(config.get("mlp_ratio", 4) * width)),
        family["pooling"],
        family["layer_scale"],
        _ACTIVATIONS.get(config.get("hidden_act", ""), family["activation"]),
        config.get("layer_norm_eps", VitShape.epsilon),
    )


def _advice(error: BaseException, file: str) -> str:
    """The Hub's client wraps most causes in an error about the connection."""
    from huggingface_hub import constants, get_token

    by_hand = f"copy its {file} into a folder, and give that as `weights`"
    causes = list(_causes(error))
    statuses = {getattr(getattr(cause, "response", None), "status_code", 0) for cause in causes}
    if constants.HF_HUB_OFFLINE:
        return f"HF_HUB_OFFLINE is set, and it is not in the cache; unset that, or {by_hand}"
    if 401 in statuses and get_token():
        return "Hugging Face refused your token; renew it with `hf auth login`, or unset HF_TOKEN"
    if statuses & {401, 403, 404}:
        return "it does not exist, or you have no access; check the name, or run `hf auth login`"
    reason = first_line(causes[-1])
    if getattr(error, "filename", None) or "No space left" in reason:
        return f"{reason}; free some space, or set HF_HOME to another folder"
    return f"{reason}; check the connection, or {by_hand}"


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__
