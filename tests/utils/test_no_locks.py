"""Some network and FUSE file systems have neither `flock` nor `fsync`."""

import errno
import fcntl
import os
from pathlib import Path

import pytest
from release.make_fixtures import paint

from fc_tf.cli import execute
from fc_tf.utils.files import replacing

TRAIN = "--data_dir=photos --target=street --backbone=lenet --image_size=16 --steps=0 --probes=none"


@pytest.fixture(autouse=True)
def file_system(tmp_path, monkeypatch):
    def refusing(code):
        def refuse(*_):
            raise OSError(code, os.strerror(code))

        return refuse

    monkeypatch.setattr(fcntl, "flock", refusing(errno.ENOLCK))
    monkeypatch.setattr(os, "fsync", refusing(errno.EINVAL))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


def test_a_run_and_a_model_are_written():
    paint(Path())
    assert execute(f"train {TRAIN} --method=agg --run_dir=run".split()) == 0
    assert execute(["fit", "--model=run", "--images=photos/shop", "--out=model"]) == 0
    assert Path("model/saved_model.pb").exists() and not list(Path().rglob(".partial-*"))


def test_two_writers_at_once_do_not_mix_their_files():
    with replacing(Path("out")) as first:
        first.write_text("first")
        with replacing(Path("out")) as second:
            second.write_text("second")
    assert os.listdir() == ["out"] and Path("out").read_text() == "first"
