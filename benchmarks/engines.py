"""Times `embed`, `fit` and a cold `predict`, beside any other program.

    python -m benchmarks.engines SET WORK [--peer="python baseline.py"] [--only ...]

SET holds <domain>/<class>/<image>. The peer is called as in `benchmarks.suite`, and also prints
`ms_per_image`. Rounds are interleaved and decoding is included. Conversions are cached, and
features are not. Run it with nothing else running. It adds to engines.json in WORK.
"""

import argparse
import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import diskcache
import numpy as np
from numpy.lib.format import MAGIC_PREFIX
from PIL import Image

import fc_tf
from benchmarks.folds import Fold
from benchmarks.suite import run_peer
from fc_tf.data.images.preprocess import spread
from fc_tf.data.readers.walk import find_images, subfolders
from fc_tf.utils.cache import NO_CACHE, Cache
from fc_tf.utils.files import read_json, write_json

FORMAT = 1
FEW = 16

Figures = dict[str, Any]


def command(name: str, work: Path, **flags: object) -> Figures:
    """Runs it in a process of its own."""
    flags |= {"cache_dir": work / "conversions", "overwrite": True}
    words = [sys.executable, "main.py", name, *(f"--{k}={v}" for k, v in flags.items())]
    began = time.perf_counter()
    process = subprocess.Popen(words, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{name} failed")
    return {"seconds": round(time.perf_counter() - began, 2), "peak_mb": usage.ru_maxrss // 1000}


def forget_features(work: Path) -> None:
    """The cache's keys are digests, so features are told from conversions by being .npy files."""
    with diskcache.Cache(Cache(work / "conversions").folder("entries")) as entries:
        for key in list(entries):
            entry = entries.get(key, read=True)  # A small one is bytes, and a large one a file.
            with io.BytesIO(entry) if isinstance(entry, bytes) else entry as file:
                if file.read(len(MAGIC_PREFIX)) == MAGIC_PREFIX:
                    del entries[key]


@contextmanager
def some_of(folder: Path, count: int) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as copy:
        for path in spread(find_images(folder), count):
            (place := Path(copy, path.parent.relative_to(folder))).mkdir(
                parents=True, exist_ok=True
            )
            shutil.copy(path, place)
        yield Path(copy)


def first_fold(folder: Path) -> Fold:
    return Fold(folder, subfolders(folder)[0].name)


def embed(options: argparse.Namespace) -> Figures:
    """Milliseconds an image through SigLIP 2."""

    def ours(model: fc_tf.Model) -> float:
        began = time.perf_counter()
        count = len(model.embed(few))
        return 1000 * (time.perf_counter() - began) / count

    with some_of(options.set, FEW) as few:
        timers = {}
        for engine in ("float32", "int8"):
            model = fc_tf.load(
                "siglip2_base", engine=engine, cache_dir=options.work / "conversions"
            )
            (model := replace(model, cache=NO_CACHE)).embed(find_images(few)[:1])
            timers[engine] = partial(ours, model)
        if options.peer:
            timers["peer"] = lambda: run_peer(options.peer, first_fold(few))["ms_per_image"]
        rounds = [[round(timer()) for timer in timers.values()] for _ in range(options.rounds)]
    return dict(zip(timers, zip(*rounds, strict=True), strict=True))


def fit(options: argparse.Namespace) -> Figures:
    """One whole `fit --budget=quick`, then the same again, and the whole peer."""
    fold, out = first_fold(options.set), options.work / "quick"
    run = partial(command, "fit", options.work, target=fold.target, budget="quick", out=out)
    with some_of(options.set, FEW) as few:
        run(data_dir=few)
    forget_features(options.work)
    figures = {"first": run(data_dir=fold.folder), "again": run(data_dir=fold.folder)}
    scores = json.loads((out / "report.json").read_bytes())["targets"][fold.target]
    figures["first"]["balanced_accuracy"] = scores["balanced_accuracy"]
    peer = {"peer": run_peer(options.peer, fold)} if options.peer else {}
    return {"images": len(find_images(fold.folder)), **figures, **peer}


def predict(options: argparse.Namespace) -> Figures:
    """Seconds for one new image, with the model of `fit` above and any `--model`."""

    def once(model: Path) -> float:
        noise = np.random.default_rng().integers(0, 256, (300, 400, 3), np.uint8)
        Image.fromarray(noise).save(image := options.work / "new.jpg")
        out = options.work / "labels.csv"
        return command("predict", options.work, model=model, images=image, out=out)["seconds"]

    models = [options.work / "quick", *filter(None, [options.model])]
    return {one.name: [once(one) for _ in range(1 + options.rounds)][1:] for one in models}


def scaling(options: argparse.Namespace) -> Figures:
    """`embed` of one image, a tenth of the set and all of it, through 8-bit DINOv2-S at 112 px."""
    out, figures = options.work / "features.npz", {}
    settings = {"model": "dinov2_small", "image_size": 112, "engine": "int8", "out": out}
    run = partial(command, "embed", options.work, **settings)
    count = len(find_images(options.set))
    for images in (1, 1, count // 10, count):
        forget_features(options.work)
        with some_of(options.set, images) as folder:
            figures[str(images)] = run(images=folder)
    return figures


def main() -> None:
    # `embed` is last: it makes this process large, and a child inherits its parent's peak memory.
    parts = {part.__name__: part for part in (fit, predict, scaling, embed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--model", type=Path, help="another classifier to time `predict` with")
    parser.add_argument("--peer")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()

    results = options.work / "engines.json"
    figures = read_json(results, FORMAT) if results.exists() else {"format": FORMAT}
    for name in options.only:
        figures[name] = parts[name](options)
        print(name, figures[name], flush=True)
        write_json(results, figures)


if __name__ == "__main__":
    main()
