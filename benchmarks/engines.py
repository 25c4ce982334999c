"""Times the network and a whole first `fit`, beside other programs.

    python -m benchmarks.engines network SET WORK --peer="python engine.py IMAGES FOLDER"
    python -m benchmarks.engines fit SET WORK --peer="python baseline.py"

SET holds <domain>/<class>/<image>. For `network` the peer prints JSON with `ms_per_image`, and
neither side's decoding counts. For `fit` it is called as `PEER SET --target DOMAIN`, and prints
`seconds` and `balanced_accuracy`. Run it with nothing else running. It adds to
benchmarks/results/engines.json.
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fc_tf.data.images.preprocess import spread
from fc_tf.data.readers.walk import find_images, subfolders
from fc_tf.model.encoder import Encoder
from fc_tf.model.engines import INT8_AVX2
from fc_tf.model.engines.interpreter import Interpreter
from fc_tf.model.engines.litert_graph import LiteGraph
from fc_tf.model.engines.runtime_graph import RuntimeGraph
from fc_tf.model.engines.session import Session
from fc_tf.model.load import ModelSettings, auto_model
from fc_tf.utils.files import read_json, write_json
from fc_tf.utils.hardware import engine_threads

FORMAT = 2
RESULTS = Path(__file__).with_name("results") / "engines.json"
IMAGES = 32

Figures = dict[str, Any]


def run_peer(command: str, *more: object) -> Figures:
    words = [*shlex.split(command), *map(str, more)]
    printed = subprocess.run(words, stdout=subprocess.PIPE, check=True).stdout
    return json.loads(printed.splitlines()[-1])


def milliseconds_each(run: Callable[[Any], Any], inputs: Any) -> float:
    run(inputs[: engine_threads()])
    began = time.perf_counter()
    run(inputs)
    return 1000 * (time.perf_counter() - began) / len(inputs)


def products_alone(encoder: Encoder, engine: str) -> Callable[[], float]:
    """Times the dense layers with nothing between them, the most that tuning could give."""
    shape, rng = encoder.transformer, np.random.default_rng(0)
    kind, runner = (RuntimeGraph, Session) if engine == INT8_AVX2 else (LiteGraph, Interpreter)
    graph, tokens = kind(int8=True), ((encoder.image_size // shape.patch) ** 2, shape.width)
    x = graph.reshape(graph.input(tokens), *tokens)
    # Through twice the width and back, as many products as attention's four projections.
    for width in [2 * shape.width, shape.width, shape.hidden, shape.width] * shape.blocks:
        x = graph.dense(x, rng.normal(0, x.shape[1] ** -0.5, (width, x.shape[1])).astype("float32"))
    run = runner(graph.finish({"features": graph.reshape(x, 1, *tokens)})).features
    return partial(milliseconds_each, run, rng.normal(size=(IMAGES, *tokens)).astype("float32"))


def float_rate() -> float:
    """Billions of multiply-adds a second in a large float32 product: about the processor's peak."""
    matrices = np.ones((4, 2048, 2048), np.float32)
    return 2048**3 / milliseconds_each(lambda each: each @ each, matrices) / 1e6


def network(options: argparse.Namespace) -> Figures:
    """Milliseconds an image, in interleaved rounds."""
    paths, timers = spread(find_images(options.set), IMAGES), {}
    for budget, engine in ("quick", ""), ("best", ""), ("default", "int8"), ("default", ""):
        settings = ModelSettings(cache_dir=str(options.work / "network"), engine=engine)
        model = auto_model(budget, settings)
        pixels = np.stack([one.pixels for one in model.preprocess.prepare(paths)])
        run = partial(model.features, keep=False)
        timers[f"{budget}, {model.chosen_engine}"] = partial(milliseconds_each, run, pixels)
    timers["products alone"] = products_alone(model.encoders[0], model.chosen_engine)
    timers["peer"] = lambda: run_peer(options.peer)["ms_per_image"]
    timers["float32 peak, in billions of multiply-adds a second"] = float_rate
    rounds = [[round(timer()) for timer in timers.values()] for _ in range(options.rounds)]
    return dict(zip(timers, zip(*rounds, strict=True), strict=True))


def first_fit(folder: Path, target: str, work: Path) -> Figures:
    """With an empty cache, so it converts the network and saves the backbone too."""
    with tempfile.TemporaryDirectory(dir=work) as cache:
        out = Path(cache, "classifier")
        flags = {"data_dir": folder, "target": target, "cache_dir": cache, "out": out}
        words = [sys.executable, "main.py", "fit", *(f"--{k}={v}" for k, v in flags.items())]
        began = time.perf_counter()
        subprocess.run(words, stdout=subprocess.DEVNULL, check=True)
        seconds = time.perf_counter() - began
        scores = json.loads((out / "report.json").read_bytes())["targets"][target]
    return {**scores, "seconds": seconds}


def fit(options: argparse.Namespace) -> Figures:
    """Each in a process of its own, in interleaved rounds."""
    target, runs = subfolders(options.set)[0].name, {"fit": [], "peer": []}
    for _ in range(options.rounds):
        runs["fit"].append(first_fit(options.set, target, options.work))
        runs["peer"].append(run_peer(options.peer, options.set, "--target", target))
    kept = "seconds", "balanced_accuracy"
    figures = {
        name: {key: [round(one[key], 3) for one in own] for key in kept}
        for name, own in runs.items()
    }
    return {"set": options.set.name, "images": len(find_images(options.set)), **figures}


def main() -> None:
    parts = {part.__name__: part for part in (network, fit)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("set", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--peer", required=True)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    options.work.mkdir(parents=True, exist_ok=True)
    print(figures := parts[options.part](options))
    earlier = read_json(RESULTS, FORMAT) if RESULTS.exists() else {}
    write_json(RESULTS, earlier | {"format": FORMAT, options.part: figures})


if __name__ == "__main__":
    main()
