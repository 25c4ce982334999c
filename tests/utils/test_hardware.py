import ctypes.util
import importlib.util

import pytest
import tensorflow as tf

from fc_tf.utils import hardware


@pytest.mark.parametrize(
    ("library", "devices", "is_usable"),
    [("m", ["GPU:0"], True), ("m", [], False), ("", ["GPU:0"], False)],
)
def test_the_systems_cuda_counts_if_tensorflow_can_load_it(
    library, devices, is_usable, monkeypatch
):
    """The maths library stands in for cuDNN."""
    found = ctypes.util.find_library(library) if library else "libabsent.so"
    monkeypatch.setattr(hardware, "_CUDNN", found)
    monkeypatch.setattr(hardware, "has_gpu", lambda: True)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: devices)
    assert hardware.has_usable_gpu() == is_usable
