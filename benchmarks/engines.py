"""Times the network and a whole first `fit`, beside other programs.

    python -m benchmarks.engines network SET WORK --peer="python engine.py IMAGES FOLDER"
    python -m benchmarks.engines fit SET WORK --peer="python baseline.py"

SET holds <domain>/<class>/<image>. For `network` the peer prints JSON with `ms_per_image`, and
neither side's decoding counts. For `fit` it is called as `PEER SET --target DOMAIN`, and prints
`seconds` and `balanced_accuracy`; the cache in WORK must be empty. Run it with nothing else
running. It adds to benchmarks/results/engines.json.
"""

import argparse
import json
import shlex
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fc_tf.data.images.preprocess import spread
from fc_tf.data.readers.walk import find_images, subfolders
from fc_tf.model.encoder import Encoder
from fc_tf.model.engines.interpreter import Interpreter
from fc_tf.model.engines.litert_graph import LiteGraph
from fc_tf.model.load import ModelSettings, auto_model
from fc_tf.utils.files import read_json, write_json

FORMAT = 2
RESULTS = Path(__file__).with_name("results") / "engines.json"
IMAGES = 16

Figures = dict[str, Any]


def run_peer(command: str, *more: object) -> Figures:
    words = [*shlex.split(command), *map(str, more)]
    printed = subprocess.run(words, stdout=subprocess.PIPE, check=True).stdout
    return json.loads(printed.splitlines()[-1])


def milliseconds_each(run: Callable[[Any], Any], inputs: Any) -> float:
    run(inputs[:1])
    began = time.perf_counter()
    run(inputs)
    return 1000 * (time.perf_counter() - began) / len(inputs)


def products_alone(encoder: Encoder) -> Callable[[], float]:
    """Times the dense layers with nothing between them, the most that tuning could give."""
    shape, graph, rng = encoder.transformer, LiteGraph(int8=True), np.random.default_rng(0)
    tokens = (encoder.image_size // shape.patch) ** 2, shape.width
    x = graph.reshape(graph.input(tokens), *tokens)
    # Through twice the width and back, as many products as attention's four projections.
    for width in [2 * shape.width, shape.width, shape.hidden, shape.width] * shape.blocks:
        x = graph.dense(x, rng.normal(0, x.shape[1] ** -0.5, (width, x.shape[1])).astype("float32"))
    run = Interpreter(graph.finish({"features": x})).features
    return partial(milliseconds_each, run, rng.normal(size=(IMAGES, *tokens)).astype("float32"))


def network(options: argparse.Namespace) -> Figures:
    """Milliseconds an image, in interleaved rounds."""
    paths, timers = spread(find_images(options.set), IMAGES), {}
    for budget in ("quick", "default"):
        model = auto_model(budget, ModelSettings(cache_dir=str(options.work / "network")))
        pixels = np.stack([one.pixels for one in model.preprocess.prepare(paths)])
        timers[budget] = partial(milliseconds_each, partial(model.features, keep=False), pixels)
    timers["products alone"] = products_alone(model.encoders[0])
    timers["peer"] = lambda: run_peer(options.peer)["ms_per_image"]
    rounds = [[round(timer()) for timer in timers.values()] for _ in range(options.rounds)]
    return dict(zip(timers, zip(*rounds, strict=True), strict=True))


def fit(options: argparse.Namespace) -> Figures:
    """Once each, in a process of its own. Ours converts the network and saves the model too."""
    target, out = subfolders(options.set)[0].name, options.work / "classifier"
    flags = {"data_dir": options.set, "target": target, "cache_dir": options.work, "out": out}
    began = time.perf_counter()
    words = [sys.executable, "main.py", "fit", *(f"--{k}={v}" for k, v in flags.items())]
    subprocess.run(words, stdout=subprocess.DEVNULL, check=True)
    ours = {"seconds": time.perf_counter() - began}
    ours |= json.loads((out / "report.json").read_bytes())["targets"][target]
    both = {"fit": ours, "peer": run_peer(options.peer, options.set, "--target", target)}
    kept = "seconds", "balanced_accuracy"
    figures = {name: {key: round(own[key], 3) for key in kept} for name, own in both.items()}
    return {"images": len(find_images(options.set)), **figures}


def main() -> None:
    parts = {part.__name__: part for part in (network, fit)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("set", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--peer", required=True)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    print(figures := parts[options.part](options))
    earlier = read_json(RESULTS, FORMAT) if RESULTS.exists() else {}
    write_json(RESULTS, earlier | {"format": FORMAT, options.part: figures})


if __name__ == "__main__":
    main()
