"""What this machine can compute with. Where it has no NVIDIA GPU, TensorFlow is not asked."""

import ctypes
import functools
import importlib.util
import os
import sys
from pathlib import Path

import joblib

from fc_tf.utils.isolation import load_tensorflow, without_banners

_CUDNN = "libcudnn.so.9"
"""Of the libraries that TensorFlow needs, the one that neither a driver nor a toolkit brings."""
_MAX_THREADS = 8
"""One image has too few rows to share among more."""
_CPU_INFO = Path("/proc/cpuinfo")


def engine_threads() -> int:
    return min(int(joblib.cpu_count()), _MAX_THREADS)


@functools.cache
def lacks_vnni() -> bool:
    """Whether it is an x86 processor with AVX2, but with no instruction for 8-bit dot products."""
    flags = set(_CPU_INFO.read_text().split()) if _CPU_INFO.exists() else set()
    return "avx2" in flags and not flags & {"avx512_vnni", "avx_vnni"}


def has_gpu() -> bool:
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not is_hidden and any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg")))


def has_cuda() -> bool:
    """Whether its libraries are installed: by pip, as the `gpu` extra does, or on the system."""
    if importlib.util.find_spec("nvidia"):
        return True
    try:
        ctypes.CDLL(_CUDNN)
    except OSError:
        return False
    return True


def has_usable_gpu() -> bool:
    """TensorFlow has the last word, since the libraries may be of versions that it cannot load."""
    if not (has_gpu() and has_cuda()):
        return False
    load_tensorflow()
    with without_banners():
        return bool(sys.modules["tensorflow"].config.get_visible_devices("GPU"))


def tensorflow_device() -> str:
    """In words. Without CUDA, TensorFlow falls back to the CPU in silence."""
    tf = sys.modules.get("tensorflow")
    if tf and tf.config.get_visible_devices("GPU"):
        return "the GPU"
    is_missed = has_gpu() and not has_cuda()
    return "the CPU (to use the GPU, pip install 'fc_tf[gpu]')" if is_missed else "the CPU"
