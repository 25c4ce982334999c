import logging
import zlib

import numpy as np
import pytest
from PIL import Image

from fc_tf.training.resolve import make_config


@pytest.fixture
def draw():
    """Writes a small image, whose pixels depend on its path unless a seed is given."""

    def write(path, seed=None):
        seed = zlib.crc32("/".join(path.parts[-4:]).encode()) if seed is None else seed
        pixels = np.random.default_rng(seed).integers(0, 256, (16, 16, 3), np.uint8)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path, "PNG")
        return pixels

    return write


@pytest.fixture
def tree(tmp_path, draw):
    """Fills folders such as `photo/cat` with images, and returns the folder above them."""

    def fill(*folders, count=4, root=tmp_path / "data"):
        for folder in folders:
            for index in range(count):
                draw(root / folder / f"{index}.png")
        return root

    return fill


@pytest.fixture
def configure(tmp_path):
    def make(data_dir, **settings):
        defaults = {"backbone": "lenet", "image_size": 16, "cache_dir": tmp_path / "cache"}
        return make_config({"dataset": "folder", "data_dir": data_dir, **defaults, **settings})

    return make


@pytest.fixture
def log(caplog, monkeypatch):
    """What the package logs, even after the command line has redirected its logger."""
    logger = logging.getLogger("fc_tf")
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logger, "propagate", True)
    caplog.set_level(logging.INFO, "fc_tf")
    return caplog
