"""Whatever befalls a command, each output is the old one or the new one, and whole.

FC_TF_STRESS_SEED chooses other moments and sizes.
"""

import os
import random
import signal
from pathlib import Path

import pytest
from stress.commands import WRITERS, content

from fc_tf.cli import COMMANDS
from fc_tf.utils.files import PARTIAL


def files():
    """TensorBoard names its files after the time, and a cache may hold more or less."""
    found = (path for path in Path().rglob("*") if path.is_file())
    loose = {"tensorboard", "cache"}
    return {path for path in found if PARTIAL in str(path) or not loose & set(path.parts)}


def test_every_command_is_tried():
    tried = {command.line.split()[0] for command in WRITERS.values()}
    assert COMMANDS.keys() - tried == {"serve"}  # It runs until it is stopped: see tests/serve.


@pytest.mark.parametrize("name", WRITERS)
def test_a_kill_a_full_disk_and_a_rival_leave_nothing_half_written(name, launch, reset):
    rng = random.Random(f"{os.environ.get('FC_TF_STRESS_SEED', 0)}/{name}")
    job, outputs = {"command": WRITERS[name].line}, WRITERS[name].writes.split()
    old = list(map(content, outputs))
    (undisturbed,) = launch(job)
    assert undisturbed["status"] == 0, undisturbed["said"]
    new, expected_files = list(map(content, outputs)), files()
    assert new != old
    # So that no moment is left to chance: an output changes only by a rename, which is whole.
    in_place = map(Path, undisturbed["in_place"])
    assert not [path for path in in_place for out in outputs if path.is_relative_to(out)]
    written = [path for path in expected_files for out in outputs if path.is_relative_to(out)]
    # A link takes no room.
    largest = max(path.stat().st_size for path in written if path.stat().st_nlink == 1)
    reset()

    def check_whole():
        for output, *whole in zip(outputs, old, new, strict=True):
            assert content(output) in whole, output

    (end,) = launch(job | {"most_bytes": rng.randrange(1, largest)})
    assert end["status"] in (1, 2) and "space" in end["said"].splitlines()[-1], end["said"]
    assert "Traceback" not in end["said"], end["said"]
    check_whole()

    def kill_and_finish(moment, *jobs):
        reset()
        (end,) = launch(job | {"kill_at": moment})
        assert end["status"] == -signal.SIGKILL, end["said"]
        check_whole()
        ends = launch(*jobs)
        assert any(end["status"] == 0 for end in ends), ends[0]["said"]
        for end in ends:
            assert end["status"] == 0 or "in use by another process" in end["said"], end["said"]
        assert list(map(content, outputs)) == new
        assert files() == expected_files, f"after a kill at change {moment}"

    moments = range(1, undisturbed["changes"] + 1)
    # An even draw would seldom meet the last few, when the outputs are put in place.
    kill_and_finish(rng.choice(rng.choice([moments, moments, moments[-6:]])), job, job)
    for milestone in WRITERS[name].milestones.split():
        kill_and_finish(undisturbed["renamed"][milestone] + 1, job)
