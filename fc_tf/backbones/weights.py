"""Finds pretrained weights, reads them, and names a Keras model's alike. Imports no TensorFlow."""

import importlib.util
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from fc_tf.backbones import hub, own
from fc_tf.backbones.catalog import find_backbone
from fc_tf.backbones.entry import BackboneEntry, Tensors
from fc_tf.utils.errors import UserError
from fc_tf.utils.text import first_line

_TORCH_SUFFIXES = (".pth", ".pt", ".bin")
_TORCH_NAMES = {
    "kernel": "weight",
    "gamma": "weight",
    "scale": "weight",
    "bias": "bias",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
_CLASSIFIERS = ("fc.", "classifier.6.", "classifier.weight", "classifier.bias")
_PRETRAINING_STATE = ("num_batches_tracked", "mask_token")


def locate_weights(backbone: str, weights: str) -> Path | None:
    """The file that `weights` means, downloaded if need be, or None for a random start."""
    entry = find_backbone(backbone)
    is_own = own.is_keras_file(backbone)
    if weights and (is_own or (weights != "random" and not entry.pretrained)):
        raise UserError(f"{backbone} takes no `weights`; leave that out")
    if weights == "random" or is_own or not entry.pretrained:
        return None
    if weights.startswith(hub.PREFIX):
        path = hub.fetch(hub.parse(weights), hub.WEIGHTS)
    elif weights:
        path = Path(weights).expanduser()
        path = _in_folder(path, entry) if path.is_dir() else path
    elif entry.checkpoint:
        path = hub.fetch(entry.checkpoint, hub.WEIGHTS)
    else:
        raise UserError(
            f"{backbone} has no weights to download; pass `weights=FILE` with torchvision's, which "
            f"torchvision.models.{backbone}(weights='DEFAULT') saves in ~/.cache/torch/hub"
        )
    if not path.is_file():
        raise UserError(f"`weights={path}` is not a file; give a .safetensors or .pth file")
    if path.suffix.lower() in _TORCH_SUFFIXES:
        _require_torch(path)
    else:
        _require_safetensors(path)
    return path


def read_checkpoint(path: Path, skip: tuple[str, ...]) -> Tensors:
    """In float32, without the classifier, a wrapper's prefix, or names that start as `skip`."""
    read = _read_torch if path.suffix.lower() in _TORCH_SUFFIXES else _read_safetensors
    tensors = {}
    for stored_name, value in read(path, skip).items():
        name = stored_name.removeprefix("module.").removeprefix("dinov2.")
        if name.startswith(_CLASSIFIERS) or name.endswith(_PRETRAINING_STATE):
            continue
        if value.ndim == 4:  # A convolution's kernel, [out, in, height, width].
            value = value.transpose(2, 3, 1, 0)
        tensors[name] = value.astype(np.float32, copy=False)
        if not np.isfinite(tensors[name]).all():
            raise UserError(f"{path} has NaN or infinite values in {name!r}; get a sound copy")
    return tensors


def named_variables(stages: Sequence[Any]) -> dict[str, Any]:
    """Those of a catalogued network's Keras models, whose layers are named as in PyTorch."""
    return {
        f"{layer.name}.{_TORCH_NAMES[variable.name]}": variable
        for stage in stages
        for layer in stage.layers
        for variable in layer.weights
    }


def assign(stages: Sequence[Any], tensors: Tensors) -> None:
    variables = named_variables(stages)
    for name, variable in variables.items():
        if tensors[name].shape != variable.shape:
            raise ValueError(f"{name} has shape {tensors[name].shape}, not {tuple(variable.shape)}")
        variable.assign(tensors[name])
    # A ResNet-34 holds every tensor of a ResNet-18, in the right shape.
    if extra := tensors.keys() - variables.keys():
        raise ValueError(f"it has extra tensors, such as {min(extra)!r}")


@contextmanager
def blaming(path: Path, backbone: str) -> Iterator[None]:
    """Turns a tensor that is missing or misshapen into one line that names the file."""
    try:
        yield
    except (KeyError, ValueError) as error:
        cause = f"it has no tensor {error}" if isinstance(error, KeyError) else first_line(error)
        raise UserError(
            f"{path} does not hold {backbone} weights: {cause}; check `weights`"
        ) from None


def _in_folder(folder: Path, entry: BackboneEntry) -> Path:
    """A folder for each backbone, as `hf download --local-dir` fills it; or that folder itself."""
    repository = entry.checkpoint.repository if entry.checkpoint else entry.name
    names = entry.name, repository, Path(repository).name, ""
    for path in (folder / name / hub.WEIGHTS for name in names):
        if path.is_file():
            return path
    raise UserError(
        f"`weights={folder}` lacks {entry.name}/{hub.WEIGHTS}; copy it from "
        f"https://huggingface.co/{repository}"
    )


def _require_torch(path: Path) -> None:
    if importlib.util.find_spec("torch") is None:
        raise UserError(
            f"reading {path} needs PyTorch; install torch, or convert the file where torch and "
            'safetensors are installed: python -c "import sys, torch, safetensors.torch as s; '
            "s.save_file(torch.load(sys.argv[1], 'cpu', weights_only=True), sys.argv[2])\" "
            "IN.pth OUT.safetensors"
        )


def _require_safetensors(path: Path) -> None:
    try:
        safe_open(path, "numpy")  # Checks the header, and that the file is as long as it says.
    except (SafetensorError, OSError) as error:
        raise _unreadable(path, "safetensors", error) from None


def _read_safetensors(path: Path, skip: tuple[str, ...]) -> Tensors:
    with safe_open(path, "numpy") as file:
        names = file.keys()
        return {name: file.get_tensor(name) for name in names if not name.startswith(skip)}


def _read_torch(path: Path, skip: tuple[str, ...]) -> Tensors:
    try:
        # `weights_only` keeps a pickle from running code.
        state = importlib.import_module("torch").load(path, "cpu", weights_only=True)
        state = state.get("state_dict", state)
        kept = (name for name in state if not name.startswith(skip))
        return {name: state[name].detach().float().numpy() for name in kept}
    except Exception as error:  # Unpickling a damaged file can raise anything.
        raise _unreadable(path, "tensors-only PyTorch", type(error).__name__) from None


def _unreadable(path: Path, kind: str, cause: object) -> UserError:
    return UserError(f"{path} is not a readable {kind} file ({first_line(cause)}); get it again")
