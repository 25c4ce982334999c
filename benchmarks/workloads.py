"""Training engines on random images, shaped like the PyTorch baseline's workloads."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from fc_tf import make_config
from fc_tf.data.benchmark import Benchmark, Source, Split
from fc_tf.data.stream import Draw, stream
from fc_tf.training.assembly import assemble, set_up_machine
from fc_tf.training.devices import Machine
from fc_tf.training.engine import Engine

WORKLOADS: dict[str, dict[str, Any]] = {
    "lenet": {},
    "resnet18": {
        "dataset": "folder",
        "backbone": "resnet18",
        "image_size": 72,
        "frozen_stages": 2,
        "optimizer": "amsgrad",
        "meta_train_domains": 2,
        "batch_size": 32,
        "meta_batch_size": 16,
        "head_init": "random",
    },
}
SOURCES, IMAGES, CLASSES = 5, 1000, 10


def engine(workload: str, machine: Machine | None = None, **settings: object) -> Engine:
    """The critic is the paper's, as the baseline's is, unless `settings` name another."""
    config = make_config(WORKLOADS[workload] | {"critic": "mlp", "cache_prefix": False} | settings)
    shape = IMAGES, config.image_size, config.image_size, config.channels
    rng = np.random.default_rng(0)
    labels = np.arange(IMAGES, dtype=np.int32) % CLASSES
    split = Split(rng.integers(0, 256, shape, np.uint8), np.arange(IMAGES), labels)
    sources = (Source(f"d{n}", tuple(map(str, range(CLASSES))), split) for n in range(SOURCES))
    return assemble(config, Benchmark(tuple(sources), (), True), machine or set_up_machine(config))[
        0
    ]


def batches(engine: Engine, draws: Mapping[str, Draw] | None = None) -> tf.data.Dataset:
    splits = [source.train for source in engine.method.sources]
    return stream(splits, draws or engine.method.draws, range(100_000), engine.method.config)
