"""Importing TensorFlow without its banner, which its own log level cannot turn off."""

import importlib
import os
import sys


def load_tensorflow() -> None:
    if "tensorflow" in sys.modules:
        return
    sys.stderr.flush()
    terminal = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        importlib.import_module("tensorflow").get_logger().setLevel("ERROR")
    finally:
        os.dup2(terminal, 2)
        os.close(terminal)
