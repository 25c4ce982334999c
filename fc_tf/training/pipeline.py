"""The work of one run: data, training, evaluation, export."""

import logging
from contextlib import closing, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from fc_tf.backbones.build import BackboneSettings
from fc_tf.data.benchmark import Benchmark, Plan
from fc_tf.methods.catalog import METHODS
from fc_tf.methods.config import RunConfig
from fc_tf.metrics.targets import project_target, remembering, score_target
from fc_tf.model import storage
from fc_tf.training import board, cautions, resume, start
from fc_tf.training.assembly import assemble, method_seed, set_up_machine
from fc_tf.training.checks import check_replicas
from fc_tf.training.devices import Machine, deterministic
from fc_tf.training.journal import Journal
from fc_tf.training.records import Periods, Records
from fc_tf.training.run_folder import FORMAT, RunFolder
from fc_tf.training.selection import Selector
from fc_tf.training.trained import as_model, card_of
from fc_tf.training.trainer import LoopSettings, Trainer
from fc_tf.utils.atomic import is_full_disk, replacing
from fc_tf.utils.errors import RunFailed, UserError
from fc_tf.utils.files import write_json
from fc_tf.utils.hardware import tensorflow_device
from fc_tf.utils.isolation import seeding_globals

log = logging.getLogger(__name__)


def run(config: RunConfig, plan: Plan, folder: RunFolder, chief: bool) -> None:
    machine = set_up_machine(resume.with_first_precision(config, folder))
    check_replicas(config, machine.replicas)
    benchmark = plan.load()
    if config.needs_validation and not any(source.val for source in benchmark.sources):
        raise UserError(
            "the sources have too few images to hold any out; add some, raise `val_fraction`, "
            "or use `selection=last` without SWAD"
        )
    resume.begin(config, benchmark, machine, folder, config.flat() if chief else None)
    if chief:
        log.info(
            "training %s (%s, %d px, %s) on %s, using %s",
            *(config.method, config.backbone, config.image_size, machine.policy),
            ", ".join(plan.sources),
            tensorflow_device(),
        )
    if config.needs_validation and 0 < config.steps <= config.eval_every:
        log.warning("validation has only the last step to choose from; lower `eval_every`")
    leaks = list(cautions.leaks(config, benchmark.targets))
    for leak in leaks:
        log.warning(leak)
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
    published = None if config.init_from else start.pinned(config.part(BackboneSettings))
    best = folder.checkpoint("best")
    selector = Selector(engine, inputs, benchmark.sources, best, selects, published)
    records = Records(engine, selector, folder, config.part(Periods))
    trainer = Trainer(engine, inputs, config.part(LoopSettings), records)
    if not chief:
        trainer.train()
        return
    with closing(Journal(folder, records.progress.step, config.flat())) as records.journal:
        records.journal.show_images(board.sample_images(benchmark))
        trainer.train()
        folder.write_result(_conclude(config, records, benchmark, leaks))


def _conclude(
    config: RunConfig, records: Records, benchmark: Benchmark, leaks: list[str]
) -> dict[str, Any]:
    folder, selector = records.folder, records.selector
    assert records.journal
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
    records.journal.show({"step": records.progress.step, **final})
    records.journal.show_images(board.confusion_images(targets), records.progress.step)
    board.write_projector(folder.tensorboard, benchmark.targets, features)
    if config.export:
        with replacing(folder.extractor) as scratch:
            predictor.extractor().save(scratch)
        model = as_model(predictor, benchmark.preprocess)
        model = replace(model, card=card_of(model, config, benchmark, folder, targets))
        with replacing(folder.export) as scratch:
            storage.write(model, scratch, reports=False)

    history = records.journal.history
    warnings = [
        *leaks,
        *benchmark.warnings,
        *records.engine.method.warnings(history),
        *cautions.no_valley(selector.swad),
        *cautions.weak_scores(benchmark, scores, targets),
        *cautions.no_gain(config, history, scores),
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
        "notes": list(cautions.limits(benchmark)),
        "warnings": warnings,
    }
