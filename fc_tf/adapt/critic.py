"""The adaptation critic: a learned loss that needs no labels, and its file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fc_tf import migrations
from fc_tf.adapt.classifier import Classifier
from fc_tf.adapt.descent import descend
from fc_tf.adapt.estimates import ESTIMATORS, SUMMARIES, summarise
from fc_tf.adapt.inputs import FIXED_INPUTS, Batch
from fc_tf.adapt.network import MOVING_INPUTS, initial_weights
from fc_tf.model.exemplars import UNLABELLED
from fc_tf.model.head import Array, LinearHead
from fc_tf.utils.files import reading_json, write_json

FORMAT = 3
"""A change to what an input means, or to the loss, needs a new one."""
SHIPPED = Path(__file__).with_name("critic.json")
MAX_BATCH, _MAX_LABELLED = 512, 128
"""Unlabelled and labelled images in one descent, whose cost is cubic in their number."""

_ROW_NAMES = {"fixed": FIXED_INPUTS, "moving": MOVING_INPUTS}


@dataclass(frozen=True, eq=False)
class AdaptationCritic:
    weights: dict[str, Array]
    temperature: float
    """Calibrates the logits that its steps give, on the episodes that it learned from."""
    estimators: dict[str, Array]
    """Linear functions of `SUMMARIES`; see `estimates`."""
    command: str = ""
    """That which made it."""

    def propose(
        self, classifier: Classifier, features: Array, labels: Array
    ) -> tuple[LinearHead, dict[str, float]]:
        """A head for these images, and what the estimators expect of it.

        It is the mean of their batches' heads. The rows must be shuffled, and `classifier`
        already updated with those that have `labels`.
        """
        labelled = np.flatnonzero(labels != UNLABELLED)
        unlabelled = np.flatnonzero(labels == UNLABELLED)
        parts = np.array_split(unlabelled, -(-len(unlabelled) // MAX_BATCH))
        rng, heads, summaries = np.random.default_rng(0), [], []
        for part in parts:
            rows = np.append(part, rng.permutation(labelled)[:_MAX_LABELLED])
            batch = Batch.of(classifier, features[rows], labels[rows])
            heads.append(batch.head(*descend(self.weights, batch.inputs)).scaled(self.temperature))
            summaries.append(summarise(batch.inputs, heads[-1].logits(features[rows])))
        kernel = np.mean([head.kernel for head in heads], axis=0)
        bias, summary = np.mean([head.bias for head in heads], axis=0), np.mean(summaries, axis=0)
        expected = {name: float(summary @ one) for name, one in self.estimators.items()}
        return replace(classifier.head, kernel=kernel, bias=bias), expected

    def save(self, path: Path) -> None:
        """Each weight that reads an input is stored under that input's name."""

        def stored(array: Array, names: Sequence[str] | None) -> Any:
            rounded = np.asarray(array, float).round(5).tolist()
            return dict(zip(names, rounded, strict=True)) if names else rounded

        content = {
            "format": FORMAT,
            "command": self.command,
            "temperature": self.temperature,
            **{name: stored(one, SUMMARIES) for name, one in self.estimators.items()},
            "weights": {k: stored(v, _ROW_NAMES.get(k)) for k, v in self.weights.items()},
        }
        write_json(path, content, indent=None)

    @classmethod
    def load(cls, path: Path = SHIPPED) -> "AdaptationCritic":
        def array(stored: Any, names: Sequence[str] | None) -> Array:
            if not names:
                return np.array(stored, np.float32)
            unread = np.zeros_like(stored[names[0]])  # By a critic that knew fewer inputs.
            return np.array([stored.get(name, unread) for name in names], np.float32)

        with reading_json(path, FORMAT) as stored:
            content = migrations.critic(stored)
            weights = {
                name: array(content["weights"][name], _ROW_NAMES.get(name)).reshape(start.shape)
                for name, start in initial_weights(0).items()
            }
            estimators = {k: array(content[k], SUMMARIES) for k in ESTIMATORS if k in content}
            return cls(weights, float(content["temperature"]), estimators, content["command"])
