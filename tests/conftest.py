import functools
import gc
import logging
import os
import random
import signal
import tarfile
import warnings
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fc_tf  # noqa: F401  (sets TensorFlow's environment before any test imports it)

ROOT = Path(__file__).parent.parent
REAL_DATA = Path(os.environ.get("FC_TF_TEST_DATA", ROOT.parent / "shared" / "data"))

# TensorFlow's modules and graphs are millions of objects, which the collector would keep visiting.
gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps tests out of the user's image cache, but lets them share downloaded weights."""
    os.environ.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def ctrl_c():
    """A shell starts its background jobs deaf to it, and fc_tf respects that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def seeded_random(request):
    """Keras seeds a layer's weights from `random`, and the review page draws its checks from it."""
    random.seed(request.node.nodeid)


@pytest.fixture(scope="session")
def real_data(tmp_path_factory):
    """Returns the path of a real data file by name; an archive comes unpacked."""
    unpacked = {}

    def find(name):
        path = REAL_DATA / name
        if not path.exists():
            pytest.skip(f"needs {name}, which is not ours to ship; set FC_TF_TEST_DATA")
        if not name.endswith(".tar.gz"):
            return path
        if name not in unpacked:
            unpacked[name] = tmp_path_factory.mktemp("data")
            with tarfile.open(path) as archive:
                archive.extractall(unpacked[name], filter="data")
        return unpacked[name]

    return find


@pytest.fixture(scope="session")
def painter():
    """Makes a `paint` whose noise depends on a name, and not on the tests that came before."""

    def fill(rng, folder, colour, count):
        folder.mkdir(parents=True, exist_ok=True)
        plain = np.asarray(Image.new("RGB", (30, 20), colour))
        for index in range(count):
            noisy = np.clip(plain + rng.normal(0, 12, plain.shape), 0, 255)
            Image.fromarray(noisy.astype(np.uint8)).save(folder / f"{index}.png")

    return lambda name: functools.partial(fill, np.random.default_rng(list(name.encode())))


@pytest.fixture
def paint(painter, request):
    """Fills a folder with noisy images of one colour, no two of them alike."""
    return painter(request.node.nodeid)


@pytest.fixture
def unusual_host(capfd):
    """A caller with settings of its own, who finds them unchanged and nothing printed."""
    import keras
    import tensorflow as tf

    def state():
        return (
            keras.config.dtype_policy().name,
            keras.config.floatx(),
            keras.config.image_data_format(),
            list(warnings.filters),
            [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        )

    def draw():
        keras_value = float(keras.random.uniform((), dtype="float32"))
        return random.random(), np.random.rand(), float(tf.random.uniform([])), keras_value

    gc.collect()  # An earlier test's litter may warn as it goes.
    logging.getLogger("fc_tf").handlers = [logging.NullHandler()]  # Undoes earlier commands.
    keras.config.set_dtype_policy("mixed_bfloat16")
    keras.config.set_floatx("float16")
    keras.config.set_image_data_format("channels_first")
    keras.utils.set_random_seed(11)
    expected = draw()
    keras.utils.set_random_seed(11)
    try:
        with warnings.catch_warnings(action="error"):
            before = state()
            yield
            assert state() == before
        assert draw() == expected
        assert capfd.readouterr() == ("", "")
    finally:
        keras.config.set_floatx("float32")
        keras.config.set_dtype_policy("float32")
        keras.config.set_image_data_format("channels_last")


@pytest.fixture(scope="session")
def scenes():
    from image_files import scene

    return np.stack([scene(seed, 32, 32) for seed in range(3)])


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Returns a model of one of `tiny_models.MAKES`, and the folder that it is saved in."""

    @functools.cache
    def make(name):
        from tiny_models import MAKES

        model, folder = MAKES[name]().on_engine("float32"), tmp_path_factory.mktemp("tiny") / "m"
        model.save(folder)
        return model, folder

    return make
