"""Writes training steps as XLA programs, for `gpu_run.py` on a GPU that has JAX but no TensorFlow.

python -m benchmarks.gpu_lower FOLDER
"""

import hashlib
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks import workloads
from fc_tf.methods.catalog import METHODS
from fc_tf.training.devices import Machine
from fc_tf.training.engine import Engine

STEP = tf.constant(2500, tf.int64)


class Bundle:
    def __init__(self) -> None:
        self.programs: dict[str, dict[str, Any]] = {}
        self.arrays: dict[str, np.ndarray] = {}

    def add(self, name: str, engine: Engine, function: Callable[..., Any]) -> None:
        nested = next(iter(workloads.batches(engine))), STEP
        inputs = tf.nest.flatten(nested)
        compiled = tf.function(
            lambda *flat: function(*tf.nest.pack_sequence_as(nested, flat)),
            jit_compile=True,
            autograph=False,
        )
        captured = compiled.get_concrete_function(*inputs).captured_inputs
        arguments = [
            tf.raw_ops.ReadVariableOp(resource=x, dtype=tf.float32) if x.dtype == tf.resource else x
            for x in [*inputs, *captured]
        ]
        self.programs[name] = {
            "text": compiled.experimental_get_compiler_ir(*inputs)(stage="stablehlo"),
            "arguments": [self.keep(argument.numpy()) for argument in arguments],
        }

    def keep(self, array: np.ndarray) -> str:
        key = hashlib.sha256(f"{array.shape}{array.dtype}".encode() + array.tobytes()).hexdigest()
        self.arrays[key[:16]] = array
        return key[:16]


def build(workload: str, policy: str, gpu: bool, **settings: object) -> Engine:
    machine = Machine(tf.distribute.get_strategy(), policy, gpu)
    engine = workloads.engine(workload, machine, **settings)
    for variable in _backbone_variables(engine):
        # Weights that float16 can hold compress to half the size.
        variable.assign(variable.numpy().astype(np.float16).astype(np.float32))
    return engine


def _backbone_variables(engine: Engine) -> list[Any]:
    return [v for stage in engine.method.network.backbone.stages for v in stage.variables]


def gradient_of(engine: Engine, group: str | None) -> Callable[..., tf.Tensor]:
    """One group's gradient, or a sample of every group's."""

    def gradient(batches: Any, step: tf.Tensor) -> tf.Tensor:
        found = engine.propose(engine.method.step, batches, engine.context(step)).gradients
        parts = tf.nest.flatten(found[group] if group else found)
        return tf.concat([tf.reshape(part, [-1]) for part in parts], 0)[:: 1 if group else 7]

    return gradient


def main(folder: Path) -> None:
    bundle = Bundle()

    def compare(name: str, workload: str, policies: list[str], group: str | None, **s: Any) -> None:
        on_cpu = build(workload, "float32", gpu=False, **s)
        expected = gradient_of(on_cpu, group)(next(iter(workloads.batches(on_cpu))), STEP)
        for policy in policies:
            engine = build(workload, policy, gpu=True, **s)
            bundle.add(f"{name}/{policy}", engine, gradient_of(engine, group))
            bundle.programs[f"{name}/{policy}"]["expected"] = bundle.keep(expected.numpy())

    policies = ["float32", "mixed_float16", "mixed_bfloat16"]
    for workload in workloads.WORKLOADS:
        compare(f"meta-gradient/{workload}", workload, policies, "critic")
        for method, policy in [("agg", "float32"), *(("feature_critic", p) for p in policies)]:
            e = build(workload, policy, gpu=True, method=method)
            step = lambda batches, number, e=e: e.apply_step(e.method.step, batches, number)  # noqa: E731
            bundle.add(f"step/{workload}/{method}/{policy}", e, step)
    for method in METHODS.keys() - {"dica", "swad", "feature_critic"}:
        compare(f"gradient/{method}", "lenet", ["float32"], None, method=method, batch_size=8)

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "programs.json").write_text(json.dumps(bundle.programs))
    np.savez_compressed(folder / "arrays.npz", **bundle.arrays)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
