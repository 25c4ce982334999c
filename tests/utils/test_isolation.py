import logging
import os
import random
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras.src.random import seed_generator

from fc_tf.utils.files import for_tensorflow
from fc_tf.utils.isolation import (
    isolated_state,
    seeded,
    seeding_globals,
    thread_pool,
    without_banners,
)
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
        together.wait()
        with seeded(5):
            first = kernel()
            with seeded():
                return [first, kernel()]

    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_array_equal(list(pool.map(build, range(2))), [expected] * 2)
    assert random.getstate() == state
    assert seed_generator.python_random is random


def test_the_callers_state_is_ignored_and_kept(unusual_host):
    with isolated_state():
        warnings.warn("an error to this host", stacklevel=1)
        with seeded():
            assert keras.layers.Conv2D(1, 1).data_format == "channels_last"
            assert keras.layers.Dense(1).compute_dtype == keras.config.floatx() == "float32"
            kernel()
        with seeding_globals(3):
            drawn = random.random(), np.random.rand(), float(tf.random.uniform([]))
        with seeding_globals(3):
            assert drawn == (random.random(), np.random.rand(), float(tf.random.uniform([])))
        logging.getLogger("fc_tf.any").warning("for those who listen")


def test_only_our_own_threads_are_silenced(caplog):
    def speak(words):
        warnings.warn(words, stacklevel=1)
        logging.getLogger("huggingface_hub").error(words)

    logger = logging.getLogger("huggingface_hub")
    logger.addHandler(caplog.handler)
    with pytest.warns() as heard, isolated_state():
        speak("ours")
        with thread_pool(1) as ours, ThreadPoolExecutor(1) as theirs:
            ours.submit(speak, "ours too").result()
            theirs.submit(speak, "theirs").result()
    logger.removeHandler(caplog.handler)
    assert {str(warning.message) for warning in heard} == set(caplog.messages) == {"theirs"}


def test_all_but_the_banners_gets_through(capfd):
    with without_banners():
        os.write(2, b"INFO: Created TensorFlow Lite XNNPACK delegate for CPU.\n")
        os.write(2, b"INFO: another thread's line\n")
    assert capfd.readouterr().err == "INFO: another thread's line\n"


def test_piped_work_prints_a_line_now_and_then_unless_it_is_hidden(monkeypatch, capsys):
    def work():
        for _ in progress_bar(range(3), "embedding", mininterval=0):
            pass
        return capsys.readouterr().err

    with isolated_state():
        assert not work()
    monkeypatch.setattr("fc_tf.utils.progress.SECONDS_BETWEEN_LINES", 0)
    with isolated_state():
        printed = work()
    assert "embedding:  67% 2/3" in printed and "\r" not in printed
    with isolated_state(progress=False), isolated_state():
        assert not work()


HOST = """
import os, signal, fc_tf
def train(name):
    small = dict(method="agg", steps=1, image_size=16, probes="none", export=False)
    fc_tf.train(fc_tf.make_config(small, images_per_domain=20, run_dir=name))
train("parent")
if not os.fork():
    signal.alarm(60)
    try:
        train("child")
    except fc_tf.UserError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""


def test_a_plain_program_sees_warnings_and_its_forked_worker_gets_an_error(tmp_path):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    host = subprocess.run(
        [sys.executable, "-c", HOST], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert host.stderr.count("accuracy on the sources is near chance; try more `steps`") == 1
    assert "TensorFlow ran before this process was forked" in host.stdout


@pytest.mark.parametrize("name", ["model [v2]", "a*?\\b"])
def test_tensorflow_saves_and_loads_at_any_path(name, tmp_path):
    module = tf.Module()
    module.weight = tf.Variable(7.0)
    with for_tensorflow(tmp_path / name) as folder:
        tf.saved_model.save(module, folder)
    assert (tmp_path / name / "saved_model.pb").is_file()
    with for_tensorflow(tmp_path / name) as folder:
        assert tf.saved_model.load(folder).weight == 7
