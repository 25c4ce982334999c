"""A control for Feature-Critic: AGG with a fixed penalty where the critic's score would be.

python main.py --method=benchmarks.feature_norm:ENTRY
"""

from dataclasses import dataclass

import tensorflow as tf

from fc_tf import Batch, Context, MethodEntry, setting
from fc_tf.methods import Agg, Objective, Parameters


@dataclass(frozen=True)
class Settings:
    norm_weight: float = setting(0.1, "weight of the features' mean square")


class FeatureNorm(Agg):
    def objective(self, weights: Parameters, batch: Batch, context: Context) -> Objective:
        features = self.features(weights["extractor"], batch.inputs, context)
        supervised = self.network.losses(weights["heads"], features, batch)
        penalty = self.settings.norm_weight * tf.reduce_mean(tf.square(features), axis=[1, 2])
        return tf.reduce_sum(supervised + penalty), {"loss/supervised": tf.reduce_mean(supervised)}


ENTRY = MethodEntry(
    "benchmarks.feature_norm:FeatureNorm",
    "penalises long features",
    Settings,
    trains_extractor=True,
)
