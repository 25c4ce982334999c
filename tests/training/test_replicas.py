import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import replica_worker
import toy

from fc_tf.methods.catalog import METHODS
from fc_tf.training import checkpoints
from fc_tf.training.run_folder import RunFolder

TESTS = Path(__file__).parent.parent
ENVIRONMENT = {**os.environ, "PYTHONPATH": os.pathsep.join([str(TESTS.parent), str(TESTS)])}
WORKER = [sys.executable, replica_worker.__file__]
CRITIC_VARIANTS = [f"feature_critic+{flag}" for flag in ("critic=flatten", "meta_gradient=exact")]


def on_one_device(tmp_path, *methods):
    replica_worker.main(tmp_path / "single.npz", "single", *methods)
    one = np.load(tmp_path / "single.npz")
    assert {name.partition("/")[0] for name in one} == set(methods)
    return one


def assert_same(one, two):
    assert set(one) == set(two)
    errors = {k: np.linalg.norm(two[k] - one[k]) / (np.linalg.norm(one[k]) or 1) for k in one}
    assert {name: error for name, error in errors.items() if not error < 2e-5} == {}


def test_two_replicas_equal_one_for_every_method(tmp_path):
    methods = [name for name, entry in METHODS.items() if not entry.single_device] + CRITIC_VARIANTS
    command = [*WORKER, tmp_path / "two.npz", "mirrored", *methods]
    with subprocess.Popen(command, env=ENVIRONMENT) as mirrored:
        one = on_one_device(tmp_path, *methods)
    assert mirrored.returncode == 0
    assert_same(one, np.load(tmp_path / "two.npz"))


@pytest.fixture
def start_workers():
    """Workers listen on every interface, so they get a network that has only loopback."""
    name = f"fc_tf_test_{os.getpid()}"
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", name]).returncode:
        pytest.skip("needs the right to make a network namespace with `ip netns`")
    inside, started = ["ip", "netns", "exec", name], []
    subprocess.run([*inside, "ip", "link", "set", "lo", "up"], check=True)

    def start(command_of):
        ports = (2222 + len(started), 2223 + len(started))
        cluster = {"worker": [f"127.0.0.1:{port}" for port in ports]}
        for index in range(2):
            task = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            command = [*inside, *map(str, command_of(index))]
            started.append(subprocess.Popen(command, env={**ENVIRONMENT, "TF_CONFIG": task}))
        return started[-2:]

    yield start
    for process in started:
        process.kill()
        process.wait()
    subprocess.run(["ip", "netns", "delete", name], check=True)


def test_two_workers_equal_one(start_workers, tmp_path):
    workers = start_workers(
        lambda index: [*WORKER, tmp_path / f"{index}.npz", "multi_worker", "feature_critic"]
    )
    one = on_one_device(tmp_path, "feature_critic")
    assert [worker.wait(300) for worker in workers] == [0, 0]
    for index in range(2):
        assert_same(one, np.load(tmp_path / f"{index}.npz"))


def test_restarting_after_a_worker_is_killed_resumes_the_run(start_workers, tmp_path):
    from fc_tf.cli import execute

    flags = ["--steps=200", "--checkpoint_every=10", "--batch_size=4", "--meta_batch_size=4"]
    flags += ["--optimizer=sgd", "--probes=none", "--image_size=16", "--head_init=fitted"]
    folder, alone = RunFolder(tmp_path / "run"), RunFolder(tmp_path / "alone")
    command = [sys.executable, TESTS.parent / "main.py", *flags, f"--run_dir={folder.path}"]
    chief, other = start_workers(lambda _: command)
    while not folder.checkpoint("latest").exists():
        assert chief.poll() is None and other.poll() is None
        time.sleep(0.01)
    other.kill()
    assert chief.wait(300) != 0

    assert [worker.wait(300) for worker in start_workers(lambda _: command)] == [0, 0]
    assert 0 < folder.read_result()["resumed_from_step"] < 200
    assert len(list(folder.tensorboard.glob("events.*"))) == 1
    assert folder.export.exists()
    assert execute([*flags, f"--run_dir={alone.path}", "--noexport"]) == 0
    weights = (toy.flat(checkpoints.load(f.checkpoint("best"))["groups"]) for f in (folder, alone))
    np.testing.assert_allclose(*weights, atol=1e-4)
