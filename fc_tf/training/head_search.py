"""The search for a linear head's loss, on the trainer: from sources' features to what it found."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import keras

from fc_tf.backbones.base import Backbone, in_series
from fc_tf.data.benchmark import Benchmark, Source
from fc_tf.methods.itl.config import SearchConfig
from fc_tf.methods.itl.heads import HeadSearch, HeadSearchSettings, bounded_penalty
from fc_tf.methods.loss_file import LearnedLoss
from fc_tf.training.assembly import trainer_in_memory
from fc_tf.training.resolve import make_config
from fc_tf.utils.errors import RunFailed

_TRAINING = {
    "method": "agg",
    "meta_batch_size": 128,
    "precision": "float32",
    "xla": False,  # The heads are solved by SciPy.
}


def search_heads(sets: Sequence[Sequence[Source]], search: SearchConfig, seed: int) -> LearnedLoss:
    """Each data set has two sources or more, whose stores hold float32 features of one width."""
    sources = tuple(itertools.chain(*sets))
    ends = itertools.pairwise(itertools.accumulate(map(len, sets), initial=0))
    config = replace(
        make_config(_TRAINING, steps=search.steps, seed=seed),
        method="learn_loss",
        method_settings=HeadSearchSettings(search, [range(*pair) for pair in ends]),
    )
    shape = sources[0].train.store.shape[1:]
    normalize, stage = (in_series(shape, keras.layers.Identity()) for _ in range(2))
    benchmark = Benchmark(sources, (), shared=False)
    trainer = trainer_in_memory(config, Backbone(normalize, [stage]), benchmark, HeadSearch)
    try:
        trainer.train()
    except RunFailed:
        raise RunFailed("the search diverged; lower `outer_learning_rate`") from None

    found = trainer.engine.method
    assert isinstance(found, HeadSearch)
    names = [source.name for source in sources]
    weights = found.source_weights(found.log_weights.value).numpy().tolist()
    return LearnedLoss(
        found.coefficients.numpy().tolist(),
        "folder",
        names,
        [source.fingerprint for source in sources],
        penalty=float(bounded_penalty(found.log_penalty.value)),
        source_weights=dict(zip(names, weights, strict=True)) if len(sets) == 1 else {},
    )
