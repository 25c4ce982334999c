"""Every command, with what it writes and what it reads of fc_tf's own. A new one takes one line."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

DATA = "--data_dir=photos --target=street"
NETWORK = f"{DATA} --backbone=lenet --image_size=16"
TRAINING = f"{NETWORK} --method=agg --batch_size=4 --steps=2 --checkpoint_every=1 --probes=none"
SEARCH = f"{NETWORK} --steps=1 --order=2 --burn_in_steps=1 --inner_steps=1 --solver_terms=1"
SWEEP = f"sweep {TRAINING} --methods=agg --steps=0 --noexport"
CRITIC = "--model=run --data_dirs=photos --shifts=1 --steps=1"
REPORTS = " ".join(f"study/report.{kind}" for kind in ("json", "md", "html", "csv", "tex"))
SCORED = "study/study.json study/*/*/seed0/*.json"


class Command(NamedTuple):
    line: str
    writes: str
    """Files or folders, each of which is replaced as a whole. The first holds the answer."""
    reads: str = ""
    """Patterns of stored files."""
    milestones: str = ""
    """Files with which a part of its work ends, if it resumes. It is killed just after each."""


SET_UP = (
    f"train {TRAINING} --run_dir=run",
    f"learn_loss {NETWORK} --steps=0 --run_dir=loss",
    "fit --model=run --images=photos/shop --out=model",
    f"{SWEEP} --seeds=0,1 --study_dir=study",
    "report --study_dir=study",
)
"""Also `stopped`, a copy of `run` without its result, and `out`, an earlier model."""

STREET = "--images=photos/street --overwrite"
WRITERS = {
    "train": Command(
        f"train {TRAINING} --run_dir=new",
        "new/result.json new/export",
        milestones="new/result.json",
    ),
    "learn_loss": Command(
        f"learn_loss {SEARCH} --run_dir=new",
        "new/loss.json new/result.json",
        milestones="new/result.json",
    ),
    "sweep": Command(
        f"{SWEEP} --seeds=2 --study_dir=study",
        "study/agg/street/seed2/result.json study/study.json",
        SCORED,
        milestones="study/agg/street/seed2/result.json study/study.json",
    ),
    "report": Command("report --study_dir=study", REPORTS, f"{SCORED} study/report.json"),
    "analyse_losses": Command(
        "analyse_losses --study_dir=study --repeats=0",
        "study/analyses/entropy.png study/analyses/landscape.png",
    ),
    "inspect": Command(f"inspect {DATA} --overwrite --out=out.csv", "out.csv"),
    "fit": Command(f"fit --model=run {STREET} --out=out", "out", "run/export/assets.extra/*.json"),
    "adapt": Command(
        f"adapt --model=model {STREET} --out=out", "out", "model/assets.extra/*exemplars*"
    ),
    "check": Command(
        f"check --model=model {STREET} --out=checked", "checked", "model/assets.extra/*exemplars*"
    ),
    "check --labelled": Command(
        f"check --model=model {STREET} --labelled=photos/street --out=out", "out"
    ),
    "learn_critic": Command(f"learn_critic {CRITIC} --overwrite --out=out.json", "out.json"),
    "embed": Command(f"embed --model=run {STREET} --out=out.npz", "out.npz", "run/export/**/*.*"),
    "predict": Command(
        f"predict --model=model {STREET} --out=out.csv",
        "out.csv",
        "model/**/*.*",
        milestones="out.csv",
    ),
    "export": Command(
        "export --model=model --format=savedmodel --overwrite --out=out",
        "out",
        "model/assets.extra/*head*",
    ),
    "export a file": Command(
        "export --model=model --format=onnx --out=out.onnx --overwrite",
        "out.onnx out.onnx.labels.txt",
    ),
    "evaluate": Command(
        "evaluate --model=run --probes=none --overwrite --out=out.json",
        "out.json",
        "run/*.json run/export/assets.extra/*",
    ),
}
READERS = {name: command for name, command in WRITERS.items() if command.reads} | {
    "finished run": Command(f"train {TRAINING} --run_dir=run", "", "run/*.json"),
    "stopped run": Command(
        f"train {TRAINING} --run_dir=stopped",
        "stopped/result.json",
        "stopped/[cp]*.json stopped/metrics.jsonl stopped/checkpoints/latest.npz",
    ),
    "init_from": Command(
        f"train {TRAINING} --steps=0 --noexport --init_from=run --run_dir=new",
        "new/result.json",
        "run/provenance.json run/config.json run/checkpoints/best.npz",
    ),
    "loss": Command(
        f"train {TRAINING} --noexport --loss=loss --run_dir=new",
        "new/result.json",
        "loss/loss.json",
    ),
}

_VARYING = {"timing", "seconds", "resumed_from_step", "step_ms", "train_seconds", "checksums"}
_UNREPEATABLE = {"saved_model.pb", "variables.index"}


def content(path):
    """What a file or folder holds, less what differs from one sound copy to the next."""
    path = Path(path)
    if not path.exists():
        return None
    if path.is_dir():
        return {inner.name: content(inner) for inner in path.iterdir()}
    if path.name in _UNREPEATABLE:
        return path.stat().st_size > 0
    if path.read_bytes() == b"old":
        return "old"
    if path.suffix == ".json":
        return json.loads(path.read_bytes(), object_hook=_steady)
    if path.suffix == ".onnx":  # The converter's order of nodes may vary. The outputs come last.
        return [output.name for output in onnx.load(path).graph.output]
    if path.suffix == ".npz":
        with np.load(path) as arrays:
            return {name: array.tolist() for name, array in arrays.items()}
    return path.read_bytes()


def _steady(node):
    return {key: value for key, value in node.items() if key not in _VARYING}
