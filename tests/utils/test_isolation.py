import logging
import random
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf

from fc_tf.utils.files import for_tensorflow
from fc_tf.utils.isolation import isolated_state, seeded, seeding_globals
from fc_tf.utils.progress import progress_bar


def kernel():
    layer = keras.layers.Dense(3)
    layer.build((None, 2))
    return layer.kernel.numpy()


def test_a_seed_gives_kerass_own_weights_in_threads_that_overlap():
    keras.utils.set_random_seed(5)
    expected = [kernel(), kernel()]
    state, together = random.getstate(), threading.Barrier(2)

    @isolated_state()
    def build(_):
        with seeded(5):
            first = kernel()
            together.wait()
            return [first, kernel()]

    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_array_equal(list(pool.map(build, range(2))), [expected] * 2)
    assert random.getstate() == state


def test_the_callers_state_is_ignored_and_kept(unusual_host):
    with isolated_state():
        warnings.warn("an error to this host", stacklevel=1)
        assert keras.layers.Conv2D(1, 1).data_format == "channels_last"
        assert keras.layers.Dense(1).compute_dtype == keras.config.floatx() == "float32"
        kernel()
        with seeding_globals(3):
            drawn = random.random(), np.random.rand(), float(tf.random.uniform([]))
        with seeding_globals(3):
            assert drawn == (random.random(), np.random.rand(), float(tf.random.uniform([])))
        logging.getLogger("fc_tf.any").warning("for those who listen")


def test_a_hidden_bar_stays_hidden_further_in(monkeypatch):
    assert progress_bar(total=1).disable
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    with isolated_state():
        assert not progress_bar(total=1).disable
    with isolated_state(progress=False), isolated_state():
        assert progress_bar(total=1).disable


@pytest.mark.parametrize("name", ["model [v2]", "a*?\\b"])
def test_tensorflow_saves_and_loads_at_any_path(name, tmp_path):
    module = tf.Module()
    module.weight = tf.Variable(7.0)
    with for_tensorflow(tmp_path / name) as folder:
        tf.saved_model.save(module, folder)
    assert (tmp_path / name / "saved_model.pb").is_file()
    with for_tensorflow(tmp_path / name) as folder:
        assert tf.saved_model.load(folder).weight == 7
