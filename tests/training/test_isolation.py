"""`train` and `learn_loss` in somebody else's process."""

import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from fc_tf import UserError, learn_loss, make_config, train
from fc_tf.training import devices
from fc_tf.training.engine import Engine


def test_two_runs_at_once_in_an_unusual_host_equal_a_plain_one(small, request):
    def weights(name):
        train(make_config(small, run_dir=name, cache_dir=f"{name}-cache", frozen_stages=1))
        with np.load(f"{name}/checkpoints/best.npz") as arrays:
            return np.concatenate([arrays[key].ravel() for key in arrays if key != "tree"])

    plain = weights("plain")
    request.getfixturevalue("unusual_host")
    with ThreadPoolExecutor(1) as pool:
        threaded = pool.submit(weights, "threaded")
        np.testing.assert_array_equal(weights("main"), plain)
    np.testing.assert_array_equal(threaded.result(), plain)
    learn_loss({"steps": 0, "run_dir": "loss"})


def test_ctrl_c_saves_and_passes_except_exception_and_the_hosts_handler(small, monkeypatch):
    heard, run = [], Engine.run

    def interrupted(*arguments):
        signal.raise_signal(signal.SIGINT)
        return run(*arguments)

    monkeypatch.setattr(Engine, "run", interrupted)
    previous = signal.signal(signal.SIGINT, lambda number, _: heard.append(number))
    try:
        with pytest.raises(KeyboardInterrupt) as raised:
            train(make_config(small, steps_per_call=1))
    finally:
        signal.signal(signal.SIGINT, previous)
    assert not isinstance(raised.value, Exception) and heard == [signal.SIGINT]
    assert Path("run/checkpoints/latest.npz").exists()


def test_running_out_of_memory_names_the_flag_and_frees_the_folder(small, monkeypatch):
    def exhausted(*_):
        raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor")

    monkeypatch.setattr(Engine, "run", exhausted)
    with pytest.raises(UserError, match="`batch_size=4096`"):
        train(make_config(small, batch_size=4096))
    assert not list(Path("run").glob("[!.]*"))
    monkeypatch.setattr(devices, "_limits", lambda: [10**7])
    with pytest.raises(UserError, match=r"4096 images needs over .* lower `batch_size`"):
        train(make_config(small, batch_size=4096))
