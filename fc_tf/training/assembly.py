"""From a run's settings to the parts that train, each of which gets only its own."""

import pkgutil

from fc_tf.backbones.base import Backbone
from fc_tf.backbones.build import BackboneSettings
from fc_tf.data.benchmark import Benchmark
from fc_tf.methods.base import Method
from fc_tf.methods.catalog import find_method
from fc_tf.methods.config import MachineConfig, RunConfig, TrainingConfig
from fc_tf.methods.losses import make_loss
from fc_tf.methods.network import Network
from fc_tf.training import checkpoints, devices, start
from fc_tf.training.engine import Engine
from fc_tf.training.inputs import Inputs
from fc_tf.training.prefix import PrefixSettings
from fc_tf.utils.isolation import seeded


def set_up_machine(config: RunConfig) -> devices.Machine:
    return devices.set_up(config.part(MachineConfig), small_ops=config.backbone == "lenet")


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
    has_heads = bool(config.init_from) and start.copy_weights(
        network, config.part(BackboneSettings), config.init_from
    )
    prefix_stages = method_class.prefix_stages(config)
    inputs = Inputs(benchmark, backbone, prefix_stages, config.part(PrefixSettings))
    if config.head_init == "fitted" and fresh and not has_heads:
        start.fit_heads(network, benchmark.sources, inputs.through(backbone.stages), config.seed)
        # Each host's solver rounds in its own way, and averaged gradients would never mend that.
        heads = network.heads.variables
        checkpoints.restore(heads, [machine.gathered(variable.numpy())[0] for variable in heads])
    with seeded(method_seed(config)), machine.strategy.scope():
        method = method_class(network, benchmark.sources, config)
        engine = Engine(method, prefix_stages, machine, config.part(TrainingConfig), config.seed)
    return engine, inputs
