"""Trains the critic through its own steps, so that the head which they make is right."""

from collections.abc import Sequence
from functools import partial

import keras
import numpy as np
import tensorflow as tf
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from fc_tf.adapt import critic
from fc_tf.adapt.episodes import Episode
from fc_tf.adapt.learned import Learned
from fc_tf.adapt.outlook import Outlook, signs
from fc_tf.model.head import Array
from fc_tf.utils.progress import progress_bar

_RATE = 0.01
_EPISODES_A_STEP = 4
DECAY = 0.05


def logits_after(weights: critic.Weights, episode: Episode) -> tf.Tensor:
    return critic.descend(weights, episode.scene).logits(episode.scores, episode.products)


def meta_loss(weights: critic.Weights, episode: Episode) -> tf.Tensor:
    """1 - sqrt(p) of the true class. Unlike -log(p), it spends little on hopeless images."""
    errors = 1 - tf.exp(tf.nn.log_softmax(logits_after(weights, episode)) / 2)
    return tf.reduce_sum(episode.truth * errors) / tf.maximum(tf.reduce_sum(episode.truth), 1)


def meta_gradient(weights: critic.Weights, episode: Episode) -> dict[str, tf.Tensor]:
    with tf.GradientTape() as tape:
        tape.watch(weights)
        loss = meta_loss(weights, episode)
    return tape.gradient(loss, weights, unconnected_gradients="zero")


def signature(episode: Episode) -> Episode:
    """One trace serves every number of images and classes."""

    def spec(array: Array) -> tf.TensorSpec:
        return tf.TensorSpec([None] * array.ndim, array.dtype)

    return tf.nest.map_structure(spec, episode)


def meta_train(episodes: Sequence[Episode], steps: int, seed: int) -> dict[str, Array]:
    weights = {name: tf.Variable(value) for name, value in critic.initial_weights(seed).items()}
    schedule = keras.optimizers.schedules.CosineDecay(_RATE, steps)
    optimizer = keras.optimizers.Adam(schedule, beta_2=0.99, weight_decay=DECAY)

    @tf.function(input_signature=[signature(episodes[0])], autograph=False)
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


def learn(episodes: Sequence[Sequence[Episode]], steps: int, seed: int) -> Learned:
    """From some data sets' episodes: the critic, and then what to expect of it."""
    return appraised(meta_train([one for own in episodes for one in own], steps, seed), episodes)


def appraised(weights: dict[str, Array], episodes: Sequence[Sequence[Episode]]) -> Learned:
    groups = np.repeat(np.arange(len(episodes)), list(map(len, episodes)))
    pooled = [one for own in episodes for one in own]
    run = tf.function(
        partial(logits_after, weights), input_signature=[signature(pooled[0])], autograph=False
    )
    judged = [(episode, run(episode).numpy()) for episode in pooled]

    def surprise(factor: float) -> float:
        losses = (-np.sum(e.truth * log_softmax(factor * z, 1)) / e.truth.sum() for e, z in judged)
        return sum(losses)

    temperature = float(minimize_scalar(surprise, bounds=(0.05, 2), options={"xatol": 0.01}).x)
    rows = []
    for episode, logits in judged:
        own = slice(len(episode.scene.scores))
        truth = episode.truth[own]
        before, after = (
            truth[np.arange(len(truth)), z[own].argmax(axis=1)].sum() / truth.sum()
            for z in (episode.scores, logits)
        )
        rows.append((signs(episode.scene, temperature * logits[own]), before, after, truth.sum()))
    seen, before, after, counts = map(np.array, zip(*rows, strict=True))
    return Learned(weights, temperature, Outlook.fit(seen, before, after, counts, groups))
