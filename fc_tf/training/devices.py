"""Threads, devices, memory, precision and the distribution strategy."""

import functools
import logging
import math
import os
import resource
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike, NDArray

from fc_tf.methods.config import MachineConfig
from fc_tf.utils.errors import UserError

log = logging.getLogger(__name__)

# A step's peak, as multiples of the bytes that its layers put out.
_MIN_PEAK, _MAX_PEAK = 0.5, 4
_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


@dataclass(frozen=True)
class Machine:
    strategy: tf.distribute.Strategy
    policy: str
    gpu: bool
    allows_xla: bool = True

    @property
    def xla(self) -> bool:
        """XLA is slower than oneDNN on a CPU, and cannot compile around collectives."""
        return self.allows_xla and self.gpu and self.replicas == 1

    @property
    def replicas(self) -> int:
        return int(self.strategy.num_replicas_in_sync)

    @property
    def description(self) -> dict[str, str]:
        """What `auto` became, as runs record it."""
        return {"device": "GPU" if self.gpu else "CPU", "precision": self.policy}

    def gathered(self, value: ArrayLike) -> NDArray[Any]:
        """The values that the workers pass, stacked, the chief's first. All call it together."""
        own = np.asarray(value)[None]
        if not isinstance(self.strategy, tf.distribute.MultiWorkerMirroredStrategy):
            return own
        return self.strategy.gather(self.strategy.run(lambda: tf.constant(own)), axis=0).numpy()


def set_up(config: MachineConfig, workers: int = 1, small_ops: bool = False) -> Machine:
    """`small_ops` are too small to spread over every core: running two at once is quicker."""
    gpus = tf.config.list_physical_devices("GPU")
    # All this can be set only before TensorFlow's first op; later runs in a process inherit it.
    with suppress(RuntimeError):
        if config.threads:
            tf.config.threading.set_intra_op_parallelism_threads(config.threads)
            tf.config.threading.set_inter_op_parallelism_threads(config.threads)
        elif small_ops and not tf.config.threading.get_intra_op_parallelism_threads():
            tf.config.threading.set_intra_op_parallelism_threads(max(1, (os.cpu_count() or 1) // 2))
        if config.cpu_devices > 1:
            parts = [tf.config.LogicalDeviceConfiguration()] * config.cpu_devices
            (cpu,) = tf.config.list_physical_devices("CPU")
            tf.config.set_logical_device_configuration(cpu, parts)
    if config.cpu_devices > 1:
        gpus = []
    strategy = _multi_worker() if workers > 1 else _strategy(config, len(gpus))
    policy = _best_policy(gpus) if config.precision == "auto" else config.precision
    return Machine(strategy, policy, bool(gpus), config.xla)


@contextmanager
def deterministic() -> Iterator[None]:
    from tensorflow.python.framework import config  # The public interface cannot undo it.

    was_on = config.is_op_determinism_enabled()
    config.enable_op_determinism()
    try:
        yield
    finally:
        if not was_on:
            config.disable_op_determinism()


def _strategy(config: MachineConfig, gpus: int) -> tf.distribute.Strategy:
    if config.strategy == "single" or max(gpus, config.cpu_devices) == 1:
        return tf.distribute.get_strategy()
    devices = tf.config.list_logical_devices("GPU" if gpus else "CPU")
    if len(devices) < config.cpu_devices:
        raise UserError("`cpu_devices` must be set before TensorFlow runs; use a new process")
    return _mirrored(tuple(device.name for device in devices))


# A process can have only one strategy of each kind.
_mirrored = functools.cache(tf.distribute.MirroredStrategy)
_multi_worker = functools.cache(tf.distribute.MultiWorkerMirroredStrategy)


def _best_policy(gpus: list[tf.config.PhysicalDevice]) -> str:
    details = [tf.config.experimental.get_device_details(gpu) for gpu in gpus]
    capability = min((d.get("compute_capability", (0, 0)) for d in details), default=(0, 0))
    if capability >= (8, 0):
        return "mixed_bfloat16"
    return "mixed_float16" if capability >= (7, 0) else "float32"


def check_step_fits(stages: Sequence[keras.Model], images: int) -> None:
    """Refuses a step of so many images that cannot fit, and warns of one that may not.

    On a CPU, a step that does not fit may be killed without a word.
    """
    outputs, limit = 4 * images * sum(map(_values_put_out, stages)), min(_limits())
    advice = f"there are {limit / 1e9:.1f} GB; lower `batch_size` or `image_size`"
    if _MIN_PEAK * outputs > limit:
        raise UserError(
            f"a step of {images} images needs over {_MIN_PEAK * outputs / 1e9:.1f} GB of memory, "
            f"and {advice}"
        )
    if _MAX_PEAK * outputs > limit:
        log.warning("memory may run out in a step of %d images: %s", images, advice)


def _values_put_out(operation: keras.Operation) -> int:
    """For one image."""
    if isinstance(operation, keras.Function):
        return sum(map(_values_put_out, operation.operations))
    tensors = keras.tree.flatten(operation.output)
    return sum(math.prod(side or 1 for side in tensor.shape[1:]) for tensor in tensors)


def _limits() -> Iterator[int]:
    page = os.sysconf("SC_PAGE_SIZE")
    yield page * os.sysconf("SC_PHYS_PAGES")
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            yield int(Path(path).read_text())
    addresses, _ = resource.getrlimit(resource.RLIMIT_AS)
    if addresses != resource.RLIM_INFINITY:
        with suppress(OSError):
            yield addresses - page * int(Path("/proc/self/statm").read_text().split()[0])
