"""What every method must do. `test_replicas.py` adds that two replicas equal one."""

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
from fc_tf.training.trainer import Trainer
from fc_tf.utils.errors import Interrupted

STEPS = 90
every_method = pytest.mark.parametrize("method", METHODS)


def train(folder, method):
    config = toy.config(method=method, steps=STEPS, eval_every=10, steps_per_call=7)
    toy.run(config, folder)
    return folder.read_result(), checkpoints.load(folder.checkpoint("best"))["groups"]


@every_method
def test_learns_traces_once_and_resumes_exactly(method, tmp_path, monkeypatch):
    traces = []
    apply_step, call = Engine.apply_step, Trainer._call

    def counted(self, step, *arguments):
        traces.append(step)
        return apply_step(self, step, *arguments)

    monkeypatch.setattr(Engine, "apply_step", counted)
    result, weights = train(RunFolder(tmp_path / "whole"), method)
    assert result["validation_accuracy"] > 0.9
    assert len(traces) == len(set(traces))
    assert bool(traces) == bool(result["steps"])
    if not result["steps"]:
        return

    def stopped_halfway(self, *arguments):
        call(self, *arguments)
        if not self.records.resumed_from and self.progress.step > STEPS // 2:
            self._stop.set()

    monkeypatch.setattr(Trainer, "_call", stopped_halfway)
    broken = RunFolder(tmp_path / "broken")
    with pytest.raises(Interrupted):
        train(broken, method)
    resumed, resumed_weights = train(broken, method)
    assert STEPS // 2 < resumed["resumed_from_step"] < STEPS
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
