"""Times the steps that come after a first `fit`, none of which should wait for TensorFlow.

    python -m benchmarks.startup SET [--cache_dir=FOLDER] [--out=FILE.json]

SET holds <domain>/<class>/<image>. After one untimed `fit` has filled the cache, each round runs,
in processes of their own: `import tensorflow`; that `fit` again; `adapt` on all of SET; and twice
`predict` of one image, with a fresh copy of the model and an empty cache. Files are in the
system's page cache throughout. Run it with nothing else running.
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from fc_tf.data.readers.walk import find_images
from fc_tf.utils.cache import cache_root
from fc_tf.utils.files import write_json

FORMAT = 1
RATIOS = {
    "fit_again": "import_tensorflow",
    "adapt": "import_tensorflow",
    "first_predict": "second_predict",
}
"""Each step, and the one that its time is divided by."""

Figures = dict[str, Any]


def timed(*arguments: str) -> Figures:
    words, began = [sys.executable, "-X", "importtime", *arguments], time.perf_counter()
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        said = process.stderr.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(arguments)} failed: {said.splitlines()[-1]}")
    return {
        "seconds": round(time.perf_counter() - began, 2),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 2),
        "peak_mb": usage.ru_maxrss // 1000,
        "imports_tensorflow": re.search(r"\| +tensorflow\.python$", said, re.MULTILINE) is not None,
    }


def command(name: str, **flags: object) -> Figures:
    return timed("main.py", name, "--overwrite", *(f"--{k}={v}" for k, v in flags.items()))


def one_round(folder: Path, work: Path, cache_dir: Path) -> dict[str, Figures]:
    model, image = work / "model", find_images(folder)[0]
    steps = {
        "import_tensorflow": timed("-c", "import tensorflow"),
        "fit_again": command("fit", data_dir=folder, out=model, cache_dir=cache_dir),
        "adapt": command(
            "adapt", model=model, images=folder, out=work / "new", cache_dir=cache_dir
        ),
    }
    with tempfile.TemporaryDirectory(dir=work) as elsewhere:
        copy = shutil.copytree(model, Path(elsewhere, "model"))
        flags = {"model": copy, "out": work / "labels.csv", "cache_dir": Path(elsewhere, "cache")}
        for name in ("first_predict", "second_predict"):
            steps[name] = command("predict", images=image, **flags)
    return steps


def summary(rounds: list[dict[str, Figures]]) -> Figures:
    ratios = {}
    for step, base in RATIOS.items():
        each = [round(one[step]["seconds"] / one[base]["seconds"], 2) for one in rounds]
        ratios[f"{step} / {base}"] = {"median": statistics.median(each), "rounds": each}
    steps = {
        step: {figure: [one[step][figure] for one in rounds] for figure in figures}
        for step, figures in rounds[0].items()
    }
    return {"ratios": ratios, "steps": steps}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=Path)
    parser.add_argument("--cache_dir", type=Path, default=cache_root())
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("benchmarks/results/startup.json"))
    options = parser.parse_args()

    options.cache_dir.mkdir(parents=True, exist_ok=True)
    # On the cache's disk, as a user's home is: across disks, the backbone would be copied.
    with tempfile.TemporaryDirectory(dir=options.cache_dir) as work:
        model = Path(work, "model")
        command("fit", data_dir=options.set, out=model, cache_dir=options.cache_dir)
        megabytes = sum(path.stat().st_size for path in model.rglob("*")) // 10**6
        rounds = [
            one_round(options.set, Path(work), options.cache_dir) for _ in range(options.rounds)
        ]
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    machine = {"processor": processor, "cores": len(os.sched_getaffinity(0))}
    data = {"set": options.set.name, "images": len(find_images(options.set)), "model_mb": megabytes}
    write_json(options.out, {"format": FORMAT, **machine, **data, **summary(rounds)})
    print(summary(rounds))


if __name__ == "__main__":
    main()
