"""The work of one run: data, training, evaluation, export."""

import logging
import pkgutil
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from fc_tf.core.config import RunConfig
from fc_tf.core.errors import RunFailed, UserError
from fc_tf.core.files import replacing, write_json
from fc_tf.core.run_folder import FORMAT, Record, RunFolder
from fc_tf.data.benchmark import Benchmark, Plan
from fc_tf.evaluation.targets import project_target, remembering, score_target
from fc_tf.inference.export import export_predictor
from fc_tf.methods.catalog import find_method
from fc_tf.models.backbones.build import build_backbone
from fc_tf.models.backbones.catalog import BACKBONES
from fc_tf.models.loss_file import find_learned
from fc_tf.models.losses import make_loss
from fc_tf.models.network import Network
from fc_tf.runs.checks import check_replicas
from fc_tf.training import devices, start
from fc_tf.training.engine import Engine
from fc_tf.training.inputs import Inputs
from fc_tf.training.trainer import Trainer

log = logging.getLogger(__name__)

_NEAR_CHANCE = 0.1
"""Of the way from guessing to being always right."""
_WORTHWHILE_GAIN = 0.005


def run(config: RunConfig, plan: Plan, folder: RunFolder, chief: bool, progress: bool) -> None:
    machine = devices.set_up(config)
    check_replicas(config, machine.replicas)
    benchmark = plan.load()
    if config.needs_validation and not any(source.val for source in benchmark.sources):
        raise UserError(
            "the sources have too few images to hold any out; add some, raise --val_fraction, "
            "or use --selection=last without SWAD"
        )
    if progress and chief:
        log.info(
            "training %s (%s, %d px, %s) on %s",
            *(config.method, config.backbone, config.image_size, machine.policy),
            ", ".join(plan.sources),
        )
    if config.needs_validation and 0 < config.steps <= config.eval_every:
        log.warning("validation has only the last step to choose from; lower --eval_every")
    leaks = list(_leaks(config))
    for leak in leaks:
        log.warning(leak)
    engine, inputs = assemble(config, benchmark, machine, not folder.checkpoint("latest").exists())
    trainer = Trainer(engine, inputs, benchmark, folder, chief)
    try:
        trainer.train(progress)
        if chief:
            folder.write_result(_conclude(trainer, benchmark, leaks))
    except (tf.errors.UnavailableError, tf.errors.AbortedError):
        raise RunFailed("a worker was lost; restart every worker to resume the run") from None
    finally:
        if trainer.journal:
            trainer.journal.close()


def assemble(
    config: RunConfig, benchmark: Benchmark, machine: devices.Machine, fresh: bool = True
) -> tuple[Engine, Inputs]:
    """Builds the network before the method, so that one seed starts every method alike."""
    method_class = pkgutil.resolve_name(find_method(config.method).implementation)
    keras.utils.set_random_seed(config.seed)
    with machine.strategy.scope():
        backbone = build_backbone(config)
        loss = make_loss(config.loss, config.smoothing)
        network = Network(
            backbone,
            benchmark.head_classes,
            config.frozen_stages,
            loss,
            machine.policy,
            machine.gpu,
        )
    has_heads = bool(config.init_from) and start.copy_weights(network, config.init_from)
    inputs = Inputs(benchmark, backbone, method_class.entry(config), config)
    if config.head_init == "fitted" and fresh and not has_heads:
        start.fit_heads(network, benchmark.sources, inputs.through(backbone.stages), config.seed)
    keras.utils.set_random_seed(config.seed + 2**31)
    with machine.strategy.scope():
        return Engine(method_class(network, benchmark.sources, config), machine), inputs


def _conclude(trainer: Trainer, benchmark: Benchmark, leaks: list[str]) -> dict[str, Any]:
    config, folder, selector = trainer.config, trainer.folder, trainer.selector
    assert trainer.journal
    selected_step, scores = selector.finish(trainer.progress.step)
    predictor, features = selector.predictor, remembering(selector.features)
    head = predictor.classifier
    classify = (lambda x: np.asarray(head(x))) if head else None
    targets = {
        t.name: score_target(t, features, classify, predictor.classes, config.probes, config.seed)
        for t in benchmark.targets
    }
    projections = {target.name: project_target(target, features) for target in benchmark.targets}
    write_json(folder.projection, {"format": FORMAT, "targets": projections}, indent=None)
    final = {
        f"target_{measure}/{name}": result[measure]
        for name, result in targets.items()
        for measure in ("accuracy", "svm", "knn")
        if measure in result
    }
    trainer.journal.show({"step": trainer.progress.step, **final})
    if config.export:
        with replacing(folder.extractor) as scratch:
            predictor.extractor().save(scratch)
        sample = benchmark.sources[0].train.read(slice(8)).astype(np.uint8)
        export_predictor(predictor, folder.export, sample)

    history = trainer.journal.history
    warnings = [
        *leaks,
        *trainer.engine.method.warnings(history),
        *_near_chance(benchmark, scores, targets),
        *_no_gain(config, history, scores),
    ]
    validation = scores.get("validation/accuracy")
    return {
        "method": config.method,
        "seed": config.seed,
        "steps": trainer.progress.step,
        "resumed_from_step": trainer.resumed_from,
        "selected_step": selected_step,
        **({} if validation is None else {"validation_accuracy": validation}),
        "sources": {
            s.name: {"accuracy": scores[f"accuracy/{s.name}"], "split": "val" if s.val else "train"}
            for s in benchmark.sources
        },
        "targets": targets,
        "timing": {
            "step_ms": round(trainer.progress.step_ms, 3),
            "train_seconds": round(trainer.progress.seconds, 2),
        },
        "warnings": warnings,
    }


def _leaks(config: RunConfig) -> Iterator[str]:
    if config.init_from:
        earlier = RunFolder(Path(config.init_from))
        same_data = earlier.read_settings()["data_dir"] == config.data_dir
        for target in config.target:
            if same_data and target in earlier.read_result()["sources"]:
                yield f"--init_from={config.init_from} was trained on {target}, this run's target"
    learned = find_learned(config.loss)
    if learned and (learned.dataset == "rotated_mnist") == (config.dataset == "rotated_mnist"):
        for target in config.target:
            if target in learned.domains:
                yield (
                    f"--loss={config.loss} was learned on {target}, this run's target, so the "
                    f"target is not unseen; learn one without it: learn_loss --target={target}"
                )


def _near_chance(benchmark: Benchmark, scores: Record, targets: dict[str, Any]) -> Iterator[str]:
    def lead(accuracy: float, classes: int) -> float:
        return (accuracy * classes - 1) / (classes - 1) if classes > 1 else 1.0

    leads = [lead(scores[f"accuracy/{s.name}"], len(s.classes)) for s in benchmark.sources]
    if statistics.mean(leads) < _NEAR_CHANCE:
        yield "accuracy on the sources is near chance; try more --steps or another --learning_rate"
        return
    for target in benchmark.targets:
        if lead(targets[target.name].get("accuracy", 1), len(target.classes)) < _NEAR_CHANCE:
            yield f"accuracy on {target.name} is near chance, though the sources were learned"


def _no_gain(config: RunConfig, history: list[Record], scores: Record) -> Iterator[str]:
    """At step 0, a head fitted to a pretrained backbone is what `--steps=0` would give."""
    pretrained = BACKBONES[config.backbone].pretrained and config.weights != "random"
    untouched = pretrained and config.head_init == "fitted" and not config.init_from
    if untouched and history and "validation/accuracy" in scores:
        before, after = history[0]["validation/accuracy"], scores["validation/accuracy"]
        if after < before + _WORTHWHILE_GAIN:
            yield (
                f"by source validation the untouched backbone would serve as well ({before:.1%} "
                f"before training, {after:.1%} after); --steps=0 exports it"
            )
