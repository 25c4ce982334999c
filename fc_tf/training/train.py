"""One run, from its settings to its folder. TensorFlow is imported only once its checks pass."""

import contextlib
import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from fc_tf.backbones.catalog import find_backbone
from fc_tf.backbones.weights import locate_weights
from fc_tf.data.benchmark import Plan, plan_benchmark
from fc_tf.data.images.preprocess import Preprocess
from fc_tf.methods.catalog import find_method
from fc_tf.methods.config import MachineConfig, RunConfig
from fc_tf.methods.loss_file import find_learned
from fc_tf.migrations import release_begun_under
from fc_tf.training.provenance import finished_result, stored_preprocess, with_first_precision
from fc_tf.training.resolve import make_config
from fc_tf.training.run_folder import RunFolder
from fc_tf.utils.errors import UserError
from fc_tf.utils.isolation import isolated_state, load_tensorflow

log = logging.getLogger(__name__)

_EXAMPLE = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'


class Cluster(NamedTuple):
    workers: int = 1
    is_chief: bool = True


def run_folder(config: RunConfig) -> RunFolder:
    name = "-".join([config.dataset, config.method, "+".join(config.target) or "all"])
    return RunFolder.choose(config.run_dir, name, config.flat(neutral=False))


def has_begun(config: RunConfig) -> bool:
    return run_folder(config).holds(config.flat(neutral=False), config.defaults)


def as_begun(config: RunConfig) -> RunConfig:
    """The same request under an older release's defaults, if its run began under those."""

    def under(release: str) -> RunConfig:
        return make_config(config.given, defaults=release)

    if "defaults" in config.given or make_config(config.given) != config:  # Changed since.
        return config
    return under(release_begun_under(lambda release: has_begun(under(release))))


def train(config: RunConfig, progress: bool = True) -> dict[str, Any]:
    """Trains, evaluates and exports, or resumes doing so, and returns the content of result.json.

    On a worker other than the chief it only trains, and returns an empty result.
    The result's warnings are logged too.

    Args:
        config: The run, from `make_config`. Its `run_dir` is where it is written.
        progress: Whether to show progress.

    >>> import fc_tf
    >>> config = fc_tf.make_config(method="agg", steps=0, probes="none", export=False)
    >>> list(fc_tf.train(config)["targets"])
    ['M0']
    """
    with isolated_state():
        workers, chief = find_cluster(config)
    with isolated_state(progress and chief):
        config = as_begun(config)
        folder = run_folder(config)
        config = replace(config, run_dir=str(folder.path))
        decisive = config.flat(neutral=False)
        folder.check_settings(decisive)
        if folder.result.exists():
            log.info("%s is finished; to train again, change `run_dir`", folder.path)
            result = finished_result(config, folder, decisive)
            for warning in result["warnings"]:
                log.warning("%s", warning)
            return result
        plan = check(config, stored_preprocess(config, folder))
        claim = folder.claim(config.flat(), decisive) if chief else contextlib.nullcontext()
        with folder.watching_disk(), claim:
            if not folder.result.exists():
                load_tensorflow()
                from fc_tf.training import assembly, pipeline

                machine = assembly.set_up_machine(with_first_precision(config, folder), workers)
                check_replicas(config, machine.replicas)
                pipeline.run(config, plan, machine, folder, chief)
        return folder.read_result() if chief else {}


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
            f"`meta_train_domains={config.meta_train_domains}`{beside} is more than the "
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


def find_cluster(config: MachineConfig) -> Cluster:
    """This process's place among the workers, from TF_CONFIG. Only that imports TensorFlow."""
    text = os.environ.get("TF_CONFIG", "")
    if config.strategy != "multi_worker" and not (config.strategy == "auto" and text):
        return Cluster()
    try:
        if not text:
            raise ValueError
        load_tensorflow()
        import tensorflow as tf

        resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
        jobs = resolver.cluster_spec().as_dict()
        tasks = [(job, i) for job in ("chief", "worker") for i in range(len(jobs.get(job, ())))]
        return Cluster(len(tasks), tasks.index((resolver.task_type, resolver.task_id)) == 0)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UserError(f"several workers need a valid TF_CONFIG, such as {_EXAMPLE}") from None
