"""Whether this machine has an NVIDIA GPU, told without waiting for TensorFlow."""

import importlib.util
import os
import sys


def has_gpu() -> bool:
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not is_hidden and any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg")))


def has_cuda() -> bool:
    """Whether the libraries of the `gpu` extra are installed."""
    return importlib.util.find_spec("nvidia") is not None


def tensorflow_device() -> str:
    """In words. Without CUDA, TensorFlow falls back to the CPU in silence."""
    tf = sys.modules.get("tensorflow")
    if tf and tf.config.get_visible_devices("GPU"):
        return "the GPU"
    is_missed = has_gpu() and not has_cuda()
    return "the CPU (to use the GPU, pip install 'fc_tf[gpu]')" if is_missed else "the CPU"
