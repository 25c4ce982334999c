"""A model's folder: a SavedModel, and beside it what lets fc_tf read it without TensorFlow."""

import dataclasses
import hashlib
import io
import json
import os
import tempfile
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

import fc_tf
from fc_tf import migrations
from fc_tf.data.images.preprocess import Preprocess
from fc_tf.model import backbone_files, engines
from fc_tf.model.backbone_files import DATA, GRAPH, INDEX, MANIFEST, BackboneFiles, StoredWeights
from fc_tf.model.card import Card
from fc_tf.model.encoder import Encoder, Weights
from fc_tf.model.exemplars import Exemplars
from fc_tf.model.head import AdaptedHead, LinearHead
from fc_tf.model.model import REPORT_FORMAT, Model
from fc_tf.utils.errors import UserError
from fc_tf.utils.files import check_format, naming_damage, read_json, write_json, write_text
from fc_tf.utils.isolation import isolated_state, load_tensorflow
from fc_tf.utils.outputs import CARD, TO_CHECK, TO_LABEL, Output
from fc_tf.utils.sheets import write_sheet

FORMAT = 2
REVIEW = ".review.html"

_HEAD_FORMAT = 1
_GRAPH_FORMAT = 1
"""Raise it when `saved_model` traces another graph, so that no earlier one is reused."""
_HEAD, _ORIGIN, _EXEMPLARS, _PROTOTYPES = _PARTS = [
    CARD.with_name(f"fc_tf_{name}")
    for name in ("head.npz", "head_origin.npz", "exemplars.npz", "prototypes.npy")
]


def save(model: Model, out: Output) -> None:
    """Writes the folder, and beside it the page that has the user's pictures."""
    with out.writing() as folder:
        write(model, folder)
    if model.review:
        write_text(Path(f"{out.path}{REVIEW}"), model.review)


def write(model: Model, folder: Path, reports: bool = True, for_serving: bool = False) -> None:
    """Fills a scratch folder. Without `reports` it is an export, which holds no engine's files."""
    (folder / CARD).parent.mkdir(parents=True, exist_ok=True)
    _write_saved_model(model, folder, not reports, for_serving)
    if model.head:
        _write_head(folder / _HEAD, model.head)
    if isinstance(model.head, AdaptedHead):
        _write_head(folder / _ORIGIN, model.head.origin)
    if model.exemplars:
        model.exemplars.write(folder / _EXEMPLARS)
    if model.prototypes is not None:
        np.save(folder / _PROTOTYPES, model.prototypes)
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
        write_reports(model, folder)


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


def _write_saved_model(model: Model, folder: Path, is_export: bool, for_serving: bool) -> None:
    """A backbone that was saved before is linked from there, and then TensorFlow is not needed."""
    from fc_tf.model import constants  # Reading a model should not wait for protobuf.

    key, weights = _graph_key(model, for_serving), model.encoders[0].weights
    own = weights.files if isinstance(weights, StoredWeights) else None
    earlier = list(filter(None, [own, BackboneFiles.cached(model.cache, key)]))
    shared: dict[str, int | None] = {}
    for files in (one for one in earlier if one.graph_key == key):
        graph, index = files.read(GRAPH), files.read(INDEX)
        if graph and index and (checksum := files.share(DATA, folder)):
            (folder / GRAPH).write_bytes(constants.fill(graph, model))
            (folder / INDEX).write_bytes(index)
            shared[DATA], places, blank_graph = checksum, files.places, None
            break
    else:
        load_tensorflow()
        from fc_tf.model import saved_model

        places, blank_graph = saved_model.write(model, folder, for_serving)
    conversions = (
        {} if is_export else engines.conversions(model.encoders, model.engine, model.cache)
    )
    for name, convert in conversions.items():
        shared[name] = next(filter(None, (files.share(name, folder) for files in earlier)), None)
        if shared[name] is None:
            (folder / name).write_bytes(convert())
    backbone_files.write_manifest(folder, key, places, shared)
    if blank_graph and not is_export:
        backbone_files.keep(model.cache, folder, blank_graph)


def _graph_key(model: Model, for_serving: bool) -> str:
    """Equal for models whose SavedModels differ in their `constants` alone."""
    encoders = [(one.key, one.tuned and one.tuned.digest) for one in model.encoders]
    traced = encoders, model.preprocess.to_json(), model.head is None, for_serving
    text = json.dumps([fc_tf.__version__, _GRAPH_FORMAT, *traced])
    return hashlib.sha256(text.encode()).hexdigest()[:32]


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
                raise backbone_files.damaged((folder / CARD).with_name(name))
            find = BackboneFiles(folder).weights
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
            prototypes=np.load(folder / _PROTOTYPES) if (folder / _PROTOTYPES).exists() else None,
        )


def _checksums(folder: Path) -> dict[str, int]:
    """They tie the parts to the card, so that a half-finished copy is never taken for a model."""
    parts = (folder / part for part in (MANIFEST, *_PARTS))
    return {path.name: zlib.crc32(path.read_bytes()) for path in parts if path.exists()}


def write_reports(model: Model, folder: Path) -> None:
    write_json(folder / "report.json", model.report)
    if model.page:
        write_text(folder / "report.html", model.page)
    if "to_label" in model.findings:
        asked = [(one["path"], "", one["predicted"]) for one in model.findings["to_label"]]
        rows = [row for row in asked if row[0]]  # An image in memory has no path.
        write_sheet(folder / TO_LABEL, ["path", "label", "predicted"], rows)
    if "to_check" in model.findings:
        sample = [(one["path"], one["label"]) for one in model.findings["to_check"] if one["path"]]
        write_sheet(folder / TO_CHECK, ["path", "label"], sample)


def _write_head(path: Path, head: LinearHead) -> None:
    arrays = {field.name: getattr(head, field.name) for field in dataclasses.fields(LinearHead)}
    np.savez(path, format=_HEAD_FORMAT, **arrays)


def _read_head(path: Path) -> LinearHead | None:
    if not path.exists():
        return None
    with naming_damage(path), np.load(path) as file:
        check_format(path, file["format"].item(), _HEAD_FORMAT)
        return LinearHead(file["centre"], file["kernel"], file["bias"], bool(file["unit_length"]))
