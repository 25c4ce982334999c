"""The work of one run: data, training, evaluation, export, and what to know of its figures."""

import logging
import statistics
from collections.abc import Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from fc_tf.backbones.build import BackboneSettings
from fc_tf.backbones.catalog import find_backbone
from fc_tf.data.benchmark import Benchmark, Plan, Target
from fc_tf.methods.catalog import METHODS
from fc_tf.methods.config import RunConfig
from fc_tf.methods.loss_file import find_learned
from fc_tf.metrics.targets import project_target, remembering, score_target
from fc_tf.model import storage
from fc_tf.training import metrics_log
from fc_tf.training.assembly import assemble, method_seed, pinned
from fc_tf.training.devices import Machine, deterministic
from fc_tf.training.metrics_log import MetricsLog
from fc_tf.training.provenance import Provenance, begin
from fc_tf.training.run_folder import FORMAT, Record, RunFolder
from fc_tf.training.selection import Selector, Swad
from fc_tf.training.trained import as_model, card_of
from fc_tf.training.trainer import LoopSettings, Periods, Records, Trainer
from fc_tf.utils.errors import RunFailed, UserError
from fc_tf.utils.files import is_full_disk, replacing, write_json
from fc_tf.utils.hardware import tensorflow_device
from fc_tf.utils.isolation import seeding_globals

log = logging.getLogger(__name__)

_NEAR_CHANCE = 0.1
"""Of the way from guessing to being always right."""
_WORTHWHILE_GAIN = 0.005


def run(config: RunConfig, plan: Plan, machine: Machine, folder: RunFolder, chief: bool) -> None:
    benchmark = plan.load()
    if config.needs_validation and not any(source.val for source in benchmark.sources):
        raise UserError(
            "the sources have too few images to hold any out; add some, raise `val_fraction`, "
            "or use `selection=last` without SWAD"
        )
    begin(config, benchmark, machine, folder, config.flat() if chief else None)
    if chief:
        log.info(
            "training %s (%s, %d px, %s) on %s, using %s",
            *(config.method, config.backbone, config.image_size, machine.policy),
            ", ".join(plan.sources),
            tensorflow_device(),
        )
    if config.needs_validation and 0 < config.steps <= config.eval_every:
        log.warning("validation has only the last step to choose from; lower `eval_every`")
    leaks = list(_leaks(config, benchmark.targets))
    for leak in leaks:
        log.warning("%s", leak)
    # The built-in methods draw nothing from the global generators, but a user's own may.
    seeds = nullcontext() if config.method in METHODS else seeding_globals(method_seed(config))
    try:
        with seeds, deterministic() if config.deterministic else nullcontext():
            _train(config, benchmark, machine, folder, chief, leaks)
    except (tf.errors.UnavailableError, tf.errors.AbortedError):
        raise RunFailed("a worker was lost; restart every worker to resume the run") from None
    except (tf.errors.ResourceExhaustedError, MemoryError) as error:
        if is_full_disk(error):
            raise
        raise UserError(
            f"memory ran out at `batch_size={config.batch_size}` and "
            f"`image_size={config.image_size}`; lower one of them, or raise `frozen_stages`"
        ) from None


def _train(
    config: RunConfig,
    benchmark: Benchmark,
    machine: Machine,
    folder: RunFolder,
    chief: bool,
    leaks: list[str],
) -> None:
    engine, inputs = assemble(config, benchmark, machine, not folder.checkpoint("latest").exists())
    selects = config.selection == "source_validation"
    published = None if config.init_from else pinned(config.part(BackboneSettings))
    best = folder.checkpoint("best")
    selector = Selector(engine, inputs, benchmark.sources, best, selects, published)
    records = Records(engine, selector, folder, config.part(Periods))
    trainer = Trainer(engine, inputs, config.part(LoopSettings))
    if not chief:
        trainer.train(records)
        return
    with closing(MetricsLog(folder, records.progress.step, config.flat())) as records.log:
        records.log.show_images(metrics_log.sample_images(benchmark))
        trainer.train(records)
        result = _conclude(config, records, selector, benchmark, leaks)
        folder.write_result(result)
    for warning in result["warnings"][len(leaks) :]:
        log.warning("%s", warning)


def _conclude(
    config: RunConfig, records: Records, selector: Selector, benchmark: Benchmark, leaks: list[str]
) -> dict[str, Any]:
    folder = records.folder
    assert records.log
    selected_step, scores = selector.finish(records.progress.step)
    predictor, features = selector.predictor, remembering(selector.features)
    head = predictor.classifier
    classify = (lambda x: np.asarray(head(x))) if head else None
    targets = {
        t.name: score_target(
            t, features, classify, predictor.classes, config.probes, config.seed, known_only=True
        )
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
    records.log.show({"step": records.progress.step, **final})
    records.log.show_images(metrics_log.confusion_images(targets), records.progress.step)
    metrics_log.write_projector(folder.tensorboard, benchmark.targets, features)
    if config.export:
        with replacing(folder.extractor) as scratch:
            predictor.extractor().save(scratch)
        assert benchmark.preprocess
        backbone, settings = selector.network.backbone, config.part(BackboneSettings)
        model = as_model(predictor, backbone, settings, benchmark.preprocess)
        model = replace(model, card=card_of(model, config, benchmark, folder, targets))
        with replacing(folder.export) as scratch:
            storage.write(model, scratch, reports=False)

    history = records.log.history
    warnings = [
        *leaks,
        *benchmark.warnings,
        *records.engine.method.warnings(history),
        *_no_valley(selector.swad),
        *_weak_scores(benchmark, scores, targets),
        *_no_gain(config, history, scores),
    ]
    validation = scores.get("validation/accuracy")
    return {
        "method": config.method,
        "seed": config.seed,
        "steps": records.progress.step,
        "resumed_from_step": records.resumed_from,
        "selected_step": selected_step,
        **({"swad_window": window} if (window := selector.swad.window()) else {}),
        **({} if validation is None else {"validation_accuracy": validation}),
        "sources": {
            s.name: {"accuracy": scores[f"accuracy/{s.name}"], "split": "val" if s.val else "train"}
            for s in benchmark.sources
        },
        "targets": targets,
        "machine": records.engine.machine.description,
        "timing": {
            "step_ms": round(records.progress.step_ms, 3),
            "train_seconds": round(records.progress.seconds, 2),
        },
        "notes": list(_limits(benchmark)),
        "warnings": warnings,
    }


def _leaks(config: RunConfig, targets: Sequence[Target]) -> Iterator[str]:
    """The targets that the starting weights or the loss have seen."""
    for target in targets:
        if config.init_from and _start_has_seen(config, target):
            yield f"`init_from={config.init_from}` was trained on {target.name}, this run's target"
        if _loss_has_seen(config, target):
            yield (
                f"`loss={config.loss}` was learned on {target.name}, this run's target, so the "
                f"target is not unseen; learn one without it: learn_loss `target={target.name}`"
            )


def _limits(benchmark: Benchmark) -> Iterator[str]:
    """What the figures do not say."""
    if len(benchmark.sources) == 1:
        yield "with one source, nothing measured on it predicts accuracy on another"
    elif any(source.val for source in benchmark.sources):
        yield "validation on the sources does not predict accuracy on a new source"
    if not benchmark.targets:
        yield "no domain was held out, so nothing here measures a new source; see `target`"


def _weak_scores(benchmark: Benchmark, scores: Record, targets: dict[str, Any]) -> Iterator[str]:
    def lead(accuracy: float, classes: int) -> float:
        return (accuracy * classes - 1) / (classes - 1) if classes > 1 else 1.0

    leads = [lead(scores[f"accuracy/{s.name}"], len(s.classes)) for s in benchmark.sources]
    has_learned = statistics.mean(leads) >= _NEAR_CHANCE
    if not has_learned:
        yield "accuracy on the sources is near chance; try more `steps` or another `learning_rate`"
    for target in benchmark.targets:
        name, scored = target.name, targets[target.name]
        if not scored.keys() & {"accuracy", "svm"}:
            yield f"{name} has no score: the head lacks its classes, and no probe was fitted"
        if "accuracy" not in scored:
            continue
        if scored["accuracy"] < scored["majority_rate"]:
            yield (
                f"accuracy on {name} is under the {scored['majority_rate']:.1%} that always "
                "naming its commonest class would score"
            )
        if has_learned and lead(scored["accuracy"], len(target.classes)) < _NEAR_CHANCE:
            yield f"accuracy on {name} is near chance, though the sources were learned"


def _no_gain(config: RunConfig, history: list[Record], scores: Record) -> Iterator[str]:
    """At step 0, a head fitted to a pretrained backbone is what `steps=0` would give."""
    pretrained = find_backbone(config.backbone).pretrained and config.weights != "random"
    untouched = pretrained and config.head_init == "fitted" and not config.init_from
    if untouched and history and "validation/accuracy" in scores:
        before, after = history[0]["validation/accuracy"], scores["validation/accuracy"]
        if after < before + _WORTHWHILE_GAIN:
            yield (
                f"by source validation the untouched backbone would serve as well ({before:.1%} "
                f"before training, {after:.1%} after); `steps=0` exports it"
            )


def _no_valley(swad: Swad) -> Iterator[str]:
    if swad.pending and swad.threshold is None:
        yield (
            "SWAD found no valley in the validation loss, and averaged only the last interval; "
            "raise `steps`, or lower `eval_every`"
        )


def _start_has_seen(config: RunConfig, target: Target) -> bool:
    earlier = RunFolder(Path(config.init_from))
    provenance = Provenance.read(earlier)
    if provenance and not provenance.drawn_by_seed:
        return any(map(target.fingerprint.overlaps, provenance.trained_on))
    # Names must serve for runs with no provenance, and for digits that each seed draws anew.
    same_data = earlier.read_settings()["data_dir"] == config.data_dir
    return same_data and target.name in earlier.read_result("sources")["sources"]


def _loss_has_seen(config: RunConfig, target: Target) -> bool:
    learned = find_learned(config.loss)
    if learned is None:
        return False
    on_digits = learned.dataset == "rotated_mnist"
    if learned.fingerprints and not on_digits:
        return any(map(target.fingerprint.overlaps, learned.fingerprints))
    same_kind = on_digits == (config.dataset == "rotated_mnist")
    return same_kind and target.name in learned.domains
