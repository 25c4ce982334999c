"""The statistics with which a network that trained on batches' own is evaluated and exported.

They are measured anew for the weights in hand. So a step changes none, resuming is exact, and
averaged weights get statistics that suit them.
"""

import keras
import numpy as np
import tensorflow as tf

from fc_tf.methods.network import Network, Weights, read
from fc_tf.training import checkpoints
from fc_tf.training.inputs import Inputs

_BATCHES, _BATCH_SIZE = 8, 64


class Statistics:
    def __init__(self, network: Network, inputs: Inputs) -> None:
        self.stages = network.backbone.stages[network.frozen_stages :]
        self.through_frozen = inputs.through(network.backbone.stages[: network.frozen_stages])
        self.splits = inputs.train

    def refresh(self) -> None:
        """Sets them to their means over a few batches, which mix the sources."""
        rng, size = np.random.default_rng(0), max(1, _BATCH_SIZE // len(self.splits))
        measured = []
        for _ in range(_BATCHES):
            parts = (split.take(rng.permutation(len(split))[:size]) for split in self.splits)
            measured.append(self._of_batch(np.concatenate(list(map(self.through_frozen, parts)))))
        variables = [v for stage in self.stages for v in stage.non_trainable_variables]
        checkpoints.restore(variables, [np.mean(one, 0) for one in zip(*measured, strict=True)])

    @tf.function(autograph=False)
    def _of_batch(self, outputs: tf.Tensor) -> Weights:
        statistics = []
        for stage in self.stages:
            zeros = [tf.zeros(variable.shape) for variable in stage.non_trainable_variables]
            weights = read(stage.trainable_variables)
            outputs, moved = stage.stateless_call(weights, zeros, outputs, training=True)
            # From zero, a moving average goes (1 - momentum) of the way to the batch's value.
            norms = (
                one for one in stage.layers if isinstance(one, keras.layers.BatchNormalization)
            )
            shares = [1 - norm.momentum for norm in norms for _ in norm.non_trainable_variables]
            statistics += [value / share for value, share in zip(moved, shares, strict=True)]
        return statistics
