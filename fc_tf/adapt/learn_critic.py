"""Trains the adaptation critic through its own steps, so that the head which they make is right."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from fc_tf.adapt.critic import AdaptationCritic
from fc_tf.adapt.descent import Change, descend_with_pullback, softmax, through_softmax
from fc_tf.adapt.episodes import Episode, draw_tasks
from fc_tf.adapt.learn_estimators import learn_estimators
from fc_tf.adapt.network import Weights, initial_weights
from fc_tf.adapt.shifts import FeatureSet
from fc_tf.data.dataset import Dataset
from fc_tf.model.head import Array
from fc_tf.model.model import Model
from fc_tf.utils.errors import UserError
from fc_tf.utils.progress import progress_bar

HARM_WEIGHT = 2.0
"""What a loss of accuracy costs, beyond what an equal gain earns."""
TEMPERATURE = 0.5
"""On the logits that the steps give, which the Brier score then trains to be calibrated."""

_BRIER_WEIGHT, _DROPOUT = 0.25, 0.08
_SHARPNESS = 8
"""On scores, where accuracy must be smooth enough to have a gradient."""
_LEARNING_RATE, _WEIGHT_DECAY, _MOMENTUM, _MEMORY = 0.01, 0.1, 0.9, 0.99
_STACKS_A_STEP, _MAX_STACK, _PAIRS_A_STACK = 4, 6, 1500


def learn_critic(
    datasets: Mapping[str, Dataset], model: Model, shifts: int, steps: int, seed: int
) -> AdaptationCritic:
    """On `shifts` simulated shifts of each named data set, under the features of `model`."""
    episodes = []
    for name, dataset in datasets.items():
        data = FeatureSet.of(dataset, model)
        own = list(map(Episode.of, draw_tasks(data, shifts, seed))) if len(data.labels) else []
        if not own:
            raise UserError(
                f"{name} has too few images: a domain needs 8 of classes that others have"
            )
        episodes.append(own)
    return learn(episodes, steps, seed)


def learn(episodes: Sequence[Sequence[Episode]], steps: int, seed: int) -> AdaptationCritic:
    """From each data set's episodes."""
    weights = meta_train([one for own in episodes for one in own], steps, seed)
    return AdaptationCritic(weights, TEMPERATURE, learn_estimators(episodes, weights, TEMPERATURE))


def meta_train(episodes: Sequence[Episode], steps: int, seed: int) -> dict[str, Array]:
    """AdamW, with a rate that falls along a cosine."""
    weights, rng = initial_weights(seed), np.random.default_rng(seed)
    stacks = _stacks(episodes, rng)
    means, squares = ({k: np.zeros(v.shape) for k, v in weights.items()} for _ in range(2))
    for step in progress_bar(range(1, steps + 1), "meta-training"):
        gradients = [_gradient(weights, next(stacks), rng) for _ in range(_STACKS_A_STEP)]
        rate = _LEARNING_RATE * (1 + np.cos(np.pi * (step - 1) / steps)) / 2
        for name, value in weights.items():
            gradient = sum(one[name] for one in gradients)
            means[name] += (1 - _MOMENTUM) * (gradient - means[name])
            squares[name] += (1 - _MEMORY) * (gradient**2 - squares[name])
            spread = np.sqrt(squares[name] / (1 - _MEMORY**step)) + 1e-7
            decay = _WEIGHT_DECAY * value if value.ndim == 2 else 0
            value -= rate * (means[name] / (1 - _MOMENTUM**step) / spread + decay)
    return weights


def meta_loss(weights: Weights, episode: Episode) -> tuple[float, dict[str, Array]]:
    """Its sum over a stack of episodes, and its gradient."""
    change, pullback = descend_with_pullback(weights, episode.inputs)
    value, d_logits = _judged(change.logits(episode.scores, episode.products), episode)
    d_kept, d_bias = np.vdot(d_logits, episode.scores), d_logits.sum(axis=-1, keepdims=True)
    return value, pullback(Change(float(d_kept), d_logits @ episode.products.mT, d_bias))


def _judged(logits: Array, episode: Episode) -> tuple[float, Array]:
    """The errors, the Brier score and a charge for any accuracy lost; and their gradient.

    An error is 1 - sqrt(p) of the true class. Unlike -log(p), it spends little on hopeless images.
    """
    truth, p, cooled = episode.truth, softmax(logits), softmax(TEMPERATURE * logits)
    weights, right = truth.sum(axis=-2, keepdims=True), truth * np.sqrt(p)
    errors, d_errors = np.sum(truth - right), (p * right.sum(axis=-2, keepdims=True) - right) / 2
    brier = np.sum(weights * cooled**2 - 2 * truth * cooled + truth)
    d_brier = TEMPERATURE * through_softmax(cooled, 2 * (weights * cooled - truth))
    after, d_after = _accuracy(logits, truth)
    lost = _accuracy(episode.scores, truth)[0] - after
    value = errors + _BRIER_WEIGHT * brier + HARM_WEIGHT * np.sum(np.maximum(lost, 0))
    return float(value), d_errors + _BRIER_WEIGHT * d_brier - HARM_WEIGHT * d_after * (lost > 0)


def _accuracy(logits: Array, truth: Array) -> tuple[Array, Array]:
    """Each episode's, smoothed and whatever the logits' scale; and its gradient."""
    weights, total = (
        truth.sum(axis=-2, keepdims=True),
        partial(np.sum, axis=(-2, -1), keepdims=True),
    )
    is_best = logits == logits.max(axis=-2, keepdims=True)
    d_lead = weights * (is_best.astype(logits.dtype) - 1 / logits.shape[-2])
    lead = np.maximum(total(d_lead * logits), 1e-6)
    p = softmax(_SHARPNESS * logits / lead)
    direct = through_softmax(p, truth) * _SHARPNESS / lead
    return total(truth * p), direct - d_lead * total(direct * logits) / lead


def _gradient(weights: Weights, stack: Episode, rng: np.random.Generator) -> dict[str, Array]:
    """Clipped, and with dropout on the inputs: a few of them could tell the data sets apart."""
    kept = np.float32(rng.random((len(weights["fixed"]), 1)) > _DROPOUT) / (1 - _DROPOUT)
    gradient = meta_loss({**weights, "fixed": kept * weights["fixed"]}, stack)[1]
    gradient["fixed"] *= kept
    length = np.sqrt(sum(np.vdot(one, one) for one in gradient.values()) / len(stack.scores))
    return {name: one / max(length, 1) for name, one in gradient.items()}


def _stacks(episodes: Sequence[Episode], rng: np.random.Generator) -> Iterator[Episode]:
    """Without end. One call on several small episodes takes little longer than on one."""
    by_shape = defaultdict(list)
    for episode in episodes:
        by_shape[episode.inputs.scores.shape].append(episode)
    while True:
        stacks = []
        for shape, alike in by_shape.items():
            size = int(np.clip(_PAIRS_A_STACK // np.prod(shape), 1, _MAX_STACK))
            shuffled = [alike[index] for index in rng.permutation(len(alike))]
            stacks += [shuffled[start : start + size] for start in range(0, len(alike), size)]
        for index in rng.permutation(len(stacks)):
            yield Episode.stacked(stacks[index])
