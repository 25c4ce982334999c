import json
import os
from pathlib import Path

import pytest
import tensorflow as tf
from tensorflow.python.framework.config import is_op_determinism_enabled

import fc_tf
from fc_tf.training import devices, pipeline


def test_a_run_keeps_the_precision_that_auto_first_became(small, monkeypatch):
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(devices, "_best_policy", lambda gpus: "mixed_bfloat16")
        fc_tf.train(fc_tf.make_config(small))
    Path("run/result.json").unlink()
    resumed = fc_tf.train(fc_tf.make_config(small))
    assert resumed["machine"] == {"device": "CPU", "precision": "mixed_bfloat16"}
    assert json.loads(Path("run/config.json").read_text())["precision"] == "auto"


def test_tf32_is_off_and_determinism_on_only_while_it_runs(small, monkeypatch):
    def state():
        tf32 = tf.config.experimental.tensor_float_32_execution_enabled()
        return tf32, is_op_determinism_enabled()

    seen, train = [], pipeline._train
    monkeypatch.setattr(pipeline, "_train", lambda *given: seen.append(state()) or train(*given))
    fc_tf.train(fc_tf.make_config(small, deterministic=True))
    assert [*seen, state()] == [(False, True), (True, False)]


def test_workers_with_different_data_are_refused(small, monkeypatch):
    monkeypatch.setattr(devices.Machine, "gathered", lambda self, value: [value, value + 1])
    with pytest.raises(fc_tf.UserError, match="the workers have different images"):
        fc_tf.train(fc_tf.make_config(small))


def test_cached_prefixes_are_on_disk_before_they_are_marked(small, monkeypatch):
    marked_at_sync, sync = [], os.fsync

    def watch(descriptor):
        for path in Path("cache").rglob("*.float32"):
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                marked_at_sync.append(any(path.read_bytes()[-6:]))
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", watch)
    fc_tf.train(fc_tf.make_config(small, frozen_stages=1, cache_dir="cache"))
    assert marked_at_sync == [False] * 3
    assert all(all(path.read_bytes()[-6:]) for path in Path("cache").rglob("*.float32"))
