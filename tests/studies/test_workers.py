import operator
import os
from functools import partial

from fc_tf.studies import workers


def test_workers_are_reused_then_replaced_and_a_death_costs_one_task(monkeypatch):
    monkeypatch.setattr(workers, "TASKS_PER_WORKER", 2)
    tasks = [os.getpid, os.getpid, os.getpid, partial(os._exit, 3), os.getpid]
    outcomes = [outcome for _, outcome in workers.run_in_workers(operator.call, tasks, jobs=1)]
    first, second, third, death, last = outcomes
    assert first == second
    assert len({os.getpid(), first, third, last}) == 4
    assert death == workers.WorkerDied("with status 3")
