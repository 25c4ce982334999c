"""Trains the adaptation critic through its own steps, so that the head which they make is right."""

from collections.abc import Mapping, Sequence
from functools import partial

import keras
import numpy as np
import tensorflow as tf
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.linear_model import Ridge

from fc_tf.adapt import critic
from fc_tf.adapt.critic import AdaptationCritic, gain_inputs
from fc_tf.adapt.episodes import Episode, FeatureSet, draw_tasks
from fc_tf.data.dataset import Dataset
from fc_tf.model.head import Array
from fc_tf.model.model import Model
from fc_tf.utils.errors import UserError
from fc_tf.utils.progress import progress_bar

_LEARNING_RATE = 0.01
_EPISODES_A_STEP = 4
_WEIGHT_DECAY = 0.05


def learn_critic(
    datasets: Mapping[str, Dataset], model: Model, shifts: int, steps: int, seed: int
) -> AdaptationCritic:
    """On `shifts` simulated shifts of each named data set, under the features of `model`."""
    episodes: list[Episode] = []
    for name, dataset in datasets.items():
        data = FeatureSet.of(dataset, model)
        own = list(map(Episode.of, draw_tasks(data, shifts, seed))) if len(data.labels) else []
        if not own:
            raise UserError(
                f"{name} has too few images: a domain needs 8 of classes that others have"
            )
        episodes += own
    return learn(episodes, steps, seed)


def logits_after(weights: critic.Weights, episode: Episode) -> tf.Tensor:
    return critic.descend(weights, episode.inputs).logits(episode.scores, episode.products)


def meta_loss(weights: critic.Weights, episode: Episode) -> tf.Tensor:
    """1 - sqrt(p) of the true class. Unlike -log(p), it spends little on hopeless images."""
    errors = 1 - tf.exp(tf.nn.log_softmax(logits_after(weights, episode)) / 2)
    return tf.reduce_sum(episode.truth * errors) / tf.maximum(tf.reduce_sum(episode.truth), 1)


def meta_gradient(weights: critic.Weights, episode: Episode) -> dict[str, tf.Tensor]:
    with tf.GradientTape() as tape:
        tape.watch(weights)
        loss = meta_loss(weights, episode)
    return tape.gradient(loss, weights, unconnected_gradients="zero")


def _signature(episode: Episode) -> Episode:
    """One trace serves every number of images and classes."""

    def spec(array: Array) -> tf.TensorSpec:
        return tf.TensorSpec([None] * array.ndim, array.dtype)

    return tf.nest.map_structure(spec, episode)


def meta_train(episodes: Sequence[Episode], steps: int, seed: int) -> dict[str, Array]:
    weights = {name: tf.Variable(value) for name, value in critic.initial_weights(seed).items()}
    schedule = keras.optimizers.schedules.CosineDecay(_LEARNING_RATE, steps)
    optimizer = keras.optimizers.Adam(schedule, beta_2=0.99, weight_decay=_WEIGHT_DECAY)

    @tf.function(input_signature=[_signature(episodes[0])], autograph=False)
    def clipped_gradient(episode: Episode) -> list[tf.Tensor]:
        gradient = meta_gradient(weights, episode)
        return tf.clip_by_global_norm([gradient[name] for name in weights], 0.5)[0]

    @tf.function(autograph=False)
    def update(gradients: list[list[tf.Tensor]]) -> None:
        optimizer.apply(list(map(tf.add_n, zip(*gradients, strict=True))), list(weights.values()))

    draws = np.random.default_rng(seed).integers(len(episodes), size=(steps, _EPISODES_A_STEP))
    for drawn in progress_bar(draws, "meta-training"):
        update([clipped_gradient(episodes[index]) for index in drawn])
    return {name: variable.numpy() for name, variable in weights.items()}


def learn(episodes: Sequence[Episode], steps: int, seed: int) -> AdaptationCritic:
    """The critic's weights, then its temperature, and then when it gains."""
    weights = meta_train(episodes, steps, seed)
    run = tf.function(
        partial(logits_after, weights), input_signature=[_signature(episodes[0])], autograph=False
    )
    judged = [(episode, run(episode).numpy()) for episode in episodes]

    def cross_entropy(factor: float) -> float:
        losses = (-np.sum(e.truth * log_softmax(factor * z, 1)) / e.truth.sum() for e, z in judged)
        return sum(losses)

    best = minimize_scalar(cross_entropy, bounds=(0.05, 2), options={"xatol": 0.01})
    seen, gains = [], []
    for episode, logits in judged:
        own = slice(len(episode.inputs.scores))
        truth = episode.truth[own]
        before, after = (
            truth[np.arange(len(truth)), z[own].argmax(axis=1)].sum() / truth.sum()
            for z in (episode.scores, logits)
        )
        seen.append(gain_inputs(episode.inputs, best.x * logits[own]))
        gains.append(after - before)
    gain = Ridge(fit_intercept=False).fit(seen, gains).coef_
    return AdaptationCritic(weights, float(best.x), gain)
