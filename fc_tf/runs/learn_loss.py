"""`learn_loss`, from its settings to its folder. TensorFlow is imported only if there is work."""

import dataclasses
from pathlib import Path

from fc_tf.core.config import DataConfig, ModelConfig
from fc_tf.core.errors import UserError
from fc_tf.core.guest import load_tensorflow
from fc_tf.core.run_folder import RunFolder
from fc_tf.core.settings import Settings, build, declared
from fc_tf.data.plan import plan_benchmark
from fc_tf.itl.config import SearchConfig
from fc_tf.models.backbones.weights import locate_weights
from fc_tf.models.loss_file import LearnedLoss, brier_coefficients
from fc_tf.runs.resolve import make_config
from fc_tf.training.signals import abort, on_stop


def learn_loss(settings: Settings, progress: bool = True) -> Path:
    """Learns a loss on the source domains, or resumes doing so, and returns its loss.json."""
    own = declared(SearchConfig)
    search = build(SearchConfig, settings)
    config = make_config({k: v for k, v in settings.items() if k not in own}, method="agg")
    used = declared(DataConfig, ModelConfig)
    decisive = {k: v for k, v in config.flat(neutral=False).items() if k in used}
    # The method keeps a search and a training run out of each other's folders.
    decisive |= {"method": "learn_loss", **dataclasses.asdict(search)}
    folder = RunFolder.choose(config.run_dir, f"{config.dataset}-loss", decisive)
    path = folder.path / "loss.json"
    folder.check_settings(decisive)
    if folder.result.exists():
        return path

    plan = plan_benchmark(config)
    if len(plan.sources) < 2 or not plan.shared:
        raise UserError(
            "learn_loss needs two or more source domains with the same classes, "
            f"and has {', '.join(plan.sources)}"
        )
    locate_weights(config.backbone, config.weights)
    with on_stop(abort), folder.watching_disk(), folder.claim(decisive, decisive):
        if not search.steps:
            LearnedLoss(brier_coefficients(search.order), config.dataset, domains=[]).write(path)
            folder.write_result({"steps": 0, "resumed_from_step": 0, "warnings": []})
        elif not folder.result.exists():
            load_tensorflow()
            from fc_tf.itl.outer import OuterLoop

            OuterLoop(config, search, plan.load().sources, folder).run(path, progress)
    return path
