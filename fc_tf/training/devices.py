"""Threads, devices, precision and the distribution strategy."""

import contextlib
import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike, NDArray

from fc_tf.methods.config import MachineConfig
from fc_tf.training.cluster import find_cluster
from fc_tf.utils.errors import UserError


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


def set_up(config: MachineConfig, small_ops: bool = False) -> Machine:
    """`small_ops` are too small to spread over every core: running two at once is quicker."""
    gpus = tf.config.list_physical_devices("GPU")
    # All this can be set only before TensorFlow's first op; later runs in a process inherit it.
    with contextlib.suppress(RuntimeError):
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
    strategy = _strategy(config, len(gpus))
    policy = _best_policy(gpus) if config.precision == "auto" else config.precision
    return Machine(strategy, policy, bool(gpus), config.xla)


@contextlib.contextmanager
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
    if find_cluster(config).workers > 1:
        return _multi_worker()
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
