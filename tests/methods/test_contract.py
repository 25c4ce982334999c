"""What every method must do. `test_replicas.py` adds that two replicas equal one."""

import shutil

import numpy as np
import pytest
import tensorflow as tf
import toy

from fc_tf import UserError
from fc_tf.data.benchmark import Plan
from fc_tf.methods.catalog import METHODS
from fc_tf.training import checkpoints
from fc_tf.training.engine import Engine
from fc_tf.training.run_folder import RunFolder
from fc_tf.training.train import _check_method
from fc_tf.training.trainer import Records

STEPS, HALFWAY = 90, 47
every_method = pytest.mark.parametrize("method", METHODS)


def train(folder, method):
    periods = {"eval_every": 10, "steps_per_call": 7, "checkpoint_every": HALFWAY}
    toy.run(toy.config(method=method, steps=STEPS, **periods), folder)
    return folder.read_result(), checkpoints.load(folder.checkpoint("best"))["groups"]


@every_method
def test_learns_traces_once_and_resumes_exactly(method, tmp_path, monkeypatch):
    traces, stopped = [], RunFolder(tmp_path / "stopped")
    apply_step, save = Engine.apply_step, Records._save

    def counted(self, step, *arguments):
        traces.append(step)
        return apply_step(self, step, *arguments)

    def copied_halfway(self):
        """As a stop would leave it. The run goes on, which spares tracing a third."""
        save(self)
        if self.progress.step == HALFWAY:
            shutil.copytree(self.folder.path, stopped.path)

    monkeypatch.setattr(Engine, "apply_step", counted)
    monkeypatch.setattr(Records, "_save", copied_halfway)
    result, weights = train(RunFolder(tmp_path / "whole"), method)
    assert result["validation_accuracy"] > 0.9
    assert len(traces) == len(set(traces))
    assert bool(traces) == bool(result["steps"])
    if not result["steps"]:
        return

    resumed, resumed_weights = train(stopped, method)
    assert resumed["resumed_from_step"] == HALFWAY
    np.testing.assert_array_equal(toy.flat(resumed_weights), toy.flat(weights))


@every_method
def test_eager_equals_graph_with_a_head_per_domain_where_it_can(method):
    shared = METHODS[method].shared_classes
    if shared:
        with pytest.raises(UserError, match="same classes"):
            _check_method(toy.config(method=method), Plan(("a", "b", "c"), (), False, None))
    engine = toy.engine(shared, method=method, steps=10)
    rng = np.random.default_rng(0)
    for group in engine.method.groups.values():  # A layer of zeros hides those before it.
        for variable in group.variables if group.optimizer != "none" else ():
            variable.assign_add(rng.normal(0, 0.01, variable.shape))
    before = toy.flat([v.numpy() for v in tf.nest.flatten(engine.variables)])
    phases = [phase for phase in engine.method.phases() if phase.length]
    unmoved = {name for name, group in engine.method.groups.items() if group.optimizer != "none"}
    for step, draws in {s: p.draws for p in phases for s, n in p.cycle if n}.items():
        batches = next(toy.batches(engine, draws))

        def proposed(batches, step=step):
            update = engine.propose(step, batches, engine.context(tf.constant(5, tf.int64)))
            return {**update.gradients, **update.values}

        eager, graph = proposed(batches), tf.function(proposed, autograph=False)(batches)
        assert eager and eager.keys() == graph.keys()
        for name in eager:
            expected = toy.flat(eager[name])
            error = np.linalg.norm(toy.flat(graph[name]) - expected)
            assert error < 1e-3 * np.linalg.norm(expected), f"{name} differs, or is all zeros"
        unmoved -= eager.keys()
    assert not unmoved or METHODS[method].fixed_features
    after = toy.flat([v.numpy() for v in tf.nest.flatten(engine.variables)])
    np.testing.assert_array_equal(after, before)
