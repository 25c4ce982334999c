"""`fit --loss`: heads under a loss from `learn_loss`, with its penalty and its sources' weights."""

from collections.abc import Iterator, Mapping

import numpy as np

from fc_tf.fitting.sample import Sample
from fc_tf.fitting.scored import Scored
from fc_tf.methods.loss_file import LearnedLoss
from fc_tf.methods.losses import taylor_with_slope
from fc_tf.model.head import Array, LinearHead
from fc_tf.model.head_fitting import HeadSettings, fit_head


def learned_head(loss: LearnedLoss, sample: Sample, features: Array, kept: Array) -> LinearHead:
    """Its scores have the scale of a ridge regression's. It takes features as they are."""
    settings = HeadSettings(taylor_with_slope(loss.coefficients), loss.penalty)
    weights = np.array([loss.source_weights.get(name, 1.0) for name in sample.sources])
    labels, classes = sample.labels[kept], len(sample.classes)
    return fit_head(features[kept], labels, classes, settings, weights[sample.domains[kept]])


def leaks(loss: LearnedLoss, sample: Sample, targets: Mapping[str, Scored]) -> Iterator[str]:
    for name, scored in targets.items():
        if any(map(scored.fingerprint.overlaps, loss.fingerprints)):
            yield f"`loss` was learned on {name}, so its score there is not that of a new source"
    own = (domain.fingerprint for domain in sample.training_domains())
    if any(one.overlaps(seen) for one in own for seen in loss.fingerprints):
        yield "`loss` was learned on these sources, which flatters their held-out accuracy"
