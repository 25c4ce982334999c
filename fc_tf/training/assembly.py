"""From a run's settings to the parts that train, and to their starting weights."""

import logging
import pkgutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fc_tf.backbones import hub
from fc_tf.backbones.base import Backbone
from fc_tf.backbones.build import BackboneSettings
from fc_tf.data.benchmark import Benchmark, Source
from fc_tf.data.splits import subsample
from fc_tf.methods.base import Method
from fc_tf.methods.catalog import find_method
from fc_tf.methods.config import MachineConfig, RunConfig, TrainingConfig
from fc_tf.methods.losses import make_loss
from fc_tf.methods.network import Network
from fc_tf.metrics.targets import FeaturesOf
from fc_tf.model.head_fitting import HeadSettings, fit_head
from fc_tf.training import checkpoints, devices
from fc_tf.training.engine import Engine
from fc_tf.training.inputs import Inputs, PrefixSettings
from fc_tf.training.run_folder import RunFolder
from fc_tf.training.trainer import LoopSettings, Trainer
from fc_tf.utils.errors import UserError
from fc_tf.utils.isolation import seeded

log = logging.getLogger(__name__)

Head = tuple[NDArray[np.floating], NDArray[np.floating]]
"""A kernel [features, classes] and a bias [classes]."""
_MAX_IMAGES = 1000
# At unit length this penalty is strong, which is what holds up under a shift.
_HEAD = HeadSettings(penalty=1, balanced=False, centred=False, iterations=200)


def set_up_machine(config: RunConfig, workers: int = 1) -> devices.Machine:
    return devices.set_up(config.part(MachineConfig), workers, small_ops=config.backbone == "lenet")


def method_seed(config: RunConfig) -> int:
    """A method's own networks draw apart from the backbone and the heads."""
    return config.seed + 2**31


def assemble(
    config: RunConfig,
    benchmark: Benchmark,
    machine: devices.Machine,
    fresh: bool = True,
    backbone: Backbone | None = None,
    method_class: type[Method] | None = None,
) -> tuple[Engine, Inputs]:
    """Builds the network before the method, so that one seed starts every method alike."""
    method_class = method_class or pkgutil.resolve_name(find_method(config.method).implementation)
    with seeded(config.seed), machine.strategy.scope():
        backbone = backbone or config.part(BackboneSettings).build()
        loss = make_loss(config.loss, config.smoothing)
        network = Network(
            backbone,
            benchmark.head_classes,
            config.frozen_stages,
            loss,
            machine.policy,
            machine.gpu,
            batch_statistics=config.batch_norm == "batch" and config.steps > 0,
        )
    has_heads = bool(config.init_from) and _copy_weights(
        network, config.part(BackboneSettings), config.init_from
    )
    prefix_stages = method_class.prefix_stages(config)
    inputs = Inputs(benchmark, backbone, prefix_stages, config.part(PrefixSettings))
    if config.head_init == "fitted" and fresh and not has_heads:
        _fit_heads(network, benchmark.sources, inputs.through(backbone.stages), config.seed)
        # Each host's solver rounds in its own way, and averaged gradients would never mend that.
        heads = network.heads.variables
        checkpoints.restore(heads, [machine.gathered(variable.numpy())[0] for variable in heads])
    with seeded(method_seed(config)), machine.strategy.scope():
        method = method_class(network, benchmark.sources, config)
        engine = Engine(method, prefix_stages, machine, config.part(TrainingConfig), config.seed)
    return engine, inputs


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


def pinned(settings: BackboneSettings) -> BackboneSettings | None:
    """Settings that will always give these same weights, if they are published ones."""
    is_published = "@" in settings.revision
    return replace(settings, weights=hub.PREFIX + settings.revision) if is_published else None


def _copy_weights(network: Network, built_from: BackboneSettings, run_dir: str) -> bool:
    """Takes a finished run's extractor. Takes its heads too, and says so, if the classes match."""
    with checkpoints.reading(RunFolder(Path(run_dir)).checkpoint("best")) as best:
        values = [*best["frozen"], *best["groups"]["extractor"], *best["statistics"]]
        head_classes, heads = best["head_classes"], best["groups"]["heads"]
        source = BackboneSettings(**best["frozen_from"]) if "frozen_from" in best else None
    variables = _variables(network.backbone)
    if source:
        published = variables if source == pinned(built_from) else _variables(source.build())
        values = [*(v.numpy() for v in published[: len(published) - len(values)]), *values]
    if [tuple(v.shape) for v in variables] != [value.shape for value in values]:
        raise UserError(
            f"`init_from={run_dir}` has weights of other shapes; match its `image_size`"
        )
    checkpoints.restore(variables, values)
    if head_classes != [list(names) for names in network.head_classes]:
        log.info("%s has other classes, so only its extractor is taken", run_dir)
        return False
    checkpoints.restore(network.heads.variables, heads)
    return True


def _variables(backbone: Backbone) -> list[Any]:
    trainable = [v for stage in backbone.stages for v in stage.trainable_variables]
    return trainable + [v for stage in backbone.stages for v in stage.non_trainable_variables]


def _fit_heads(
    network: Network, sources: Sequence[Source], features_of: FeaturesOf, seed: int
) -> None:
    """Logistic regression, so that a random head's gradients do not wreck pretrained features."""
    splits = [subsample(source.train, _MAX_IMAGES, seed) for source in sources]
    kernel, bias = (np.zeros(v.shape, v.dtype) for v in network.heads.variables)
    for head in range(len(kernel)):
        own = splits if len(kernel) == 1 else [splits[head]]
        features = np.concatenate([features_of(split) for split in own])
        labels = np.concatenate([split.labels for split in own])
        fitted = fit_head(features, labels, network.classes, _HEAD)
        kernel[head], bias[head] = fitted.kernel, fitted.bias
    checkpoints.restore(network.heads.variables, [kernel, bias])
