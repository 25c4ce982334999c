import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from release.make_fixtures import paint
from stress.commands import SET_UP

HERE = Path(__file__).parent


@pytest.fixture(scope="package")
def folder(tmp_path_factory):
    """Runs store absolute paths, so every test works at this one."""
    return tmp_path_factory.mktemp("stress") / "work"


@pytest.fixture(scope="package")
def launch(folder):
    """Runs jobs at once, each in a process of its own, and returns how each ended."""
    with subprocess.Popen(
        [sys.executable, HERE / "launcher.py"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": str(HERE.parents[1])},
        text=True,
    ) as launcher:

        def run(*jobs):
            listed = [{**job, "folder": str(folder)} for job in jobs]
            print(json.dumps(listed), file=launcher.stdin, flush=True)
            return json.loads(launcher.stdout.readline())

        yield run


@pytest.fixture(scope="package")
def sound(folder, launch):
    """A folder of sound runs, models and earlier outputs."""
    paint(folder)
    for command in SET_UP:
        (end,) = launch({"command": command})
        assert end["status"] == 0, end["said"]
    with contextlib.chdir(folder):
        shutil.copytree("run", "stopped", ignore=shutil.ignore_patterns("result.json"))
        shutil.copytree("model", "out")
        shutil.rmtree("cache")
        for suffix in ("csv", "json", "npz"):
            Path(f"out.{suffix}").write_text("old")
        for report in Path("study").glob("report.*"):
            report.write_text(report.read_text() + "\n")
    return shutil.copytree(folder, folder.with_name("sound"))


@pytest.fixture
def reset(folder, sound, monkeypatch):
    """Puts the working folder back as it was, with an empty cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
    monkeypatch.chdir(folder)

    def restore():
        for path in folder.iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        shutil.copytree(sound, folder, dirs_exist_ok=True)

    restore()
    return restore
