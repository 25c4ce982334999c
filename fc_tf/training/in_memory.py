"""Training with no run folder, for callers that hold the network and the data themselves."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fc_tf.backbones.base import Backbone
from fc_tf.data.benchmark import Benchmark
from fc_tf.methods.base import Method
from fc_tf.methods.config import MachineConfig, RunConfig
from fc_tf.training import checkpoints, devices
from fc_tf.training.assembly import assemble
from fc_tf.training.trainer import LoopSettings, Trainer

Head = tuple[NDArray[np.floating], NDArray[np.floating]]
"""A kernel [features, classes] and a bias [classes]."""


def train_in_memory(
    config: RunConfig, backbone: Backbone, benchmark: Benchmark, head: Head
) -> Head:
    """Trains every stage of `backbone` in place, on one device, and returns the trained head.

    The sources share one head. Their stores hold uint8 images, or else floats that the first stage
    takes as they are. Nothing is evaluated or written, so the last step's weights are kept, or
    under `averaging="ema"` their average. The config's choice of model is ignored.
    """
    if not benchmark.shared or config.needs_validation:
        raise ValueError("training in memory takes one shared head, and cannot validate")
    trainer = trainer_in_memory(config, backbone, benchmark)
    engine = trainer.engine
    heads = engine.method.network.heads.variables
    checkpoints.restore(heads, [part[None] for part in head])
    trainer.train()
    if engine.average:
        checkpoints.restore(engine.average.weights, engine.average.result())
    kernel, bias = (variable.numpy()[0] for variable in heads)
    return kernel, bias


def trainer_in_memory(
    config: RunConfig, backbone: Backbone, benchmark: Benchmark, method: type[Method] | None = None
) -> Trainer:
    """`method` takes the place of the config's."""
    holds_images = benchmark.sources[0].train.store.dtype == np.uint8
    config = replace(
        config,
        frozen_stages=0,
        init_from="",
        head_init="random",
        augment=config.augment if holds_images else "none",
        strategy="single",
        steps_per_call=1,  # Ctrl-C is heard only between calls.
    )
    machine = devices.set_up(config.part(MachineConfig))
    engine, inputs = assemble(config, benchmark, machine, backbone=backbone, method_class=method)
    return Trainer(engine, inputs, config.part(LoopSettings))
