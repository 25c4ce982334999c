"""Whatever can be known to be wrong with a run before TensorFlow is imported."""

from pathlib import Path

from fc_tf.backbones.catalog import find_backbone
from fc_tf.backbones.weights import locate_weights
from fc_tf.data.benchmark import Plan
from fc_tf.data.images.preprocess import Preprocess
from fc_tf.data.plan import plan_benchmark
from fc_tf.methods.catalog import find_method
from fc_tf.methods.config import RunConfig
from fc_tf.methods.loss_file import find_learned
from fc_tf.training.cluster import find_cluster
from fc_tf.training.run_folder import RunFolder
from fc_tf.utils.errors import UserError


def check(config: RunConfig, preprocess: Preprocess | None = None) -> Plan:
    """Raises `UserError` if the run cannot work; otherwise returns its data, not yet loaded."""
    find_learned(config.loss)
    workers = find_cluster(config).workers
    check_replicas(config, workers * (1 if config.strategy == "single" else config.cpu_devices))
    plan = plan_benchmark(config, preprocess)
    if config.steps or find_method(config.method).fixed_features:
        _check_method(config, plan)
    if config.init_from:
        _check_init_from(config)
    locate_weights(config.backbone, config.weights)
    return plan


def check_replicas(config: RunConfig, replicas: int) -> None:
    entry = find_method(config.method)
    if replicas > 1 and entry.single_device:
        raise UserError(f"{config.method} needs `strategy=single`: {entry.single_device}")
    if replicas > 1 and config.batch_norm == "batch":
        raise UserError("`batch_norm=batch` needs `strategy=single`: replicas share no statistics")
    for name in ("batch_size", "meta_batch_size")[: 1 + entry.meta_test]:
        if (size := getattr(config, name)) % replicas:
            raise UserError(
                f"`{name}={size}` does not divide among {replicas} replicas; "
                f"the nearest size that does is {max(1, round(size / replicas)) * replicas}"
            )


def _check_method(config: RunConfig, plan: Plan) -> None:
    entry, name, sources = find_method(config.method), config.method, len(plan.sources)
    if sources < entry.min_sources:
        raise UserError(
            f"{name} needs {entry.min_sources} source domains, but has only "
            f"{', '.join(plan.sources)}; add a source, or use `method=agg`"
        )
    held_out = config.meta_test_domains if entry.meta_test else 0
    if held_out >= sources:
        raise UserError(
            f"`meta_test_domains={held_out}` leaves none of the {sources} sources to train on; "
            f"the most is {sources - max(1, min(config.meta_train_domains, sources - 1))}"
        )
    if config.meta_train_domains + held_out > sources:
        beside = f" with `meta_test_domains={held_out}`" if held_out else ""
        raise UserError(
            f"`meta_train_domains={config.meta_train_domains}{beside}` is more than the "
            f"{sources} sources; the most is {sources - held_out}"
        )
    if entry.shared_classes and not plan.shared:
        raise UserError(
            f"{name} needs sources with the same classes and one head; "
            "use a method that does not, such as feature_critic or agg"
        )
    if config.batch_size < entry.min_batch_size:
        raise UserError(f"{name} needs a `batch_size` of at least {entry.min_batch_size}")
    stages = find_backbone(config.backbone).stages
    if entry.trains_extractor and config.frozen_stages == stages:
        raise UserError(f"{name} trains the extractor; the most `frozen_stages` is {stages - 1}")


def _check_init_from(config: RunConfig) -> None:
    folder = RunFolder(Path(config.init_from))
    if not (folder.result.exists() and folder.checkpoint("best").exists()):
        raise UserError(f"`init_from={config.init_from}` is not the folder of a finished run")
    if (backbone := folder.read_settings()["backbone"]) != config.backbone:
        raise UserError(f"`init_from={config.init_from}` needs `backbone={backbone}`")
