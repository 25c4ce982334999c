"""A model's folder: a SavedModel, and beside it what lets fc_tf read it without TensorFlow."""

import dataclasses
import io
import math
import os
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fc_tf import migrations
from fc_tf.backbones.entry import Tensors
from fc_tf.data.images.preprocess import Preprocess
from fc_tf.model.card import Card
from fc_tf.model.encoder import Encoder, Weights
from fc_tf.model.exemplars import Exemplars
from fc_tf.model.head import AdaptedHead, LinearHead
from fc_tf.model.model import REPORT_FORMAT, Model
from fc_tf.utils.errors import UserError
from fc_tf.utils.files import check_format, naming_damage, read_json, write_json, write_text
from fc_tf.utils.isolation import isolated_state, load_tensorflow
from fc_tf.utils.outputs import CARD, TO_LABEL, Output
from fc_tf.utils.sheets import write_sheet

FORMAT = 2
REVIEW = ".review.html"

_HEAD_FORMAT = 1
_DATA = Path("variables", "variables.data-00000-of-00001")
_PLACES, _HEAD, _ORIGIN, _EXEMPLARS = (
    CARD.with_name(f"fc_tf_{name}")
    for name in ("weights.json", "head.npz", "head_origin.npz", "exemplars.npz")
)


def save(model: Model, out: Output) -> None:
    """Writes the folder, and beside it the page that has the user's pictures."""
    with out.writing() as folder:
        write(model, folder)
    if model.review:
        write_text(Path(f"{out.path}{REVIEW}"), model.review)


def write(model: Model, folder: Path, reports: bool = True, for_serving: bool = False) -> None:
    """Fills a scratch folder."""
    load_tensorflow()
    from fc_tf.model import saved_model

    places = saved_model.write(model, folder, folder / _DATA, for_serving)
    stored = {"format": FORMAT, "bytes": (folder / _DATA).stat().st_size, "weights": places}
    write_json(folder / _PLACES, stored, indent=None)
    if model.head:
        _write_head(folder / _HEAD, model.head)
    if isinstance(model.head, AdaptedHead):
        _write_head(folder / _ORIGIN, model.head.origin)
    if model.exemplars:
        model.exemplars.write(folder / _EXEMPLARS)
    description = {
        "format": FORMAT,
        **model.card.to_json(),
        "image_size": model.preprocess.size,
        "preprocess": model.preprocess.to_json(),
        "engine": model.engine,
        "encoders": [encoder.to_json() for encoder in model.encoders],
        "checksums": _checksums(folder),
    }
    write_json(folder / CARD, description)
    if reports:
        _write_reports(model, folder)


def is_model(folder: Path) -> bool:
    return (folder / CARD).is_file()


def read(folder: Path) -> Model:
    """All of one model, even if another takes its place meanwhile or afterwards."""
    while True:
        version = folder.stat()
        try:
            model = _read(folder)
        except UserError:
            if os.path.samestat(version, folder.stat()):
                raise
        else:
            if os.path.samestat(version, folder.stat()):
                return model


def pack(model: Model) -> bytes:
    """A pickle is the saved folder, zipped: it needs no download, and outlives a release."""
    packed = io.BytesIO()
    with isolated_state(), tempfile.TemporaryDirectory() as folder:
        write(model, Path(folder))
        with zipfile.ZipFile(packed, "w") as archive:
            for path in Path(folder).rglob("*"):
                archive.write(path, path.relative_to(folder))
    return packed.getvalue()


def unpack(packed: bytes) -> Model:
    """Stored pickles name this function."""
    with isolated_state(), tempfile.TemporaryDirectory() as folder:
        zipfile.ZipFile(io.BytesIO(packed)).extractall(folder)
        return read(Path(folder))


def _read(folder: Path) -> Model:
    content, path = read_json(folder / CARD, FORMAT), folder / "report.html"
    page = path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""
    has_report = (folder / "report.json").exists()
    report = read_json(folder / "report.json", REPORT_FORMAT) if has_report else {}
    head, review = _read_head(folder / _HEAD), ""
    with naming_damage(folder / CARD):
        if content["format"] < FORMAT:
            content, stored_head = migrations.model_card(folder, content)
            head = head or (stored_head and LinearHead(*stored_head))
            report, page, review = migrations.model_reports(report, page)
            find: Any = Weights.of
        else:
            for name, _ in content["checksums"].items() ^ _checksums(folder).items():
                raise _damaged((folder / CARD).with_name(name))
            find = _StoredWeights(folder).find
        if head and (origin := _read_head(folder / _ORIGIN)):
            head = AdaptedHead.of(head, origin)
        return Model(
            Preprocess.from_json(content["preprocess"]),
            tuple(Encoder.from_json(one, find) for one in content["encoders"]),
            head,
            Card.from_json(content),
            Exemplars.read(folder / _EXEMPLARS),
            report,
            page,
            review,
            content["engine"],
        )


class _StoredWeights:
    """Holds the file open, so that its weights can still be read once it is moved or deleted."""

    def __init__(self, folder: Path) -> None:
        self.folder, stored = folder, read_json(folder / _PLACES, FORMAT)
        self.places = stored["weights"]
        try:
            self.descriptor = os.open(folder / _DATA, os.O_RDONLY)
        except FileNotFoundError:
            raise _damaged(folder / _DATA) from None
        weakref.finalize(self, os.close, self.descriptor)
        if os.fstat(self.descriptor).st_size != stored["bytes"]:
            raise _damaged(folder / _DATA)

    def find(self, digest: str) -> Weights:
        places = self.places[digest]
        return Weights(digest, lambda: self._read(places))

    def _read(self, places: Mapping[str, Any]) -> Tensors:
        tensors = {}
        for name, (offset, dtype, shape, checksum) in places.items():
            size = math.prod(shape) * np.dtype(dtype).itemsize
            content = os.pread(self.descriptor, size, offset)
            if zlib.crc32(content) != checksum:
                raise _damaged(self.folder / _DATA)
            tensors[name] = np.frombuffer(content, dtype).reshape(shape)
        return tensors


def _checksums(folder: Path) -> dict[str, int]:
    """They tie the parts to the card, so that a half-finished copy is never taken for a model."""
    parts = (folder / part for part in (_PLACES, _HEAD, _ORIGIN, _EXEMPLARS))
    return {path.name: zlib.crc32(path.read_bytes()) for path in parts if path.exists()}


def _damaged(file: Path) -> UserError:
    return UserError(f"{file} is incomplete or damaged; copy or export the model again")


def _write_reports(model: Model, folder: Path) -> None:
    write_json(folder / "report.json", model.report)
    if model.page:
        write_text(folder / "report.html", model.page)
    if "to_label" in model.findings:
        asked = [(one["path"], "", one["predicted"]) for one in model.findings["to_label"]]
        rows = [row for row in asked if row[0]]  # An image in memory has no path.
        write_sheet(folder / TO_LABEL, ["path", "label", "predicted"], rows)


def _write_head(path: Path, head: LinearHead) -> None:
    arrays = {field.name: getattr(head, field.name) for field in dataclasses.fields(LinearHead)}
    np.savez(path, format=_HEAD_FORMAT, **arrays)


def _read_head(path: Path) -> LinearHead | None:
    if not path.exists():
        return None
    with naming_damage(path), np.load(path) as file:
        check_format(path, file["format"].item(), _HEAD_FORMAT)
        return LinearHead(file["centre"], file["kernel"], file["bias"], bool(file["unit_length"]))
