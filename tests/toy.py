"""A small task with three domains, and a way to train any method on it without a run folder."""

import contextlib

import keras
import numpy as np
import tensorflow as tf

from fc_tf import make_config
from fc_tf.data.benchmark import Benchmark, Plan, Source, Split, Target
from fc_tf.data.stream import stream
from fc_tf.training import devices, pipeline
from fc_tf.training.assembly import assemble, set_up_machine
from fc_tf.training.train import find_cluster

SIZE = 16
SETTINGS = {
    "image_size": SIZE,
    "batch_size": 8,
    "meta_batch_size": 4,
    "meta_train_domains": 2,
    "critic_width": 8,
    "d_mtae_width": 32,
    "probes": "none",
    "export": False,
}


def split(domain, classes, count, seed):
    """A bright bar whose row is the class, on noise whose level is the domain."""
    rng = np.random.default_rng([domain, seed])
    labels = (np.arange(count) % classes).astype(np.int32)
    pixels = rng.uniform(0, 40 + 25 * domain, (count, SIZE, SIZE, 1))
    for image, label in zip(pixels, labels, strict=True):
        image[2 + 3 * label : 4 + 3 * label] += 130
    return Split(pixels.astype(np.uint8), np.arange(count), labels, f"toy{domain}/{classes}/{seed}")


def benchmark(shared=True):
    counts = (3, 3, 3) if shared else (2, 4, 3)
    sources = tuple(
        Source(f"d{d}", tuple("abcd"[:n]), split(d, n, 48, 0), split(d, n, 24, 1))
        for d, n in enumerate(counts)
    )
    test = split(3, 3, 30, 0)
    return Benchmark(sources, (Target("new", tuple("abc"), test, test, test, shared),), shared)


def config(**settings):
    return make_config({**SETTINGS, **settings})


def engine(shared=True, machine=None, **settings):
    run = config(**settings)
    machine = machine or set_up_machine(run, find_cluster(run).workers)
    return assemble(run, benchmark(shared), machine)[0]


def run(config, folder, benchmark=benchmark):
    pipeline.run(config, Plan(("d0",), (), True, benchmark), set_up_machine(config), folder, True)


def batches(engine, draws=None, start=0, stop=1000):
    splits = [source.train for source in engine.method.sources]
    return iter(
        stream(splits, draws or engine.method.draws, range(start, stop), engine.method.config)
    )


def propose(engine, step=None, number=0, draws=None):
    """The update of one eager step, not applied."""
    context = engine.context(tf.constant(number, tf.int64))
    drawn = next(batches(engine, draws, number))
    return engine.propose(step or engine.method.step, drawn, context)


def flat(arrays):
    return np.concatenate([np.ravel(array) for array in tf.nest.flatten(arrays)])


@contextlib.contextmanager
def float64():
    """Yields a machine on which engines compute in double precision."""
    keras.config.set_floatx("float64")
    keras.config.set_dtype_policy("float64")
    try:
        yield devices.Machine(tf.distribute.get_strategy(), "float64", gpu=False)
    finally:
        keras.config.set_floatx("float32")
        keras.config.set_dtype_policy("float32")
