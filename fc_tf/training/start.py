"""Starting weights other than random ones: an earlier run's, or heads fitted to the features."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fc_tf.backbones import hub
from fc_tf.backbones.base import Backbone
from fc_tf.backbones.build import BackboneSettings
from fc_tf.data.benchmark import Source
from fc_tf.data.splits import subsample
from fc_tf.methods.network import Network
from fc_tf.metrics.targets import FeaturesOf
from fc_tf.model.head_fitting import HeadSettings, fit_head
from fc_tf.training import checkpoints
from fc_tf.training.run_folder import RunFolder
from fc_tf.utils.errors import UserError

log = logging.getLogger(__name__)

_MAX_IMAGES = 1000
# At unit length this penalty is strong, which is what holds up under a shift.
_HEAD = HeadSettings(penalty=1, balanced=False, centred=False, iterations=200)


def pinned(settings: BackboneSettings) -> BackboneSettings | None:
    """Settings that will always give these same weights, if they are published ones."""
    is_published = "@" in settings.revision
    return replace(settings, weights=hub.PREFIX + settings.revision) if is_published else None


def copy_weights(network: Network, built_from: BackboneSettings, run_dir: str) -> bool:
    """Takes a finished run's extractor. Takes its heads too, and says so, if the classes match."""
    with checkpoints.reading(RunFolder(Path(run_dir)).checkpoint("best")) as best:
        values = [*best["frozen"], *best["groups"]["extractor"], *best["statistics"]]
        head_classes, heads = best["head_classes"], best["groups"]["heads"]
        source = BackboneSettings(**best["frozen_from"]) if "frozen_from" in best else None
    variables = _variables(network.backbone)
    if source:
        published = variables if source == pinned(built_from) else _variables(source.build())
        values = [*(v.numpy() for v in published[: len(published) - len(values)]), *values]
    if [tuple(v.shape) for v in variables] != [value.shape for value in values]:
        raise UserError(
            f"`init_from={run_dir}` has weights of other shapes; match its `image_size`"
        )
    checkpoints.restore(variables, values)
    if head_classes != [list(names) for names in network.head_classes]:
        log.info("%s has other classes, so only its extractor is taken", run_dir)
        return False
    checkpoints.restore(network.heads.variables, heads)
    return True


def _variables(backbone: Backbone) -> list[Any]:
    trainable = [v for stage in backbone.stages for v in stage.trainable_variables]
    return trainable + [v for stage in backbone.stages for v in stage.non_trainable_variables]


def fit_heads(
    network: Network, sources: Sequence[Source], features_of: FeaturesOf, seed: int
) -> None:
    """Logistic regression, so that a random head's gradients do not wreck pretrained features."""
    splits = [subsample(source.train, _MAX_IMAGES, seed) for source in sources]
    kernel, bias = (np.zeros(v.shape, v.dtype) for v in network.heads.variables)
    for head in range(len(kernel)):
        own = splits if len(kernel) == 1 else [splits[head]]
        features = np.concatenate([features_of(split) for split in own])
        labels = np.concatenate([split.labels for split in own])
        fitted = fit_head(features, labels, network.classes, _HEAD)
        kernel[head], bias[head] = fitted.kernel, fitted.bias
    checkpoints.restore(network.heads.variables, [kernel, bias])
