import json
from pathlib import Path

import pytest

from fc_tf.cli import execute


def run(command):
    assert execute(command.split()) == 0


def read(path):
    return json.loads(Path(path).read_text())


def assert_holds(new, old):
    """Every old value is still there; later releases may add more."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert_holds(new[key], value)
    elif isinstance(old, list):
        assert len(new) == len(old)
        for pair in zip(new, old, strict=True):
            assert_holds(*pair)
    else:
        assert new == (pytest.approx(old) if isinstance(old, float) else old)


def holds(new, old):
    try:
        assert_holds(new, old)
    except AssertionError:
        return False
    return True


def report_anew(study):
    """The release's reports may be replaced, and what is read afterwards is none of them."""
    run(f"report --study_dir={study}")
    for path in Path("study").glob("report.*"):
        path.unlink()
    run(f"report --study_dir={study}")
    return read("study/report.json")
