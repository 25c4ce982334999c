"""Each method's training time over AGG's, on LeNet at 40 images a step.

    python -m benchmarks.method_costs

Run it with nothing else running.
"""

import time

from benchmarks import workloads
from benchmarks.speed import Timer, compare
from fc_tf.methods.catalog import METHODS

STEPS, ROUNDS, BATCH = 50, 15, 8


def training(method: str) -> Timer | None:
    """The steps of every phase, without fits or evaluations. None if the method takes none."""
    trained = workloads.SOURCES - METHODS[method].meta_test
    sizes = {"batch_size": BATCH, "meta_batch_size": BATCH, "meta_train_domains": trained}
    engine = workloads.engine("lenet", method=method, steps=STEPS, **sizes)
    phases = [
        (phase.cycle[0][0], iter(workloads.batches(engine, phase.draws)), phase.length)
        for phase in engine.method.phases()
        if phase.length
    ]

    def timer() -> float:
        began = time.perf_counter()
        for step, batches, length in phases:
            engine.run(step, batches, 0, length)
        return 1000 * (time.perf_counter() - began) / STEPS

    timer()  # Traces the steps.
    return timer if phases else None


def main() -> None:
    agg = training("agg")
    assert agg
    print("| Method | Median (range) |\n|---|---|")
    for method in METHODS:
        if timer := training(method):
            compare(method, timer, agg, ROUNDS)


if __name__ == "__main__":
    main()
