"""Saves gradients and weights from a process of its own, which a second strategy needs.

python replica_worker.py OUT.npz STRATEGY METHOD...
"""

import sys

import numpy as np
import toy


def main(out, strategy, *methods):
    machine = {"strategy": strategy, "cpu_devices": 2 if strategy == "mirrored" else 1}
    found = {}
    for name in methods:
        method, _, variant = name.partition("+")
        settings = dict([variant.split("=")]) if variant else {}
        engine = toy.engine(
            method=method, steps=6, optimizer="sgd", weight_decay=0, **settings, **machine
        )
        assert engine.machine.replicas == (1 if strategy == "single" else 2)
        phase = next(phase for phase in engine.method.phases() if phase.length)
        step, batches = phase.cycle[0][0], toy.batches(engine, phase.draws, start=3)
        engine.run(step, batches, 3, 1)
        for group, optimizer in engine.optimizers.items():
            # After one step, an optimizer's first slot is a multiple of the gradient.
            if gradient := [slots[0].numpy() for slots in optimizer.slots if slots]:
                found[f"{name}/gradient/{group}"] = toy.flat(gradient)
        if name == "feature_critic":
            engine.run(step, batches, 4, 19)
            for group, content in engine.method.groups.items():
                found[f"{name}/weights/{group}"] = toy.flat([v.numpy() for v in content.variables])
    np.savez(out, **found)


if __name__ == "__main__":
    main(*sys.argv[1:])
