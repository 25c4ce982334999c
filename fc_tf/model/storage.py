"""A model's folder: the SavedModel, and beside it what fc_tf can read without TensorFlow."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from fc_tf.export import export
from fc_tf.model.card import read_card, write_card
from fc_tf.model.exemplars import Exemplars
from fc_tf.model.extractor import StoredExtractor
from fc_tf.model.feature_cache import FeatureCache
from fc_tf.model.head import AdaptedHead, GraphHead, Head, LinearHead
from fc_tf.utils.files import check_format, naming_damage, read_json, write_json, write_text
from fc_tf.utils.outputs import CARD, TO_LABEL
from fc_tf.utils.sheets import write_sheet

if TYPE_CHECKING:
    from fc_tf.model.model import Model

T = TypeVar("T", LinearHead, Exemplars)

REPORT_FORMAT = 1
_ARRAYS_FORMAT = 1
_HEAD = CARD.with_name("fc_tf_head.npz")
_ORIGIN = CARD.with_name("fc_tf_head_origin.npz")
_EXEMPLARS = CARD.with_name("fc_tf_exemplars.npz")


def write(model: "Model", folder: Path, reports: bool = True, format: str = "savedmodel") -> None:
    """Fills a scratch folder."""
    export(model, format, folder)
    card = dataclasses.replace(model.card, extractor=model.extractor.identity)
    write_card(folder, card, model.preprocess)
    if linear := model.head and model.head.linear():
        _write_arrays(folder / _HEAD, linear)
    if isinstance(model.head, AdaptedHead):
        _write_arrays(folder / _ORIGIN, model.head.origin)
    if model.exemplars:
        model.exemplars.write(folder / _EXEMPLARS)
    if reports:
        write_json(folder / "report.json", model.report)
    if reports and model.page:
        write_text(folder / "report.html", model.page)
    if reports and "to_label" in model.findings:
        asked = [(one["path"], "", one["predicted"]) for one in model.findings["to_label"]]
        rows = [row for row in asked if row[0]]  # An image in memory has no path.
        write_sheet(folder / TO_LABEL, ["path", "label", "predicted"], rows)


def read(folder: Path, cache: FeatureCache, at_once: bool = False) -> "Model":
    """Unless `at_once`, the network is read when it is first needed, if ever."""
    from fc_tf.model.model import Model

    card, preprocess = read_card(folder)
    extractor = StoredExtractor(folder, card.extractor)
    head: Head | None = _read_arrays(folder / _HEAD, LinearHead)
    if isinstance(head, LinearHead) and (origin := _read_arrays(folder / _ORIGIN, LinearHead)):
        head = AdaptedHead.of(head, origin)
    if card.classes and head is None:
        head = GraphHead(lambda: extractor.saved_model.classifier)
    if at_once:
        _ = extractor.identity, extractor.traced
    report, page = folder / "report.json", folder / "report.html"
    return Model(
        preprocess,
        extractor,
        head,
        card,
        Exemplars.read(folder / _EXEMPLARS),
        read_json(report, REPORT_FORMAT) if report.exists() else {},
        page.read_text(encoding="utf-8", errors="replace") if page.exists() else "",
        cache=cache,
    )


def _write_arrays(path: Path, record: LinearHead | Exemplars) -> None:
    arrays = {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    arrays.pop("origin", None)  # It has a file of its own.
    np.savez(path, format=_ARRAYS_FORMAT, **arrays)


def _read_arrays(path: Path, kind: type[T]) -> T | None:
    if not path.exists():
        return None
    with naming_damage(path), np.load(path) as file:
        arrays: dict[str, Any] = {k: v if v.ndim else v.item() for k, v in file.items()}
        check_format(path, arrays.pop("format"), _ARRAYS_FORMAT)
        return kind(**{field.name: arrays[field.name] for field in dataclasses.fields(kind)})
