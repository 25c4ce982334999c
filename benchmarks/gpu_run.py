"""Runs `gpu_lower.py`'s programs through JAX: compares gradients with the CPU's, and times steps.

python benchmarks/gpu_run.py FOLDER [PART_OF_A_NAME]
"""

import json
import re
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import jax.extend
import numpy as np

ROUNDS, STEPS = 5, 50


def compare(found: np.ndarray, expected: np.ndarray) -> dict[str, float]:
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    norms = np.linalg.norm(found), np.linalg.norm(expected)
    cosine = found @ expected / (norms[0] * norms[1])
    return {"cosine": round(cosine, 6), "norm_ratio": round(norms[0] / norms[1], 4)}


def time_steps(program: Any, text: str, arguments: list[Any]) -> dict[str, float]:
    """Feeds each updated variable back in, and waits for every step, as the baseline does."""
    aliases = re.findall(r"parameter_number = (\d+) : i64}, output_index = array<i64: (\d+)>", text)
    times = []
    for _ in range(1 + ROUNDS):
        began = time.perf_counter()
        for _ in range(STEPS):
            outputs = program.execute(arguments)
            for argument, output in aliases:
                arguments[int(argument)] = outputs[int(output)]
            metrics = np.asarray(outputs[0])
        times.append(round(1000 * (time.perf_counter() - began) / STEPS, 3))
    return {
        "step_ms": statistics.median(times[1:]),
        "fastest": min(times[1:]),
        "slowest": max(times[1:]),
        "applied": float(metrics[0]),
        "updated_variables": len(aliases),
    }


def main(folder: Path, wanted: str = "") -> None:
    jax.config.update("jax_enable_x64", True)
    programs = json.loads((folder / "programs.json").read_text())
    programs = {name: program for name, program in sorted(programs.items()) if wanted in name}
    arrays = dict(np.load(folder / "arrays.npz"))
    backend = jax.extend.backend.get_backend()
    devices = backend.local_devices()[:1]
    print(json.dumps({"device": devices[0].device_kind, "jax": jax.__version__}))
    with ThreadPoolExecutor() as pool:
        texts = [program["text"] for program in programs.values()]
        compiled = list(pool.map(lambda text: backend.compile_and_load(text, devices), texts))
    for (name, program), executable in zip(programs.items(), compiled, strict=True):
        arguments = [jax.device_put(arrays[key]) for key in program["arguments"]]
        if "expected" in program:
            found = np.asarray(executable.execute(arguments)[0])
            result = compare(found, arrays[program["expected"]])
        else:
            result = time_steps(executable, program["text"], arguments)
        print(json.dumps({"program": name, **result}), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
