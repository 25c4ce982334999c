"""The training batches: one endless shuffled stream per domain, interleaved by the domain split.

Everything follows from the seed and the step, so a stream can start anywhere with no saved state.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from fc_tf.data.augment import Augmentation, augment
from fc_tf.data.splits import Split

_BLOCK_BYTES = 2**21
_SEEDS = 2**31
"""Every seed that a user can give is below it."""


@dataclass(frozen=True)
class Sampling(Augmentation):
    seed: int
    steps_per_split: int


@dataclass(frozen=True)
class Draw:
    """`size` images from each of `domains` sources."""

    domains: int
    size: int
    held_out: bool = False
    """Whether it takes the meta-test side of the step's domain split."""


class Batch(NamedTuple):
    """The examples of one `Draw`, by domain."""

    inputs: tf.Tensor
    """[domains, size, ...]: what enters the network at the earliest stage the method needs."""
    labels: tf.Tensor
    """[domains, size]"""
    domains: tf.Tensor
    """[domains]: positions among the sources, in random order."""


Batches = Mapping[str, Batch]


def stream(
    splits: Sequence[Split],
    draws: Mapping[str, Draw],
    steps: range,
    config: Sampling,
    cached_views: int = 0,
) -> tf.data.Dataset:
    """One element of `Batches` for each of `steps`.

    With `cached_views`, each store holds that many copies of its rows, already augmented.
    """
    order = domain_orders(len(splits), steps.stop, config)
    drawn, earlier = {}, Counter[bool]()
    for name, draw in draws.items():
        # Each further draw from one side of the domain split has streams of its own.
        seed = config.seed + earlier[draw.held_out] * _SEEDS
        drawn[name] = _draw(splits, draw, order, steps.start, seed, config, cached_views)
        earlier[draw.held_out] += 1
    options = tf.data.Options()
    options.autotune.enabled = False
    options.threading.max_intra_op_parallelism = 1
    return tf.data.Dataset.zip(drawn).prefetch(2).with_options(options)


def domain_orders(count: int, steps: int, config: Sampling) -> NDArray[np.int64]:
    """Each step's permutation of the sources: meta-train from its front, meta-test its back."""
    period = config.steps_per_split
    keys = np.random.default_rng([config.seed, 1]).random((math.ceil(steps / period), count))
    return keys.argsort(axis=1)[np.arange(steps) // period]


def _draw(
    splits: Sequence[Split],
    draw: Draw,
    order: NDArray[np.int64],
    start: int,
    seed: int,
    config: Sampling,
    cached_views: int,
) -> tf.data.Dataset:
    chosen = (order[:, ::-1] if draw.held_out else order)[:, : draw.domains]
    times_drawn = np.bincount(chosen[:start].ravel(), minlength=len(splits))
    streams = [
        _positions(len(split), draw, domain, int(times_drawn[domain]), seed, cached_views)
        for domain, split in enumerate(splits)
    ]
    choices = tf.data.Dataset.from_tensor_slices(chosen[start:].ravel())
    interleaved = tf.data.Dataset.choose_from_datasets(streams, choices)

    store = splits[0].store
    shape = (draw.domains, draw.size, *store.shape[1:])

    def read(domains: NDArray[np.int64], positions: NDArray[np.int64]) -> list[NDArray[np.generic]]:
        inputs = np.empty((*positions.shape, *store.shape[1:]), store.dtype)
        labels = np.empty(positions.shape, np.int32)
        for domain in np.unique(domains):
            split, slots = splits[domain], domains == domain
            view, position = np.divmod(positions[slots], len(split))
            view_length = len(split.store) // max(cached_views, 1)
            inputs[slots] = split.store[view * view_length + split.rows[position]]
            labels[slots] = split.labels[position]
        return [inputs, labels]

    def load(domains: tf.Tensor, positions: tf.Tensor) -> Batch:
        inputs, labels = tf.numpy_function(read, [domains, positions], [store.dtype, tf.int32])
        return Batch(
            tf.reshape(inputs, [-1, *shape]),
            tf.reshape(labels, [-1, *shape[:2]]),
            tf.reshape(tf.cast(domains, tf.int32), [-1, draw.domains]),
        )

    def augmented(step: tf.Tensor, batch: Batch) -> Batch:
        own = tf.random.fold_in(tf.stack([tf.constant(seed, tf.int64), step]), +draw.held_out)
        images = augment(tf.reshape(batch.inputs, [-1, *shape[2:]]), own, config)
        return batch._replace(inputs=tf.reshape(images, shape))

    # Small images are read many steps at a time, since each read has to enter Python.
    block = max(1, _BLOCK_BYTES // (math.prod(shape) * store.itemsize))
    batches = tf.data.Dataset.zip(choices, interleaved).batch(block * draw.domains).map(load)
    batches = batches.unbatch()
    if config.augment == "none" or cached_views:
        return batches
    return batches.enumerate(start).map(augmented)


def _positions(
    length: int, draw: Draw, domain: int, start: int, seed: int, cached_views: int
) -> tf.data.Dataset:
    """A domain's batches of positions from its `start`th on, reshuffled for every pass."""
    length *= max(cached_views, 1)
    first_pass, offset = divmod(start * draw.size, length)
    stream_seed = tf.constant([seed, -1 - 2 * domain - draw.held_out], tf.int64)

    def shuffled(number: tf.Tensor) -> tf.Tensor:
        keys = tf.random.stateless_uniform([length], tf.random.fold_in(stream_seed, number))
        return tf.cast(tf.argsort(keys), tf.int64)[tf.where(number == first_pass, offset, 0) :]

    passes = tf.data.Dataset.range(first_pass, 2**40).map(shuffled)
    return passes.rebatch(draw.size, drop_remainder=True)
