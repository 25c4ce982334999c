"""ITL's searches on the trainer: on small models, in a run folder, or on a linear head."""

import functools
import itertools
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from fc_tf.backbones.base import Backbone, in_series
from fc_tf.backbones.build import BackboneSettings
from fc_tf.backbones.catalog import find_backbone
from fc_tf.data.benchmark import Benchmark, Plan, Source, Split
from fc_tf.data.splits import subsample
from fc_tf.methods.base import Method, Record
from fc_tf.methods.config import RunConfig
from fc_tf.methods.itl import MAX_IMAGES_A_SOURCE, SearchConfig, SearchSettings
from fc_tf.methods.itl.heads import HeadSearch, bounded_penalty
from fc_tf.methods.itl.small_models import SmallModelSearch
from fc_tf.methods.loss_file import LearnedLoss, brier_coefficients
from fc_tf.methods.losses import PROBABILITIES, loss_curve, taylor
from fc_tf.metrics.targets import FeaturesOf
from fc_tf.training.assembly import set_up_machine, trainer_in_memory
from fc_tf.training.inputs import Inputs, PrefixSettings
from fc_tf.training.metrics_log import MetricsLog, line_plot
from fc_tf.training.provenance import begin
from fc_tf.training.resolve import make_config
from fc_tf.training.run_folder import RunFolder
from fc_tf.training.trainer import Periods, Records, Trainer
from fc_tf.utils.errors import RunFailed, UserError
from fc_tf.utils.isolation import seeded
from fc_tf.utils.settings import Settings

_TRAINING = {
    "method": "agg",
    "meta_batch_size": 128,
    "precision": "float32",
    "xla": False,  # The heads are solved by SciPy.
}
_PERIODS = Periods(log_every=1, eval_every=1, checkpoint_every=10)
_THUMBNAIL = 14
_HIDDEN_UNITS_ON_PIXELS = 64


def run(
    config: RunConfig, search: SearchConfig, plan: Plan, folder: RunFolder, settings: Settings
) -> None:
    """The work of one search on small models: its data, the search, loss.json and the result."""
    machine = set_up_machine(config)
    benchmark = plan.load()
    sources = benchmark.sources
    if len(sources[0].classes) < 2:
        raise UserError(f"learn_loss needs two classes, and has only {sources[0].classes[0]}")
    begin(config, benchmark, machine, folder, settings)
    features_of = _pretrained_features(config, sources)
    learned, result = search_small_models(sources, features_of, search, config.seed, folder)
    replace(learned, dataset=config.dataset).write(folder.loss)
    folder.write_result({**result, "warnings": [*benchmark.warnings, *result["warnings"]]})


def search_small_models(
    sources: Sequence[Source],
    features_of: FeaturesOf | None,
    search: SearchConfig,
    seed: int,
    folder: RunFolder,
) -> tuple[LearnedLoss, dict[str, Any]]:
    """On a pretrained backbone's features, or else on pixels. Returns result.json's content too."""
    if search.hidden_units < 0:
        search = replace(search, hidden_units=0 if features_of else _HIDDEN_UNITS_ON_PIXELS)
    trainer = _trainer(SmallModelSearch, [_as_flat(sources, features_of, seed)], search, seed)
    method = trainer.engine.method
    assert isinstance(method, SmallModelSearch)
    monitor = _Monitor(method)
    records = Records(trainer.engine, monitor, folder, _PERIODS)
    with closing(MetricsLog(folder, records.progress.step, asdict(search))) as log:
        records.log = monitor.log = log
        trainer.train(records)
        monitor.draw_loss(records.progress.step)
    result = {
        "steps": records.progress.step,
        "resumed_from_step": records.resumed_from,
        "warnings": method.warnings(log.history),
    }
    return _learned(method.coefficients, sources), result


def search_heads(sets: Sequence[Sequence[Source]], search: SearchConfig, seed: int) -> LearnedLoss:
    """Each data set has two sources or more, whose stores hold float32 features of one width."""
    trainer = _trainer(HeadSearch, sets, search, seed)
    try:
        trainer.train()
    except RunFailed:
        raise RunFailed("the search diverged; lower `outer_learning_rate`") from None
    found = trainer.engine.method
    assert isinstance(found, HeadSearch)
    learned = _learned(found.coefficients.numpy().tolist(), found.sources)
    weights = found.source_weights(found.log_weights.value).numpy().tolist()
    return replace(
        learned,
        penalty=float(bounded_penalty(found.log_penalty.value)),
        source_weights=dict(zip(learned.domains, weights, strict=True)) if len(sets) == 1 else {},
    )


class _Monitor:
    """A search selects nothing, so it only scores its models, and now and then draws its loss."""

    log: MetricsLog
    state = None

    def __init__(self, method: SmallModelSearch) -> None:
        self.method, self.scores = method, method.scores

    def restore(self, state: None) -> None:
        pass

    def consider(self, step: int) -> Record:
        if step % _PERIODS.checkpoint_every == 0 and step < self.method.config.steps:
            self.draw_loss(step)
        return self.scores()

    def draw_loss(self, step: int) -> None:
        method = self.method
        both = {
            "start": brier_coefficients(method.search.order),
            f"step {step}": method.coefficients,
        }
        curves = {
            name: loss_curve(functools.partial(taylor, coefficients=own), method.classes).numpy()
            for name, own in both.items()
        }
        picture = line_plot(PROBABILITIES, curves, "probability of the true class", "loss")
        self.log.show_images({"loss_shape": picture}, step)


def _trainer(
    method: type[Method], sets: Sequence[Sequence[Source]], search: SearchConfig, seed: int
) -> Trainer:
    """The sources hold the search's inputs already, so the network is empty."""
    sources = tuple(itertools.chain(*sets))
    ends = itertools.pairwise(itertools.accumulate(map(len, sets), initial=0))
    config = replace(
        make_config(_TRAINING, steps=search.steps, seed=seed),
        method="learn_loss",
        learning_rate=search.outer_learning_rate,
        method_settings=SearchSettings(search, [range(*pair) for pair in ends]),
    )
    shape = sources[0].train.store.shape[1:]
    normalize, stage = (in_series(shape, keras.layers.Identity()) for _ in range(2))
    benchmark = Benchmark(sources, (), shared=False)
    return trainer_in_memory(config, Backbone(normalize, [stage]), benchmark, method)


def _learned(coefficients: list[float], sources: Sequence[Source]) -> LearnedLoss:
    names = [source.name for source in sources]
    return LearnedLoss(coefficients, "folder", names, [source.fingerprint for source in sources])


def _pretrained_features(config: RunConfig, sources: tuple[Source, ...]) -> FeaturesOf | None:
    if not find_backbone(config.backbone).pretrained:
        return None
    with seeded(config.seed):  # For random weights.
        backbone = config.part(BackboneSettings).build()
    benchmark = Benchmark(sources, (), shared=True)
    inputs = Inputs(benchmark, backbone, len(backbone.stages), config.part(PrefixSettings))
    return inputs.through(backbone.stages)


def _as_flat(sources: Sequence[Source], features_of: FeaturesOf | None, seed: int) -> list[Source]:
    """With features or thumbnails in place of their images."""
    splits = [subsample(source.train, MAX_IMAGES_A_SOURCE, seed) for source in sources]
    if features_of:
        inputs = list(map(features_of, splits))
        # As long as a digit's thumbnail, so that the same step sizes serve.
        scale = 4 / np.linalg.norm(np.concatenate(inputs), axis=1).mean()
    else:
        size = _THUMBNAIL, _THUMBNAIL
        inputs = [tf.image.resize(split.read(), size, "area").numpy() for split in splits]
        scale = 1 / 255
    return [
        replace(source, train=Split(scale * x.reshape(len(x), -1), np.arange(len(x)), split.labels))
        for source, split, x in zip(sources, splits, inputs, strict=True)
    ]
