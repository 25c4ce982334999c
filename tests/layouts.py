"""Writers of the same labelled images in the layouts that other tools use."""

import csv
import io
import json
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple


class Item(NamedTuple):
    domain: str
    label: str
    split: str
    id: str

    def at(self, pattern):
        return pattern.format(**self._asdict())


def write(files, root, image):
    """`files` maps a path to its text, or to an item, whose bytes `image` gives."""
    for name, content in files.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else image(content))
    return root


def images(items, pattern):
    return {item.at(pattern): item for item in items}


def grouped(items, pattern):
    groups = defaultdict(list)
    for item in items:
        groups[item.at(pattern)].append(item)
    return groups.items()


def sheet(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def labels_of(items):
    return sorted({item.label for item in items})


def folders(pattern):
    return lambda items: images(items, pattern + "/{id}.png")


def roboflow(items):
    labels, name = labels_of(items), "{id}.rf.0123abcd.png"
    files = images(items, "{domain}/{split}/" + name)
    for path, own in grouped(items, "{domain}/{split}/_classes.csv"):
        rows = [[i.at(name), *(f" {int(i.label == label)}" for label in labels)] for i in own]
        files[path] = sheet([["filename", *labels], *rows])
    return files


def hugging_face_csv(items):
    rows = [[f"images/{item.id}.png", item.label, item.domain] for item in items]
    table = sheet([["file_name", "label", "domain"], *rows])
    return images(items, "images/{id}.png") | {"metadata.csv": table}


def hugging_face_lines(items):
    files = images(items, "{domain}/{split}/{id}.png")
    for path, own in grouped(items, "{domain}/{split}/metadata.jsonl"):
        records = ({"file_name": f"{item.id}.png", "label": item.label} for item in own)
        files[path] = "\n".join(map(json.dumps, records))
    return files


def isic(items):
    labels = [*labels_of(items), "UNK"]
    files = images(items, "{domain}/Training_Input/{id}.png")
    for path, own in grouped(items, "{domain}/Training_GroundTruth.csv"):
        rows = [[item.id, *(float(item.label == label) for label in labels)] for item in own]
        files[path] = sheet([["image", *labels], *rows])
    return files


def kaggle(items):
    """Ids with no extension, and an unlabelled test set with a sample submission."""
    rows = [[item.id, item.label, item.domain] for item in items]
    return images(items, "train_images/{id}.png") | {
        "train.csv": sheet([["image_id", "diagnosis", "site"], *rows]),
        "sample_submission.csv": sheet([["image_id", "diagnosis"], *([i.id, 0] for i in items)]),
    }


def tiny_imagenet(items):
    files = images(
        [i for i in items if i.split != "val"], "{domain}/{split}/{label}/images/{id}.png"
    )
    held = [item for item in items if item.split == "val"]
    for path, own in grouped(held, "{domain}/val/val_annotations.txt"):
        files[path] = sheet([[f"{i.id}.png", i.label, 0, 0, 63, 63] for i in own], delimiter="\t")
    return files | images(held, "{domain}/val/images/{id}.png")


def json_list(items):
    records = [
        {"path": f"images/{i.id}.png", "label": i.label, "domain": i.domain, "split": i.split}
        for i in items
    ]
    return images(items, "images/{id}.png") | {"images.json": json.dumps(records, indent=1)}


def json_mapping(items):
    files = images(items, "{domain}/{id}.png")
    for path, own in grouped(items, "{domain}/labels.json"):
        files[path] = json.dumps({f"{item.id}.png": item.label for item in own})
    return files


def coco(items):
    labels = labels_of(items)
    files = images(items, "{domain}/{split}/{id}.png")
    for path, own in grouped(items, "{domain}/{split}/_annotations.coco.json"):
        content = {
            "categories": [{"id": n, "name": label} for n, label in enumerate(labels)],
            "images": [{"id": n, "file_name": f"{item.id}.png"} for n, item in enumerate(own)],
            "annotations": [
                {"image_id": n, "category_id": labels.index(i.label)} for n, i in enumerate(own)
            ],
        }
        files[path] = json.dumps(content)
    return files


def lists(items):
    files = images(items, "{domain}/{id}.png")
    for path, own in grouped(items, "{domain}_{split}.txt"):
        files[path] = "".join(item.at("{domain}/{id}.png {label}\n") for item in own)
    return files


_UPLOAD = "upload/1/0a1b2c3d-{id}.png"


def label_studio_csv(items):
    rows = [[1, item.label, item.domain, item.at("/data/" + _UPLOAD)] for item in items]
    table = sheet([["annotator", "choice", "site", "image"], *rows])
    return images(items, _UPLOAD) | {"export.csv": table}


def label_studio_json(items):
    tasks = [
        {
            "id": number,
            "data": {"image": item.at("/data/" + _UPLOAD), "site": item.domain},
            "annotations": [{"result": [{"value": {"choices": [item.label]}}]}],
        }
        for number, item in enumerate(items)
    ]
    return images(items, "{id}.png") | {"export.json": json.dumps(tasks)}


WITH_SPLITS = {
    "split_below": folders("{domain}/{split}/{label}"),
    "split_above": folders("{split}/{domain}/{label}"),
    "split_last": folders("{domain}/{label}/{split}"),
    "wrapped_splits": folders("{domain}/images/{split}/{label}/images"),
    **{
        w.__name__: w for w in (roboflow, hugging_face_lines, tiny_imagenet, json_list, coco, lists)
    },
}
WITHOUT_SPLITS = {
    "plain": folders("{domain}/{label}"),
    "office31": folders("{domain}/images/{label}"),
    "repeated_level": folders("{domain}/{domain}/{label}"),
    "batches": folders("{domain}/{label}/batch1"),
    **{w.__name__: w for w in (hugging_face_csv, isic, kaggle, json_mapping)},
    **{w.__name__: w for w in (label_studio_csv, label_studio_json)},
}
LAYOUTS = WITH_SPLITS | WITHOUT_SPLITS
