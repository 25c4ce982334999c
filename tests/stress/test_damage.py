"""Given a damaged file of ours, a command gives the right answer, or names the file in one line.

FC_TF_STRESS_SEED chooses other cuts and keys.
"""

import io
import json
import os
import random
from pathlib import Path

import numpy as np
import pytest
from stress.commands import READERS, content

from fc_tf.cli import execute
from fc_tf.studies import sweep

KEYS_A_FILE = 2


def damaged(path, rng):
    """Yields what was done to the file, and its bytes after that."""
    whole = path.read_bytes()
    yield "emptied", b""
    yield "cut short", whole[: rng.randrange(1, len(whole) - 1)]
    if path.suffix == ".jsonl":
        yield "with NULs", whole[:20] + bytes(20) + whole[40:]
    if path.suffix not in (".json", ".npz"):
        return
    stored = json.loads(whole) if path.suffix == ".json" else dict(np.load(io.BytesIO(whole)))
    for key in rng.sample(sorted(stored), min(KEYS_A_FILE, len(stored))):
        rest, packed = {name: stored[name] for name in stored if name != key}, io.BytesIO()
        if path.suffix == ".json":
            packed.write(json.dumps(rest).encode())
        else:
            np.savez(packed, **rest)
        yield f"without {key}", packed.getvalue()


@pytest.mark.parametrize("name", READERS)
def test_the_answer_is_right_or_the_file_is_named(name, reset, capsys, monkeypatch):
    monkeypatch.setattr(sweep, "run_in_workers", lambda do, runs, _: ((r, do(r)) for r in runs))
    rng = random.Random(f"{os.environ.get('FC_TF_STRESS_SEED', 0)}/{name}")
    line, writes, reads, _ = READERS[name]
    paths = sorted(p for pattern in reads.split() for p in Path().glob(pattern) if p.is_file())
    cases = [(path, *damage) for path in paths for damage in damaged(path, rng)]

    def attempt():
        status = execute(line.split())
        printed, said = capsys.readouterr()
        scores = [text for text in printed.splitlines() if text.startswith("Target")]
        return status, said, content(writes.split()[0]) if writes else scores

    status, said, right = attempt()
    assert status == 0 and right and cases, said
    faults = []
    for path, damage, rest in cases:
        reset()
        path.write_bytes(rest)
        status, said, answer = attempt()
        # TensorFlow does not say which file of a SavedModel it could not read.
        is_graph = path.suffix == ".pb" or path.parent.name == "variables"
        culprit = str(path).removesuffix(path.name).removesuffix("variables/") if is_graph else path
        is_named = status == 2 and str(culprit).rstrip("/") in said.splitlines()[-1]
        if not (is_named or (status == 0 and answer == right)):
            faults.append(f"{path} {damage}: status {status}, {said[-300:]}")
    assert not faults, "\n".join(faults)
