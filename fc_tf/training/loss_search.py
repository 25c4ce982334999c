"""The work of one `learn_loss`: data, the search, loss.json."""

import logging

from fc_tf.backbones.build import BackboneSettings
from fc_tf.backbones.catalog import find_backbone
from fc_tf.data.benchmark import Benchmark, Plan
from fc_tf.methods.config import RunConfig
from fc_tf.methods.itl.config import SearchConfig
from fc_tf.methods.itl.outer import OuterLoop
from fc_tf.methods.loss_file import LearnedLoss
from fc_tf.metrics.targets import FeaturesOf
from fc_tf.training.assembly import set_up_machine
from fc_tf.training.inputs import Inputs, PrefixSettings
from fc_tf.training.provenance import begin
from fc_tf.training.run_folder import RunFolder
from fc_tf.utils.errors import UserError
from fc_tf.utils.isolation import seeded
from fc_tf.utils.settings import Settings

log = logging.getLogger(__name__)


def run(
    config: RunConfig, search: SearchConfig, plan: Plan, folder: RunFolder, settings: Settings
) -> None:
    machine = set_up_machine(config)
    benchmark = plan.load()
    sources = benchmark.sources
    if len(sources[0].classes) < 2:
        raise UserError(f"learn_loss needs two classes, and has only {sources[0].classes[0]}")
    begin(config, benchmark, machine, folder, settings)
    features_of = _pretrained_features(config, benchmark)
    coefficients, result = OuterLoop(sources, features_of, search, config.seed, folder).run()
    for warning in result["warnings"]:
        log.warning(warning)
    names = [source.name for source in sources]
    fingerprints = [source.fingerprint for source in sources]
    LearnedLoss(coefficients, config.dataset, names, fingerprints).write(folder.loss)
    folder.write_result({**result, "warnings": [*benchmark.warnings, *result["warnings"]]})


def _pretrained_features(config: RunConfig, benchmark: Benchmark) -> FeaturesOf | None:
    if not find_backbone(config.backbone).pretrained:
        return None
    with seeded(config.seed):  # For --weights=random.
        backbone = config.part(BackboneSettings).build()
    sources = Benchmark(benchmark.sources, (), shared=True)
    inputs = Inputs(sources, backbone, len(backbone.stages), config.part(PrefixSettings))
    return inputs.through(backbone.stages)
