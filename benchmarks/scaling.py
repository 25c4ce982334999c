"""How preparation time and training's peak heap grow with ten times as many images.

    python benchmarks/scaling.py [--images=2000]

The heap is the process's anonymous memory, so the mapped image cache, which the kernel may drop
at any time, is not counted. It is read from /proc, so this runs on Linux only.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from fc_tf import make_config  # noqa: E402
from fc_tf.data.benchmark import plan_benchmark  # noqa: E402
from fc_tf.training.presets import as_flag  # noqa: E402
from fc_tf.utils.settings import Settings  # noqa: E402

DOMAINS, CLASSES, SIZE = 3, 4, 64


def generate(folder: Path, count: int, steps: int) -> Settings:
    """Writes `count` different JPEGs, and returns the settings of a run on them."""
    random = np.random.default_rng(count)
    for index in range(count):
        path = folder / "data" / f"d{index % DOMAINS}" / f"c{index % CLASSES}" / f"{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (24, 32, 3), np.uint8)).save(path)
    return {
        "data_dir": str(folder / "data"),
        "cache_dir": str(folder / "cache"),
        "run_dir": str(folder / "run"),
        "target": "d0",
        "backbone": "lenet",
        "method": "agg",
        "image_size": SIZE,
        "steps": steps,
        "probes": "none",
        "export": False,
    }


def preparation_seconds(settings: Settings) -> float:
    start = time.perf_counter()
    plan_benchmark(make_config(settings)).load()
    return time.perf_counter() - start


def peak_heap_megabytes(settings: Settings) -> float:
    flags = [as_flag(name, value) for name, value in settings.items()]
    command = [sys.executable, str(ROOT / "main.py"), "train", *flags]
    peak = 0
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log)
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            if heap := re.search(r"RssAnon:\s+(\d+) kB", status):
                peak = max(peak, int(heap[1]))
            time.sleep(0.02)
        if process.returncode or not peak:
            log.seek(0)
            sys.exit(f"training failed, or /proc gave no RssAnon:\n{log.read()}")
    return peak / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--images", type=int, default=2000, help="size of the smaller data set")
    parser.add_argument("--steps", type=int, default=100, help="training steps on each")
    arguments = parser.parse_args()
    measured = []
    with tempfile.TemporaryDirectory() as scratch:
        # Imports TensorFlow and traces the resize, which would otherwise flatter the ratio.
        preparation_seconds(generate(Path(scratch, "warm_up"), DOMAINS * CLASSES, 0))
        print(f"{'images':>8}{'preparation, s':>16}{'peak heap, MB':>16}")
        for count in (arguments.images, 10 * arguments.images):
            settings = generate(Path(scratch, str(count)), count, arguments.steps)
            seconds, megabytes = preparation_seconds(settings), peak_heap_megabytes(settings)
            print(f"{count:>8}{seconds:>16.2f}{megabytes:>16.0f}", flush=True)
            measured.append((seconds, megabytes))
    time_ratio, heap_ratio = np.divide(measured[1], measured[0])
    print(f"{'ratio':>8}{time_ratio:>16.2f}{heap_ratio:>16.2f}")


if __name__ == "__main__":
    main()
