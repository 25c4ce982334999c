"""The records of label files that are not laid out as tables, whichever tool wrote them."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from fc_tf.data.classes import name_key
from fc_tf.data.images.formats import SUFFIXES
from fc_tf.data.readers.names import PATH_NAMES, SPLITS

Records = dict[int, dict[str, Any]]
"""Each under its number in the file."""

_YOLO_LINE = re.compile(r"^(\d+)(?: +[-\d.e]+){4,} *$", re.M)


def from_json(text: str, check_count: Callable[[int], None]) -> tuple[Records, str]:
    """Of JSON or JSON Lines, with what their numbers count."""
    try:
        content = json.loads(text)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise
        check_count(text.strip().count("\n") + 1)
        items, unit = _lines(text), "line"
    else:
        listed = _records_in(content) if isinstance(content, dict) else content
        listed = listed if isinstance(listed, list) else []
        check_count(len(listed))
        items, unit = dict(enumerate(listed, 1)), "record"
    records = {number: _keyed(item) for number, item in items.items()}
    _number_one_hot_lists(list(records.values()))
    return records, unit


def from_xml(text: str) -> Records:
    """CVAT's and dlib's: an `<image>` with attributes, around tags or shapes that have a label."""
    return {
        number: {**image.attrib, "label": _once(part.get("label") for part in image.iter())}
        for number, image in enumerate(ElementTree.fromstring(text).iter("image"), 1)
    }


def labels_in_sidecar(file: Path) -> list[str]:
    """Of a file about one image: Pascal VOC's XML, LabelMe's JSON, YOLO's lines, or one word."""
    try:
        text = file.read_text(encoding="utf-8-sig").strip()
        if text.startswith("<"):
            return _once(name.text for name in ElementTree.fromstring(text).iterfind("object/name"))
        if text.startswith("{"):
            content = json.loads(text)
            return _once(shape.get("label") for shape in content.get("shapes", [content]))
    except (OSError, ValueError, SyntaxError, TypeError, AttributeError, RecursionError):
        return []  # Its image is then named among those that have no label.
    return _once(_YOLO_LINE.findall(text) or re.findall(r"\A\w+\Z", text))


def as_text(value: Any) -> str:
    """A value as a CSV file's cell would hold it."""
    if isinstance(value, list) and len(value) < 2:
        value = value[0] if value else None
    if isinstance(value, dict):  # Hugging Face's image feature, or a box.
        value = value.get("path", value.get("label", value))
    if isinstance(value, list | dict):
        return json.dumps(value, default=str)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if value is None or (isinstance(value, float) and value != value):
        return ""
    return json.dumps(value) if isinstance(value, bool) else str(value).strip()


def _once(labels: Iterable[Any]) -> list[Any]:
    return [label for label in dict.fromkeys(labels) if label is not None]


def _lines(text: str) -> dict[int, Any]:
    items = {}
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                items[number] = json.loads(line)
        except json.JSONDecodeError as error:
            error.lineno = number
            raise
    return items


def _records_in(content: dict[str, Any]) -> list[Any]:
    """Of a file that is one object."""
    lists = {key: value for key, value in content.items() if isinstance(value, list) and value}
    if _is_task(content):
        return [content]
    if {"images", "annotations", "categories"} <= lists.keys():
        return _coco(content)
    if "classes" in content and isinstance(content.get("labels"), dict):
        return _fiftyone(content)
    if lists and all(key.lower() in SPLITS for key in lists):
        return [_with_split(item, split) for split, items in lists.items() for item in items]
    if nested := [items for items in lists.values() if isinstance(items[0], dict | list)]:
        return max(nested, key=len)
    if not set(map(name_key, content)).isdisjoint(PATH_NAMES):
        return _by_column(content)
    is_by_class = not any(key.lower().endswith(SUFFIXES) for key in content)
    if is_by_class and any(
        len(items) > 1 and isinstance(items[0], str) for items in lists.values()
    ):
        return [{"image": image, "label": label} for label, own in lists.items() for image in own]
    return [
        {"image": image, **(value if isinstance(value, dict) else {"label": value})}
        for image, value in content.items()
    ]


def _by_column(content: dict[str, Any]) -> list[dict[str, Any]]:
    """As pandas writes a table. If they are no columns, the object is one record."""
    if not all(isinstance(column, dict | list) for column in content.values()):
        return [content]
    columns = (list(c.values()) if isinstance(c, dict) else c for c in content.values())
    return [dict(zip(content, row, strict=True)) for row in zip(*columns, strict=True)]


def _coco(content: dict[str, Any]) -> list[dict[str, Any]]:
    try:
        names = {category["id"]: category["name"] for category in content["categories"]}
        labels = defaultdict(set)
        for annotation in content["annotations"]:
            labels[annotation["image_id"]].add(names[annotation["category_id"]])
        return [{**image, "category": sorted(labels[image["id"]])} for image in content["images"]]
    except (TypeError, KeyError):
        return content["images"]


def _fiftyone(content: dict[str, Any]) -> list[dict[str, Any]]:
    classes = content["classes"] if isinstance(content["classes"], list) else []
    names = {str(number): name for number, name in enumerate(classes)}
    labels = {id_: as_text(v) for id_, v in content["labels"].items()}
    return [{"image": id_, "label": names.get(label, label)} for id_, label in labels.items()]


def _with_split(item: Any, split: str) -> Any:
    if isinstance(item, list):
        return [*item, split]
    return {"split": split, **(item if isinstance(item, dict) else {"image": item})}


def _is_task(record: dict[str, Any]) -> bool:
    """Label Studio's."""
    return isinstance(record.get("data"), dict) and "annotations" in record


def _keyed(item: Any) -> dict[str, Any]:
    if not isinstance(item, dict):
        cells = item if isinstance(item, list) else [item]
        return {str(number): cell for number, cell in enumerate(cells, 1)}
    return {**item["data"], "choice": _choices(item["annotations"])} if _is_task(item) else item


def _choices(annotations: Any) -> list[Any]:
    """Those of a task, each once."""
    try:
        results = (r for one in annotations if not one.get("was_cancelled") for r in one["result"])
        choices = (choice for result in results for choice in result["value"].get("choices", ()))
        return _once(choices)
    except (TypeError, KeyError, AttributeError):
        return []


def _number_one_hot_lists(records: list[dict[str, Any]]) -> None:
    """Where a key is always like `[0, 1, 0]`, it becomes the position of the 1."""

    def is_one_hot(value: Any) -> bool:
        return isinstance(value, list) and value.count(0) == len(value) - 1 > 0 and 1 in value

    for key in list(records[0]) if records else ():
        if all(is_one_hot(record.get(key)) for record in records):
            for record in records:
                record[key] = record[key].index(1)
