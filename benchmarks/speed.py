"""Times training steps and `embed`, each interleaved with what it is compared to.

    python -m benchmarks.speed --torch_python PYTHON --baseline torch_baseline.py [--out FILE]

Without PyTorch it prints our own figures alone. Run it with nothing else running.
"""

import argparse
import json
import math
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from benchmarks import workloads
from fc_tf.backbones.build import BackboneSettings
from fc_tf.cli import flags, train
from fc_tf.methods.base import Phase
from fc_tf.model import engines
from fc_tf.model.encoder import Encoder
from fc_tf.model.engines.tensorflow import FREEZE_FROM
from fc_tf.training import presets
from fc_tf.training.engine import Engine
from fc_tf.utils.files import write_json

FORMAT = 1
HERE = Path(__file__).parent
STEPS = {"lenet": 100, "resnet18": 3}
Timer = Callable[[], float]
"""Does some work, and returns the milliseconds that one unit of it took."""
REPORTED: dict[str, str] = {}
"""The rows that this process has printed."""


class TimedInput:
    """An engine's batches, and the time that its compiled loop waits for them."""

    def __init__(self, engine: Engine) -> None:
        self.iterator = iter(workloads.batches(engine))
        self.seconds = tf.Variable(0.0, dtype=tf.float64)
        apply_step = engine.apply_step

        def held_back(*arguments: Any) -> tf.Tensor:
            # Or work on the weights alone would start first, and be counted as waiting.
            with tf.control_dependencies([self.arrived]):
                return apply_step(*arguments)

        engine.apply_step = held_back

    def __next__(self) -> Any:
        began = tf.timestamp()
        with tf.control_dependencies([began]):
            batches = next(self.iterator)
        with tf.control_dependencies(tf.nest.flatten(batches)):
            self.arrived = tf.timestamp()
        self.seconds.assign_add(self.arrived - began)
        return batches


class Training:
    """A `Timer` of whole cycles of steps, input included, called as the trainer calls them."""

    def __init__(self, workload: str, **settings: object) -> None:
        self.engine = workloads.engine(workload, **settings)
        self.input = TimedInput(self.engine)
        self.phase: Phase = max(self.engine.method.phases(), key=lambda phase: phase.length)
        period = sum(repeats for _, repeats in self.phase.cycle)
        self.steps = period * math.ceil(STEPS[workload] / period)
        runs = [(step, repeats) for step, repeats in self.phase.cycle if repeats]
        self.runs = [(runs[0][0], self.steps)] if period == 1 else runs * (self.steps // period)
        self.waiting: list[float] = []
        for step, _ in runs:
            self.engine.run(step, self.input, 0, 1)

    def __call__(self) -> float:
        self.input.seconds.assign(0)
        began = time.perf_counter()
        for step, count in self.runs:
            self.engine.run(step, self.input, 0, count)
        seconds = time.perf_counter() - began
        self.waiting.append(float(self.input.seconds) / seconds)
        return 1000 * seconds / self.steps


def calling(function: Callable[[], object], times: int) -> Timer:
    def timer() -> float:
        began = time.perf_counter()
        for _ in range(times):
            function()
        return 1000 * (time.perf_counter() - began) / times

    function()
    return timer


def peer(key: str, *command: object) -> Timer:
    return lambda: json.loads(subprocess.check_output(list(map(str, command))))[key]


def compare(name: str, over: Timer | None, under: Timer, rounds: int) -> float:
    """Prints the median and range of `over / under`, taken in turns. Returns the latter's time."""
    pairs = [(over() if over else math.nan, under()) for _ in range(rounds)]
    ratios = [a / b for a, b in pairs]
    top, bottom = (statistics.median(times) for times in zip(*pairs, strict=True))
    ratio = f"{statistics.median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})"
    report(name, f"{ratio}: {top:.1f} / {bottom:.1f} ms" if over else f"ours {bottom:.1f} ms")
    return bottom


def report(name: str, text: str) -> None:
    REPORTED[name] = text
    print(f"| {name} | {text} |", flush=True)


def exact_step_operations(engine: Engine) -> float:
    """As direct convolutions: 7 forward passes' worth a meta-train image, 4 a meta-test one."""
    network, draws = engine.method.network, engine.method.draws
    per_stage = [
        sum(
            2 * math.prod(layer.kernel.shape) * math.prod(layer.output.shape[1:-1])
            for layer in stage.layers
            if isinstance(layer, keras.layers.Conv2D | keras.layers.Dense)
        )
        for stage in network.backbone.stages
    ]
    frozen, trained = sum(per_stage[: engine.prefix_stages]), sum(per_stage[engine.prefix_stages :])
    passes = {"train": 7, "test": 4}
    return sum(d.domains * d.size * (frozen + passes[name] * trained) for name, d in draws.items())


def time_steps(workload: str, options: argparse.Namespace, peak_rate: float) -> dict[str, str]:
    exact = Training(workload)
    command = options.torch_python, options.baseline, f"--workload={workload}"
    baseline = peer("step_ms", *command, f"--steps={STEPS[workload]}") if options.baseline else None
    ms = compare(f"{workload}: PyTorch / exact step", baseline, exact, options.rounds)
    share = exact_step_operations(exact.engine) / ms / peak_rate
    report(f"{workload}: exact step, of the matrix-multiply rate", f"{share:.0%}")

    fast = Training(workload, **flags.read(train, presets.expand(["--flagfile=fast"]))[1])
    agg = Training(workload, method="agg")
    compare(f"{workload}: fast mode / AGG", fast, agg, options.rounds)
    waits = [f"{statistics.median(each.waiting):.1%}" for each in (exact, fast, agg)]
    report(f"{workload}: waiting for input (exact, fast, AGG)", ", ".join(waits))
    return REPORTED


def time_embed(name: str, options: argparse.Namespace) -> None:
    extract = engines.in_keras(Encoder.pretrained(BackboneSettings(name, 112))).function("whole")
    images = np.random.default_rng(0).integers(0, 256, (extract.batch, 112, 112, 3), np.uint8)
    extract(images, np.arange(FREEZE_FROM) % len(images))
    command = options.torch_python, HERE / "torch_embed.py", f"--backbone={name}", "--batches=2"
    baseline = peer("batch_ms", *command) if options.torch_python else None
    compare(
        f"{name}: PyTorch / embed", baseline, calling(lambda: extract(images), 3), options.rounds
    )


def time_start() -> None:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, HERE.parent / "main.py", "--steps=1", f"--run_dir={folder}"]
        began = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("the run of one step failed")
    seconds, megabytes = time.perf_counter() - began, usage.ru_maxrss / 1024
    report(
        "A run of one step: start-up, evaluation, export", f"{seconds:.0f} s, {megabytes:.0f} MB"
    )


def main() -> None:
    parts = ["start", "lenet", "resnet18", "embed"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch_python", help="an interpreter with torch and transformers")
    parser.add_argument("--baseline", help="a script that times the same steps in PyTorch")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--out", type=Path, help="a JSON file to keep the table in")
    options = parser.parse_args()
    if options.baseline and not options.torch_python:
        parser.error("--baseline needs --torch_python")

    print("| What | Median (range) |\n|---|---|")
    if "start" in options.only:
        time_start()
    matrix = tf.random.normal([2048, 2048])
    multiply = calling(lambda: (matrix @ matrix).numpy(), 2)
    peak_rate = 2 * 2048**3 / min(multiply() for _ in range(3))
    report("Matrix-multiply rate", f"{peak_rate / 1e6:.0f} GFLOP/s")
    for workload in workloads.WORKLOADS:
        if workload in options.only:
            # In a process of its own, since a process can set TensorFlow's threads only once.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                REPORTED.update(pool.submit(time_steps, workload, options, peak_rate).result())
    if "embed" in options.only:
        for name in ("resnet18", "dinov2_small"):
            time_embed(name, options)
    if options.out:
        write_json(options.out, {"format": FORMAT, "rounds": options.rounds, **REPORTED})


if __name__ == "__main__":
    main()
