"""What the page is sent: plain values for JSON, and pictures."""

import io
from dataclasses import asdict
from typing import Any

import numpy as np
from PIL import Image

from fc_tf.data.images.resize import resize
from fc_tf.model import explain, familiarity
from fc_tf.model.head import Floats
from fc_tf.serve.review.library import Item
from fc_tf.serve.review.progress import running_accuracy
from fc_tf.serve.review.session import Session
from fc_tf.serve.review.sheet import Row, shown
from fc_tf.utils.errors import unknown
from fc_tf.utils.isolation import isolated_state
from fc_tf.utils.text import printable

SIDES = {"picture": 1280, "thumbnail": 256}
_CHOICES = _NEAREST = _RECENT = 5
_MAX_FOUND = 120

Json = dict[str, Any]


def status(session: Session) -> Json:
    labelled, library, learner = session.labelled(), session.library, session.learner
    is_learning = learner.is_learning  # Read first, so that it never ends ahead of `version`.
    done = [(library[one], row) for one, row in labelled.items() if library[one].name]
    skipped = sum(row.meaning is None for _, row in done)
    return {
        "folder": printable(library.source.root.name),
        "sheet": printable(session.sheet.name),
        "classes": list(map(shown, session.sheet.classes)),
        "skip": session.sheet.skip,
        "images": sum(bool(item.name) for item in library.items()),
        "unread": library.unread,
        "labelled": len(done) - skipped,
        "skipped": skipped,
        "recent": [_tile(session, *pair) for pair in done[: -_RECENT - 1 : -1]],
        "accuracy": running_accuracy(labelled),
        "trend": learner.trend and asdict(learner.trend),
        "is_learning": is_learning,
        "version": learner.snapshot.version,
        "problem": printable(learner.problem),
    }


def cards(session: Session, items: list[Item], chosen_by: str) -> list[Json]:
    """For each image, what the model makes of it."""
    if not items:
        return []
    model, labelled = session.learner.snapshot.model, session.labelled()
    features = _features(items)
    probabilities = model.require_head().probabilities(features).tolist()
    are_unfamiliar = (model.unfamiliarity(features) > familiarity.THRESHOLD).tolist()

    def choices(own: list[float]) -> list[Json]:
        best = np.argsort(np.negative(own), kind="stable")[:_CHOICES]
        return [{"label": shown(model.classes[at]), "probability": own[at]} for at in best]

    return [
        _tile(session, item, labelled.get(item.digest))
        | {"chosen_by": chosen_by, "choices": choices(own), "unfamiliar": is_unfamiliar}
        for item, own, is_unfamiliar in zip(items, probabilities, are_unfamiliar, strict=True)
    ]


def question(session: Session, item: Item, chosen_by: str) -> Json:
    """Its card, with the labelled images that are most like it."""
    model, labelled = session.learner.snapshot.model, session.labelled()
    known = [session.library[one] for one, row in labelled.items() if row.meaning is not None]
    if known := [one for one in known if one.name and one.digest != item.digest]:
        rows, _ = explain.nearest(model, _features([item])[0], _features(known), _NEAREST)
        known = [known[row] for row in rows]
    nearest = [_tile(session, one, labelled[one.digest]) for one in known]
    return cards(session, [item], chosen_by)[0] | {"nearest": nearest}


def found(session: Session, text: str) -> list[Json]:
    """The images whose name or class holds the text, the latest labelled first."""
    labelled, answers, tiles = session.labelled(), session.learner.snapshot.answers, []
    others = sorted(answers.keys() - labelled.keys(), key=lambda one: session.library[one].name)
    for digest in (*reversed(labelled), *others):
        tile = _tile(session, session.library[digest], labelled.get(digest))
        tile["predicted"] = "" if digest in labelled else answers[digest][0]
        words = "\n".join(tile[key] for key in ("name", "label", "predicted"))
        if tile["name"] and text.strip().casefold() in words.casefold():
            tiles.append(tile)
        if len(tiles) == _MAX_FOUND:
            break
    return tiles


def picture(session: Session, item: Item, side: int) -> bytes:
    small = Image.fromarray(session.library.pixels(item, side // 2))
    small.thumbnail((side, side))
    return _as_jpeg(small)


def heat_map(session: Session, item: Item, label: str) -> bytes:
    """The picture, and over it where the evidence for the class lies."""
    model = session.learner.snapshot.model
    if label not in (names := list(map(shown, model.classes))):
        raise unknown("class", label, names)
    pixels = session.library.pixels(item, model.preprocess.size)
    with isolated_state(progress=False):
        heat = explain.heat_map(model, resize(pixels, model.preprocess.size), names.index(label))
    return _as_jpeg(explain.overlay(pixels, heat))


def _as_jpeg(picture: Image.Image) -> bytes:
    """Only pixels leave the server: never a file's own bytes, nor its metadata."""
    picture.save(encoded := io.BytesIO(), "JPEG", quality=90, subsampling=0)
    return encoded.getvalue()


def _features(items: list[Item]) -> Floats:
    return np.array([item.features for item in items], np.float32)


def _tile(session: Session, item: Item, row: Row | None) -> Json:
    label = session.label_of(row)
    return {
        "id": f"{item.digest:016x}",
        "name": printable(item.name),
        "label": label,
        "is_corrected": bool(row and row.meaning is not None and row.model_said not in ("", label)),
    }
