"""Checkpoints on Hugging Face: their files, and the architecture that their config names."""

import functools
import json
import logging
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from fc_tf.backbones.entry import (
    BackboneEntry,
    Checkpoint,
    ResNetShape,
    VitShape,
    resnet,
    vit,
)
from fc_tf.utils.errors import UserError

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


def parse(name: str) -> Checkpoint:
    if not (match := _NAME.fullmatch(name)):
        raise UserError(f"{name} is not hf:OWNER/NAME, such as hf:facebook/dinov2-base")
    return Checkpoint(*match.groups())


def fetch(checkpoint: Checkpoint, file: str) -> Path:
    """The file in the Hub's cache, in a folder that is named after its revision."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository, revision = checkpoint.repository, checkpoint.revision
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
        raise UserError(f"cannot download {repository}: {_advice(error, file)}") from None


@functools.cache
def describe(name: str) -> BackboneEntry:
    """The catalogue record that `hf:OWNER/NAME` would have, pinned to the revision found."""
    path = fetch(parse(name), "config.json")
    checkpoint = replace(parse(name), revision=path.parent.name)
    try:
        config = json.loads(path.read_bytes())
        kind = config.get("model_type") or config.get("architecture")
    except (ValueError, AttributeError):
        raise UserError(f"{path} is damaged; delete it, and run the command again") from None
    if kind in _RESNETS:
        entry, told = resnet(name, checkpoint, _RESNETS[kind]), config.get("pretrained_cfg", {})
        mean, deviation = told.get("mean", entry.mean), told.get("std", entry.deviation)
        return replace(entry, mean=tuple(mean), deviation=tuple(deviation))
    if kind == "dinov2" and not config.get("use_swiglu_ffn"):
        shape = _vit_shape(config, class_token=True)
        return vit(name, checkpoint, shape, 12 * shape.patch)
    if kind in ("siglip", "siglip_vision_model"):
        config = config.get("vision_config", config)
        shape = _vit_shape(config, class_token=False)
        size = config.get("image_size", 224)
        return vit(name, checkpoint, shape, size - size % shape.patch)
    raise UserError(
        f"{name} has the architecture {kind!r}, which fc_tf lacks; name a checkpoint of DINOv2 "
        "(up to large), SigLIP or timm's ResNets, or give your network as a .keras file"
    )


def _vit_shape(config: Mapping[str, Any], class_token: bool) -> VitShape:
    """What a config leaves out has the value of the base model."""
    width = config.get("hidden_size", 768)
    return VitShape(
        width,
        config.get("num_attention_heads", 12),
        config.get("num_hidden_layers", 12),
        config.get("patch_size", 16),
        config.get("intermediate_size", int(config.get("mlp_ratio", 4) * width)),
        class_token,
    )


def _advice(error: BaseException, file: str) -> str:
    """The Hub's client wraps most causes in an error about the connection."""
    from huggingface_hub import constants, errors, get_token

    causes = list(_causes(error))
    statuses = {getattr(getattr(cause, "response", None), "status_code", 0) for cause in causes}
    if constants.HF_HUB_OFFLINE:
        return "HF_HUB_OFFLINE is set, and it is not in the cache; unset that for one run"
    if any(isinstance(cause, errors.RemoteEntryNotFoundError) for cause in causes):
        return f"it has no {file}; name a checkpoint that does"
    if 401 in statuses and get_token():
        return "Hugging Face refused your token; renew it with `hf auth login`, or unset HF_TOKEN"
    if statuses & {401, 403, 404}:
        return "it does not exist, or you have no access; check the name, or run `hf auth login`"
    reason = str(causes[-1]).strip().partition("\n")[0]
    if getattr(error, "filename", None) or "No space left" in reason:
        return f"{reason}; free some space, or set HF_HOME to another folder"
    return f"{reason}; check the connection, or copy its {file} here and pass `weights=FILE`"


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__
