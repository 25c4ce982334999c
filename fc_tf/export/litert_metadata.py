"""What MediaPipe and the other task libraries read in a .tflite file: its tensors' meaning.

Their own writer comes with OpenCV, so the few tables that we need are filled here, by the
positions of their fields in TensorFlow Lite's metadata_schema.fbs.
"""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np

from fc_tf.data.images.intensity import Window
from fc_tf.export import labels_text
from fc_tf.model.engines.litert import gain

NAME = "TFLITE_METADATA"
Labels = Mapping[str, Sequence[object]]
"""For each output in turn, the names of its values, if they have any."""

_FEATURE, _IMAGE = 1, 2
_RGB, _NORMALIZATION, _AXIS_LABELS = 1, 1, 2


def describe(labels: Labels, window: Window | None) -> bytes:
    builder = flatbuffers.Builder()

    def tensor(name: str, kind: int, properties: dict[int, Any], more: dict[int, Any]) -> Any:
        return {0: name, 3: {0: kind, 1: properties}, **more}

    processing = {}
    if window:  # MediaPipe has only 8-bit images, so it must spread them over the window.
        mean, deviation = np.array([[-window.low], [1]], np.float32) * gain(window)
        processing[4] = [{0: _NORMALIZATION, 1: {0: mean, 1: deviation}}]
    inputs = [tensor("images", _IMAGE, {0: _RGB}, processing)]
    outputs = [
        tensor(name, _FEATURE, {}, {6: [{0: _file(name), 2: _AXIS_LABELS}]} if names else {})
        for name, names in labels.items()
    ]
    builder.Finish(_built(builder, {0: "fc_tf", 3: [{2: inputs, 3: outputs}], 7: "1.0.0"}), b"M001")
    return bytes(builder.Output())


def append_labels(path: Path, labels: Labels) -> None:
    """The file is a zip archive too."""
    with zipfile.ZipFile(path, "a") as archive:
        for name, names in labels.items():
            if names:
                archive.writestr(zipfile.ZipInfo(_file(name)), labels_text(names))


def _file(output: str) -> str:
    return f"{output}.txt"


def _built(builder: flatbuffers.Builder, value: Any) -> int:
    """A string, floats, a list of tables, or a table: a dict by position, whose ints are bytes."""
    if isinstance(value, str):
        return int(builder.CreateString(value))
    if isinstance(value, np.ndarray):
        return int(builder.CreateNumpyVector(value))
    if isinstance(value, list):
        return int(builder.CreateVectorOfTables([_built(builder, one) for one in value]))
    offsets = {at: _built(builder, one) for at, one in value.items() if not isinstance(one, int)}
    builder.StartObject(max(value, default=-1) + 1)
    for position, field in value.items():
        if position in offsets:
            builder.PrependUOffsetTRelativeSlot(position, offsets[position], 0)
        else:
            builder.PrependUint8Slot(position, field, 0)
    return int(builder.EndObject())
