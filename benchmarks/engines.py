"""Times `embed` under each engine, beside any other program, and `predict` from a cold process.

    python -m benchmarks.engines SET WORK [--model=FOLDER] [--peer="python baseline.py"]

SET holds <domain>/<class>/<image>; keep it small. The peer is called as in `benchmarks.suite`, and
prints `ms_per_image`. Rounds are interleaved, decoding is included, and no feature is cached.
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import fc_tf
from fc_tf.data.walk import find_images, subfolders
from fc_tf.inference.feature_cache import NO_CACHE


def embedding(model: fc_tf.Model, images: list[Path]) -> float:
    began = time.perf_counter()
    model.embed(images)
    return 1000 * (time.perf_counter() - began) / len(images)


def peer(command: str, folder: Path) -> float:
    words = [*shlex.split(command), folder, "--target", subfolders(folder)[0].name]
    printed = subprocess.run(words, capture_output=True, check=True).stdout
    return json.loads(printed.splitlines()[-1])["ms_per_image"]


def cold_predict(model: str, cache: Path) -> float:
    with tempfile.TemporaryDirectory() as folder:
        noise = np.random.default_rng().integers(0, 256, (300, 400, 3), np.uint8)
        Image.fromarray(noise).save(image := Path(folder, "new.jpg"))
        flags = [f"--model={model}", f"--images={image}", f"--out={folder}/labels.csv"]
        command = [sys.executable, "main.py", "predict", *flags, f"--cache_dir={cache}"]
        began = time.perf_counter()
        subprocess.run(command, capture_output=True, check=True)
        return 1000 * (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=Path)
    parser.add_argument("work", type=Path, help="for conversions")
    parser.add_argument("--model", help="a classifier to time `predict` with")
    parser.add_argument("--peer")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    images, cache, timers = find_images(options.set), options.work / "cache", {}
    for engine in ("float32", "int8"):
        loaded = fc_tf.load("siglip2_base", engine=engine, cache_dir=cache)
        (model := replace(loaded, cache=NO_CACHE)).embed(images[:1])
        timers[engine] = partial(embedding, model, images)
    if options.peer:
        timers["peer"] = partial(peer, options.peer, options.set)
    if options.model:
        timers["cold predict"] = partial(cold_predict, options.model, cache)
    rounds = [{name: timer() for name, timer in timers.items()} for _ in range(options.rounds)]
    print("Milliseconds an image", pd.DataFrame(rounds).round().to_string(), sep="\n")


if __name__ == "__main__":
    main()
