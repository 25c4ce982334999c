"""A scheduler and two workers in processes of their own, all on loopback."""

import logging
import os
import socket
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import dask
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster
from tiny_models import transformer, with_head

import fc_tf
from fc_tf.backbones.entry import DINOV2
from fc_tf.cli import execute
from fc_tf.model import cluster, embed, engines
from fc_tf.studies.workers import WorkerDied, run_on_cluster
from fc_tf.training.run_folder import RunFolder
from fc_tf.utils.cache import Cache
from fc_tf.utils.errors import RunFailed, UserError


def loopback(workers):
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",  # Else its health routes take port 8787.
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL,
    )


@pytest.fixture(scope="module")
def client():
    # Else the cluster forgets a killed worker that is slow to start again.
    patient = dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"})
    with patient, loopback(2) as started, Client(started, set_as_default=False) as client:
        yield client


@pytest.fixture
def address(client, monkeypatch):
    # The scheduler shares this process, which a collection or a busy core can hold up for seconds.
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 60)
    client.wait_for_workers(2, timeout=300)
    return client.scheduler.address


@pytest.fixture
def model(tiny, tmp_path, monkeypatch, paint):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(embed, "_MAX_IMAGES", 8)
    for colour in ("red", "blue"):
        paint(Path("photos", colour), colour, 20)
    Path("photos/red/broken.png").write_text("broken")
    return tiny("blend")[0].on_engine("litert")


@pytest.fixture
def no_network_here(monkeypatch):
    """Call it once one machine's answers are known."""
    return partial(monkeypatch.setattr, engines, "_function", None)


def tasks_done(client):
    return client.run(lambda dask_worker: dask_worker.state.executed_count)


def test_the_cluster_listens_on_loopback_alone(client):
    processes = map(psutil.Process, [os.getpid(), *client.run(os.getpid).values()])
    sockets = [one for process in processes for one in process.net_connections()]
    assert {one.laddr.ip for one in sockets if one.status == "LISTEN"} == {"127.0.0.1"}


def test_both_workers_share_the_work_and_equal_one_machine(model, client, address, no_network_here):
    in_memory = np.random.default_rng(0).integers(0, 256, (3, 9, 9, 3), np.uint8)
    features, table = model.embed("photos"), model.predict(in_memory)
    before = tasks_done(client)
    no_network_here()
    np.testing.assert_array_equal(model.embed("photos", cluster=address), features)
    assert model.predict(in_memory, cluster=address).equals(table)
    assert all(count > before[worker] for worker, count in tasks_done(client).items())


def test_features_go_to_the_callers_cache(model, address, no_network_here):
    model = replace(model, cache=Cache(Path("cache")))
    no_network_here()
    spread = model.embed("photos", cluster=address)
    np.testing.assert_array_equal(model.embed("photos"), spread)


def test_the_commands_equal_one_machines(model, tiny, address, no_network_here):
    def answers(name, *more):
        flags = [f"--model={tiny('blend')[1]}", "--engine=litert", "--images=photos", *more]
        for command in ("embed", "predict", "fit", "adapt"):
            own = [f"--out={name}/{command}", f"--cache_dir={name}/cache_{command}"]
            assert execute([command, *flags, *own]) == 0
        heads = [fc_tf.load(f"{name}/{command}").head.kernel for command in ("fit", "adapt")]
        return np.load(f"{name}/embed")["features"], Path(name, "predict").read_text(), *heads

    alone = answers("alone")
    no_network_here()
    np.testing.assert_equal(answers("spread", f"--cluster={address}"), alone)


def test_workers_that_die_lose_nothing(model, client, address):
    """All of them at once, so that no copy of the weights is left on any."""
    model = with_head(transformer(DINOV2, 24, seed=1)).on_engine("litert")
    images, before = sorted(Path("photos").glob("*/*")), client.run(os.getpid)
    with cluster.on_cluster(address):
        chunks = model.chunks(images)
        first = next(chunks)
        for process in before.values():
            psutil.Process(process).kill()
        features = np.concatenate([chunk.features for chunk in (first, *chunks)])
    np.testing.assert_array_equal(features, model.embed(images))


def test_a_sweep_equals_one_machines(address, tmp_path, monkeypatch, paint):
    monkeypatch.chdir(tmp_path)
    for domain in ("home", "away"):
        for colour in ("red", "blue"):
            paint(Path("data", domain, colour), colour, 4)
    flags = "--data_dir=data --target=away --backbone=lenet --image_size=16 --steps=2 --noexport"
    flags += " --batch_size=4 --probes=none --threads=1"
    sweep = f"sweep --study_dir=study --methods=agg --seeds=0 --cluster={address}"
    with monkeypatch.context() as patch:
        patch.setattr("fc_tf.studies.sweep.run_in_workers", None)
        assert execute(f"{sweep} {flags}".split()) == 0
    assert execute(f"train --method=agg --run_dir=alone {flags}".split()) == 0
    runs = RunFolder(Path("study/agg/away/seed0")), RunFolder(Path("alone"))
    spread, alone = (dict(np.load(run.checkpoint("best"))) for run in runs)
    for name in (name for name in alone if alone[name].dtype == np.float32):
        np.testing.assert_allclose(spread[name], alone[name], atol=1e-5)
    assert runs[0].read_result()["targets"] == runs[1].read_result()["targets"]


def test_a_run_whose_worker_dies_is_done_again_and_a_crash_costs_one_run(address, tmp_path):
    once = f"import os\ntry: os.mkdir({str(tmp_path / 'mark')!r}); os.kill(os.getppid(), 9)"
    once += "\nexcept FileExistsError: pass"
    crash = "import os; os._exit(3)"
    with cluster.on_cluster(address):
        ended = dict(run_on_cluster(exec, [once], cluster.current(), tmp_path))
        ended |= run_on_cluster(exec, [crash], cluster.current(), tmp_path)
        with pytest.raises(UserError, match="shared file system"):
            list(run_on_cluster(exec, [""], cluster.current(), tmp_path / "unseen"))
    assert ended == {once: None, crash: WorkerDied("with status 3")}
    assert (tmp_path / "mark").exists()


def test_a_run_is_stopped_when_its_sweep_is(address, tmp_path):
    mark = tmp_path / "mark"
    run = f"import os, time\ntry: os.mkdir({str(mark)!r}); time.sleep(600)"
    run += f"\nfinally: os.rmdir({str(mark)!r})"

    def wait_until(exists):
        deadline = time.monotonic() + 300
        while mark.exists() != exists:
            assert time.monotonic() < deadline
            time.sleep(0.05)

    with cluster.on_cluster(address):
        workers = cluster.current()
        workers.in_thread(list, run_on_cluster(exec, [run], workers, tmp_path))
        wait_until(exists=True)
    wait_until(exists=False)


def test_a_worker_of_another_release_is_refused(model, address, monkeypatch):
    monkeypatch.setattr(fc_tf, "__version__", "9.9")
    with pytest.raises(UserError, match=r"install fc_tf 9\.9 on every worker"):
        model.embed("photos", cluster=address)


def test_it_waits_for_a_worker_until_the_scheduler_is_lost(model, monkeypatch):
    impatient = dask.config.set({"distributed.comm.timeouts.connect": "2s"})
    with impatient, loopback(0) as empty, pytest.raises(RunFailed, match="lost `cluster="):
        monkeypatch.setattr(cluster.log, "warning", lambda *_: empty.close())
        model.embed("photos", cluster=empty.scheduler_address)


@pytest.mark.parametrize("fault", ["refuses", "is silent", "no such protocol", "no extra"])
def test_a_cluster_that_cannot_be_had_is_one_line(model, tiny, fault, monkeypatch, capfd):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
    if fault == "no extra":
        monkeypatch.setitem(sys.modules, "distributed", None)
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        if fault == "is silent":
            own.listen()
        protocol = "htp" if fault == "no such protocol" else "tcp"
        address = f"{protocol}://127.0.0.1:{own.getsockname()[1]}"
        flags = [f"--model={tiny('blend')[1]}", "--images=photos", f"--cluster={address}"]
        capfd.readouterr()
        assert execute(["predict", *flags]) == 2
    (line,) = capfd.readouterr().err.splitlines()
    assert ("fc_tf[cluster]" if fault == "no extra" else f"--cluster={address}") in line
    assert os.listdir() == ["photos"]
