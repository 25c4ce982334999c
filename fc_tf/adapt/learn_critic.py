"""Trains the adaptation critic through its own steps, so that the head which they make is right."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from types import SimpleNamespace

import keras
import numpy as np
import tensorflow as tf

from fc_tf.adapt.critic import AdaptationCritic
from fc_tf.adapt.descent import Weights, descend, initial_weights, softmax
from fc_tf.adapt.episodes import Episode, draw_tasks
from fc_tf.adapt.shifts import FeatureSet
from fc_tf.data.dataset import Dataset
from fc_tf.model.head import Array
from fc_tf.model.model import Model
from fc_tf.utils.errors import UserError
from fc_tf.utils.progress import progress_bar

TENSORFLOW = SimpleNamespace(
    **{
        name: getattr(tf, name)
        for name in ("einsum", "exp", "ones_like", "square", "stack", "tanh")
    },
    **{name: getattr(tf, f"reduce_{name}") for name in ("max", "mean", "sum")},
    concatenate=tf.concat,
    log=tf.math.log,
    matrix_transpose=tf.linalg.matrix_transpose,
)
"""What `descend` asks of NumPy."""
HARM_WEIGHT = 2.0
"""What a loss of accuracy costs, beyond what an equal gain earns."""

_LEARNING_RATE, _WEIGHT_DECAY = 0.01, 0.1
_STACKS_A_STEP, _MAX_STACK, _PAIRS_A_STACK = 4, 6, 2000
_SHARPNESS = 8
"""On scores, where accuracy must be smooth enough to have a gradient."""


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


def meta_loss(weights: Weights, episode: Episode) -> tf.Tensor:
    """Summed over a stack: 1 - sqrt(p) of the true class, and a charge for any accuracy lost.

    Unlike -log(p), the first spends little on hopeless images.
    """
    logits = descend(weights, episode.inputs, TENSORFLOW).logits(episode.scores, episode.products)

    def mean(values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(episode.truth * values, axis=(-2, -1))

    def accuracy(scores: tf.Tensor) -> tf.Tensor:
        leads = tf.reduce_max(scores, -2, keepdims=True) - tf.reduce_mean(scores, -2, keepdims=True)
        lead = mean(leads)[..., None, None] + 1e-6
        return mean(softmax(_SHARPNESS * scores / lead, TENSORFLOW))

    errors = 1 - mean(tf.sqrt(softmax(logits, TENSORFLOW) + 1e-9))
    harm = tf.nn.relu(accuracy(episode.scores) - accuracy(logits))
    return tf.reduce_sum(errors + HARM_WEIGHT * harm)


def meta_gradient(weights: Weights, episode: Episode) -> dict[str, tf.Tensor]:
    with tf.GradientTape() as tape:
        tape.watch(weights)
        loss = meta_loss(weights, episode)
    return tape.gradient(loss, weights, unconnected_gradients="zero")


def _stacks(episodes: Sequence[Episode], rng: np.random.Generator) -> Iterator[Episode]:
    """Without end. One call on several small episodes takes little longer than on one."""
    by_shape = defaultdict(list)
    for episode in episodes:
        by_shape[episode.inputs.scores.shape].append(episode)
    while True:
        stacks = []
        for shape, alike in by_shape.items():
            size = int(np.clip(_PAIRS_A_STACK // np.prod(shape), 1, _MAX_STACK))
            order = rng.permutation(len(alike))
            stacks += [
                [alike[i] for i in part] for part in np.split(order, range(size, len(order), size))
            ]
        for index in rng.permutation(len(stacks)):
            yield tf.nest.map_structure(lambda *arrays: np.stack(arrays), *stacks[index])


def meta_train(episodes: Sequence[Episode], steps: int, seed: int) -> dict[str, Array]:
    weights = {name: tf.Variable(value) for name, value in initial_weights(seed).items()}
    schedule = keras.optimizers.schedules.CosineDecay(_LEARNING_RATE, steps)
    optimizer = keras.optimizers.Adam(schedule, beta_2=0.99, weight_decay=_WEIGHT_DECAY)
    optimizer.exclude_from_weight_decay([one for one in weights.values() if len(one.shape) < 2])
    # One trace serves every number of episodes, classes and images.
    signature = tf.nest.map_structure(lambda x: tf.TensorSpec([None] * (x.ndim + 1)), episodes[0])

    @tf.function(input_signature=[signature], autograph=False)
    def clipped_gradient(stack: Episode) -> list[tf.Tensor]:
        gradient = meta_gradient(tf.nest.map_structure(tf.convert_to_tensor, weights), stack)
        most = tf.sqrt(tf.cast(tf.shape(stack.scores)[0], tf.float32))
        return tf.clip_by_global_norm([gradient[name] for name in weights], most)[0]

    @tf.function(autograph=False)
    def update(gradients: list[list[tf.Tensor]]) -> None:
        optimizer.apply(list(map(tf.add_n, zip(*gradients, strict=True))), list(weights.values()))

    stacks = _stacks(episodes, np.random.default_rng(seed))
    for _ in progress_bar(range(steps), "meta-training"):
        update([clipped_gradient(stack) for stack in itertools.islice(stacks, _STACKS_A_STEP)])
    return {name: variable.numpy() for name, variable in weights.items()}


def learn(episodes: Sequence[Sequence[Episode]], steps: int, seed: int) -> AdaptationCritic:
    weights = meta_train([one for own in episodes for one in own], steps, seed)
    return AdaptationCritic(weights, 0.6, {})
