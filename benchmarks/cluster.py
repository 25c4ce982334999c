"""Two one-core workers against one, and `predict`'s peak memory against the number of images.

    python -m benchmarks.cluster workers --images=FOLDER
    python -m benchmarks.cluster memory

Both need Linux, and `workers` two idle cores. Each adds its part to results/cluster.json.
"""

import argparse
import logging
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Client, LocalCluster
from PIL import Image, ImageOps

import fc_tf
from fc_tf.data.images.preprocess import spread
from fc_tf.data.readers.walk import find_images
from fc_tf.model.load import ModelSettings, auto_model
from fc_tf.utils.cache import NO_CACHE
from fc_tf.utils.files import read_json, write_json

FORMAT = 1
WARM_UP, MAX_IMAGES = 8, 256
LINKS_PER_FILE = 50_000
"""ext4 allows 65,000."""

# A child's `ru_maxrss` starts from its parent's, and VmHWM from nothing.
MEASURED = """
import sys
from fc_tf.cli import execute
assert execute(sys.argv[1:]) == 0
print(open("/proc/self/status").read())
"""


@contextmanager
def pinned_workers(cores: Sequence[int]) -> Iterator[str]:
    """The address of a loopback cluster with a worker on each core."""
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    options |= {"scheduler_kwargs": {"dashboard": False}, "silence_logs": logging.ERROR}
    with (
        LocalCluster(n_workers=len(cores), threads_per_worker=1, memory_limit=0, **options) as own,
        Client(own, set_as_default=False) as client,
    ):
        for worker, core in zip(client.nthreads(), cores, strict=True):
            client.run(os.sched_setaffinity, 0, {core}, workers=[worker])
        yield own.scheduler_address


def workers(options: argparse.Namespace, scratch: Path) -> dict[str, Any]:
    """Whole `embed` calls, with connecting and decoding, on workers that have their weights.

    The scheduler and the caller run beside the workers: on two cores, only one worker leaves them
    a core of their own.
    """
    default = auto_model("default", ModelSettings())
    model = replace(fc_tf.load(options.model) if options.model else default, cache=NO_CACHE)
    paths = []
    for index, path in enumerate(spread(find_images(options.images), MAX_IMAGES)):
        paths.append(scratch / f"{index}.jpg")  # Mirrored, so that no cache has met them.
        ImageOps.mirror(Image.open(path).convert("RGB")).save(paths[-1], quality=90)

    def timed(address: str, count: int) -> tuple[float, np.ndarray]:
        began = time.perf_counter()
        features = model.embed(paths[:count], cluster=address, progress=False)
        return round(time.perf_counter() - began, 2), features

    cores, rounds = sorted(os.sched_getaffinity(0)), []
    with pinned_workers(cores[:1]) as one, pinned_workers([cores[0], cores[-1]]) as two:
        timed(one, WARM_UP), timed(two, WARM_UP)
        batches = max(1, round(options.seconds / timed(one, WARM_UP)[0]))
        count = min(WARM_UP * batches, len(paths))
        for _ in range(options.rounds):
            (slow, expected), (fast, features) = timed(one, count), timed(two, count)
            np.testing.assert_array_equal(features, expected)
            rounds.append({"one": slow, "two": fast, "ratio": round(slow / fast, 2)})
    return {
        "processor": re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[:1],
        "cores": len(cores),
        "model": repr(model),
        "engine": model.chosen_engine,
        "images": count,
        "seconds": rounds,
        "median_ratio": statistics.median(each["ratio"] for each in rounds),
    }


def memory(options: argparse.Namespace, scratch: Path) -> dict[str, Any]:
    """One run for each count, of a tiny model on 8 px images, which all lie in one folder."""
    import keras

    pixels = np.random.default_rng(0).integers(0, 256, (8, 8, 8, 3), np.uint8)
    layers = [keras.Input((8, 8, 3)), keras.layers.Conv2D(4, 3), keras.layers.Flatten()]
    model = fc_tf.fit(pixels, [0, 1] * 4, model=keras.Sequential(layers), progress=False)
    model.save(scratch / "model")
    folder, made, peaks = scratch / "images", 0, {}
    folder.mkdir()
    flags = [f"--model={scratch}/model", f"--images={folder}", f"--out={scratch}/out.csv"]
    for count in sorted(options.counts):
        for index in range(made, count):
            original = scratch / f"{index // LINKS_PER_FILE}.png"
            if index % LINKS_PER_FILE == 0:
                Image.fromarray(pixels[0]).save(original)
            os.link(original, folder / f"{index:09}.png")
        command = [sys.executable, "-c", MEASURED, "predict", "--overwrite", *flags]
        printed = subprocess.check_output(command, text=True)
        made, peaks[count] = count, round(int(re.findall(r"VmHWM:\s*(\d+)", printed)[0]) / 1024, 1)
        print(count, peaks[count], flush=True)
    return {"peak_resident_mib": peaks}


def main() -> None:
    parts = {"workers": workers, "memory": memory}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--images", type=Path)
    parser.add_argument("--model", help="in place of `fit`'s default backbone")
    parser.add_argument("--seconds", type=float, default=10, help="for one worker, in a round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--counts", type=int, nargs="+", default=[10**4, 10**5, 10**6])
    parser.add_argument("--out", type=Path, default=Path("benchmarks/results/cluster.json"))
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        figures = parts[options.part](options, Path(scratch))
    print(figures)
    earlier = read_json(options.out, FORMAT) if options.out.exists() else {"format": FORMAT}
    write_json(options.out, {**earlier, options.part: figures})


if __name__ == "__main__":
    main()
