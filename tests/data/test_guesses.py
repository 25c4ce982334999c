"""Data as other tools and public data sets save it is read right, or says why it cannot be."""

import itertools
import json
import re
from pathlib import Path

import layouts
import pandas as pd
import pytest
from layouts import Item, images

from fc_tf.data.config import DataConfig
from fc_tf.data.readers import find_domains
from fc_tf.utils.errors import UserError
from fc_tf.utils.sheets import write_sheet

LABELS = ("cat", "dog", "owl")
PLACES = itertools.product(("art", "photo"), LABELS, ("train",) * 6 + ("test",) * 2)
ALL = [Item(*place, f"{number:04d}") for number, place in enumerate(PLACES, 100)]
ONE = [item for item in ALL if item.domain == "art"]
TRAIN, TEST = ([item for item in ONE if item.split == split] for split in ("train", "test"))
FLAT, CLASSES = images(ONE, "images/{id}.jpg"), images(ONE, "{label}/{id}.jpg")
DOMAINS = images(ALL, "{domain}/{label}/{id}.jpg")
VOC = "<annotation><filename>{id}.jpg</filename><object><name>{label}</name></object></annotation>"


def lines(items, row, header=""):
    rows = (row(item) if callable(row) else item.at(row) for item in items)
    return "\n".join([header, *rows]).lstrip("\n") + "\n"


def each(items, name, text):
    return {item.at(name): lines([item], text) for item in items}


def number(item):
    return LABELS.index(item.label)


def listed(row, header="", name="labels.csv"):
    return FLAT | {name: lines(ONE, row, header)}


@pytest.fixture
def read(tmp_path):
    def write_and_read(files, at="", one_source=False, **keywords):
        layouts.write(files, tmp_path / "data", lambda item: b"")
        config = DataConfig(dataset="folder", data_dir=str(tmp_path / "data" / at), **keywords)
        found = find_domains(config, one_source=one_source)
        return [found[name]() for name in (*config.sources, *config.target) or found]

    return write_and_read


def rows_of(domains):
    """Each image's domain if there are several, label and split, by its number."""
    names = {str(index): label for index, label in enumerate(LABELS)}
    return {
        re.findall(r"\d{4}", Path(row.image).name)[0]: (
            row.domain if len(domains) > 1 else "art",
            names.get(row.label, row.label),
            row.split.replace("val", "test"),
        )
        for domain in domains
        for row in domain.rows
    }


def wanted(items, has_splits):
    return {i.id: (i.domain, i.label, i.split if has_splits else "train") for i in items}


def notes_of(domains):
    return "\n".join(dict.fromkeys(note for domain in domains for note in domain.notes))


def cvat(items):
    image = '<image id="1" name="{id}.jpg" width="9"><tag label="{label}" source="manual"/></image>'
    return f"<annotations>{lines(items, image)}</annotations>"


def camera_traps(items):
    return json.dumps(
        {
            "categories": [{"id": n, "name": label} for n, label in enumerate(LABELS)],
            "images": [
                {"id": i.id, "file_name": f"{i.id}.jpg", "location": i.domain} for i in items
            ],
            "annotations": [{"image_id": i.id, "category_id": number(i)} for i in items],
        }
    )


WITH_SPLITS = {
    "split files": FLAT
    | {"train_set.csv": lines(TRAIN, "images/{id}.jpg,{label}")}
    | {"eval_set.csv": lines(TEST, "images/{id}.jpg,{label}")},
    "split files of unlike names": FLAT
    | {"trainset_labels.txt": lines(TRAIN, "{id}.jpg {label}")}
    | {"holdout_annotations.txt": lines(TEST, "{id}.jpg {label}")},
    "years": images(ONE, "{split}2017/{label}/{id}.jpg"),
    "Training and Testing": images(TRAIN, "Training/{label}/{id}.jpg")
    | images(TEST, "Testing/{label}/{id}.jpg"),
    "YOLO": images(ONE, "images/{split}/{id}.jpg")
    | each(ONE, "labels/{split}/{id}.txt", lambda i: f"{number(i)} 0.5 0.5 0.2 0.1"),
    "Roboflow's YOLO": images(ONE, "{split}/images/{id}.jpg")
    | each(ONE, "{split}/labels/{id}.txt", lambda i: f"{number(i)} 0.5 0.5 0.2 0.1"),
    "VOC": images(ONE, "JPEGImages/{id}.jpg")
    | each(ONE, "Annotations/{id}.xml", VOC)
    | {f"ImageSets/Main/{own[0].split}.txt": lines(own, "{id}") for own in (TRAIN, TEST)},
    "Food-101": images(ONE, "images/{label}/{id}.jpg")
    | {f"meta/{own[0].split}.txt": lines(own, "{label}/{id}") for own in (TRAIN, TEST)},
    "fastai": listed(
        lambda i: i.at(f"{{id}},{{label}},{i.split == 'test'}"), "name,label,is_valid"
    ),
    "splits under any name": listed("{id},{label},{split}", "image,label,mode"),
    "splits in a second file": listed("{id},{label}", "image,label")
    | {"sets.csv": lines(ONE, "{id},{split}", "image,part")},
    "domain and split in one name": images(ALL, "{domain}_{split}/{label}/{id}.jpg"),
}
WITHOUT_SPLITS = {
    "class folders": CLASSES,
    "aligned": listed(lambda i: i.at(f"{{id}}.jpg  {int(i.id) % 4 / 3!s:<18}  {{label}}")),
    "score last": listed(lambda i: i.at(f"{{id}}.jpg {{label}} 0.{int(i.id) % 7}")),
    "label first": listed("{label} {id}.jpg", name="list.txt"),
    "CVAT": FLAT | {"annotations.xml": cvat(ONE)},
    "LabelMe": FLAT | each(ONE, "images/{id}.json", '{{"shapes": [{{"label": "{label}"}}]}}'),
    "FiftyOne": FLAT
    | {"labels.json": json.dumps({"classes": LABELS, "labels": {i.id: number(i) for i in ONE}})},
    "camera traps": images(ALL, "images/{id}.jpg") | {"traps.json": camera_traps(ALL)},
    "domains only in the table": images(ALL, "{label}/{id}.jpg")
    | {"a.csv": lines(ALL, "{label}/{id}.jpg,{label},{domain}", "file,label,site")},
    "labels only in the tables": images(ALL, "{domain}/{id}.jpg")
    | {"labels.csv": lines(ALL, "{id},{label}", "image,animal")},
    "a file for each class": CLASSES
    | {
        f"{name}/GT-{name}.csv": lines(own, lambda i: f"{i.id}.jpg;{number(i)}", "Filename;ClassId")
        for name, own in layouts.grouped(ONE, "{label}")
    },
    "Create ML": FLAT
    | {"a.json": json.dumps([{"image": i.id, "boxes": [{"label": i.label, "x": 1}]} for i in ONE])},
    "YAML": listed("{id}.jpg: {label}", name="labels.yaml"),
    "a width": listed("{id},640,{label},480", "image,width,animal,height"),
    "harmless extras": CLASSES
    | {"README.txt": "Our photos.\n" * 40, "LICENSE": "MIT", "classes.txt": "cat\ndog\nowl\n"}
    | {"info.json": "{}", "sizes.csv": lines(ONE, "{id}.jpg,6{id},Jo", "file,width,author")}
    | {"download.zip": "PK", "docs/notes.txt": "None."},
    "captions": CLASSES | each(ONE, "{label}/{id}.txt", "a photo of a {label}"),
    "boxes that agree": CLASSES | each(ONE, "{label}/{id}.xml", VOC),
    "classes in names too": images(ONE, "{label}/{label}.{id}.jpg"),
}


@pytest.mark.parametrize("case", WITH_SPLITS | WITHOUT_SPLITS)
def test_it_is_read_right_with_no_keyword_and_no_warning(read, case):
    files = (WITH_SPLITS | WITHOUT_SPLITS)[case]
    items = [content for content in files.values() if isinstance(content, Item)]
    domains = read(files)
    assert rows_of(domains) == wanted(items, case in WITH_SPLITS)
    assert not notes_of(domains)
    if len(domains) == 1:
        assert rows_of(read(files, one_source=True)) == rows_of(domains)


@pytest.mark.parametrize(
    ("files", "cause", "right"),
    [
        (
            images(TRAIN, "train/{label}.{id}.jpg") | images(TEST, "test1/{id}.jpg"),
            "labels seem to be in the files' names",
            wanted(TRAIN, False),
        ),
        (images(ONE, "images/{label}_{id}.jpg"), "in the files' names", wanted(ONE, False)),
        (
            images(ONE, "{split}/{label}/{id}.jpg") | {"extra/cat/1.jpg": ONE[0]},
            "may be splits or domains",
            wanted(ONE, True),
        ),
        (images(ONE, "{label}/{split}/{id}.jpg"), "splits in .* have no class", wanted(ONE, True)),
        (images(ONE, "{label}/patient{id}/{id}.jpg"), "or groups", wanted(ONE, False)),
        (
            images(ALL, "{domain}/{id}.jpg")
            | {"a.csv": lines(ALL, "{id},{label}", "image,animal")},
            "label the images differently",
            wanted(ALL, False),
        ),
        (images(ALL, "{domain}/{label}_{id}.jpg"), "in the files' names", wanted(ALL, False)),
        (CLASSES | {"labels.xlsx": "PK"}, "labels.xlsx cannot be read", wanted(ONE, False)),
    ],
)
def test_a_guess_is_refused_and_the_keyword_that_it_names_is_right(read, files, cause, right):
    with pytest.raises(UserError, match=cause) as refusal:
        read(files)
    name, value = re.search(r"give `(\w+)=([^`]+)`", str(refusal.value)).groups()
    assert rows_of(read(files, **{name: value})) == right


@pytest.mark.parametrize(
    ("files", "at", "cause"),
    [
        *(({name: "\0"}, name, "an archive; unpack") for name in ("a.zip", "a.tar.gz", "a.7z")),
        ({"a.tgz": "\0"}, "", "a.tgz is an archive"),
        ({"a.xlsx": "\0"}, "a.xlsx", "save its labels as a CSV"),
        (FLAT | {"imagelabels.mat": "\0"}, "", "imagelabels.mat cannot be read"),
        (FLAT | {"a.xml": f"<a>{lines(ONE, '<b>{id}.jpg</b>')}</a>"}, "", "a.xml is XML, but"),
        (images(ONE, "{split}2017/{id}.jpg"), "", "named like splits"),
        (images(ALL, "{domain}/{split}_images/{id}.jpg"), "", "named like splits"),
        ({f"batch{number(i)}/{i.id}.jpg": i for i in ONE}, "", "named like batches"),
        (
            images(ALL, "{domain}/{id}.jpg") | {"labels.txt": lines(ALL, "{label}")},
            "",
            "labels.txt names too few of the images",
        ),
        (FLAT | images(ONE, "thumbnails/{id}.jpg"), "", "named like folders of any images"),
        (
            listed("{id}.jpg,0,{label}") | {"labels.csv": lines(ONE, "{id},{id},x")},
            "",
            "which column",
        ),
        (listed(lambda i: i.at(f"{{id}}.jpg {int(i.id) % 2} {{label}}")), "", r"3 \(cat\); name"),
        (
            listed(lambda i: f"{i.id}.jpg -1  1", "24\nBald Young", "list_attr.txt"),
            "",
            "which column",
        ),
        (
            listed(lambda i: f"{i.id}.jpg {number(i)}", name="list_eval_partition.txt"),
            "",
            "no labels",
        ),
        (listed("{id}.jpg,640", "file,width"), "", "no labels"),
        (
            FLAT
            | {"train.csv": lines(TRAIN, "{id},{label}"), "final.csv": lines(TEST, "{id},{label}")},
            "",
            "final.csv, line 1: no split",
        ),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(read, files, at, cause):
    with pytest.raises(UserError, match=cause):
        read(files, at)


@pytest.mark.parametrize(
    ("files", "warning"),
    [
        (
            images(ONE, "images/{label}/{id}.jpg")
            | {"images.txt": lines(ONE, lambda i: i.at(f"{int(i.id) - 99} {{label}}/{{id}}.jpg"))}
            | {"train_test_split.txt": lines(ONE, lambda i: f"{int(i.id) - 99} 1")},
            "did not use .*train_test_split.txt",
        ),
        (
            images(ONE, "{label}/images/{id}.jpg") | images(ONE, "{label}/masks/{id}.png"),
            "ignored 24 images.*masks",
        ),
        (CLASSES | images(ONE, "{label}/{id}_mask.png"), "ignored 24 images.*_mask"),
        (listed("{id},{label},2", "image,label,partition"), "did not use 'partition'"),
        (CLASSES | {"unlabeled/1.jpg": ONE[0]}, "ignored 1 image"),
        (CLASSES | {"test.txt": lines(TEST, "{id}.jpg")}, "did not use the splits of test.txt"),
        (
            FLAT | {"a.csv": lines(ONE, "{id},{label}", "path,label\n,cat")},
            "skipped line 2, with no path",
        ),
    ],
)
def test_what_is_left_out_is_named(read, files, warning):
    domains = read(files)
    assert rows_of(domains) == wanted(ONE, False) and len(domains[0].rows) == len(ONE)
    assert re.search(warning, notes_of(domains))


def test_images_to_predict_are_no_domain_and_no_split(read):
    files = images(ONE, "seg_{split}/seg_{split}/{label}/{id}.jpg")
    domains = read(files | {"seg_pred/seg_pred/1.jpg": ONE[0]})
    assert rows_of(domains) == wanted(ONE, True) and "ignored 1 image" in notes_of(domains)


def test_a_folder_column_tells_images_of_one_name_apart(read):
    frames = [item._replace(id=f"DSCF{int(item.id) % 24}") for item in ALL]
    table = lines(frames, "{id}.JPG,{domain},{label}", "File,RelativePath,Species")
    domains = read(images(frames, "{domain}/{id}.JPG") | {"a.csv": table})
    found = {
        (Path(r.image).parent.name, r.label, Path(r.image).stem) for d in domains for r in d.rows
    }
    assert found == {(item.domain, item.label, item.id) for item in frames}


@pytest.mark.parametrize("mark", ["|", ";", ", ", " ", "+", "/"])
def test_cells_of_several_labels_are_counted(read, mark):
    def row(item):
        return (
            item.at('{id},"{label}')
            + ("", f"{mark}indoor", f"{mark}outdoor")[int(item.id) % 3]
            + '"'
        )

    assert "16 cells seem to hold several labels" in notes_of(read(listed(row, "image,label")))


@pytest.mark.parametrize(
    "names",
    [
        ("dog", "hot dog", "T-shirt/top"),
        ("tench, Tinca", "ray", "a, b"),
        ("type 1", "type 2", "bus 1"),
    ],
)
def test_a_name_of_several_words_is_one_label(read, names):
    (domain,) = read(listed(lambda item: f"{item.id}.jpg {names[number(item)]}", name="a.txt"))
    assert (domain.classes(), domain.notes) == (set(names), [])


def test_columns_that_go_unused_are_named(read):
    files = listed("{id},{label},{domain},{id},640", "image,label,clinic,case,width")
    assert read(files)[0].layout.endswith("without the columns 'clinic'")


def pair(item):
    return int(item.id) // 2


@pytest.mark.parametrize(
    ("column", "value", "is_group"),
    [
        ("lesion_id", lambda i: f"L{pair(i)}", True),
        ("Patient", lambda i: f"P{int(i.id) % 4}", True),
        ("mouse_id", lambda i: int(i.id) % 6, True),
        ("roll", lambda i: f"R{pair(i)}", True),
        ("roll", lambda i: f"R{int(i.id) % 6}", False),
        ("patient_age", lambda i: int(i.id) % 6, False),
        ("width", pair, False),
        ("subject", lambda i: i.label.upper(), False),
    ],
)
def test_a_column_of_groups_is_known_by_its_name_or_its_values(read, column, value, is_group):
    files = listed(lambda item: f"{value(item)},{item.id},{item.label}", f"{column},image_id,dx")
    (domain,) = read(files)
    assert domain.group_column == (column if is_group else "")
    assert [row.group for row in domain.rows] == [str(value(i)) if is_group else "" for i in ONE]
    assert read(files, group_column=column)[0].rows[0].group == str(value(ONE[0]))
    assert not any(row.group for row in read(files, group_column="none")[0].rows)


@pytest.mark.parametrize(
    "files",
    [
        CLASSES
        | {"a.csv": lines(ONE, lambda i: f"{i.id},{i.label},p{pair(i)}", "id,label,patient")},
        CLASSES | {"a.csv": lines(ONE, lambda i: f"{i.id},p{pair(i)}", "image,patient_id")},
        listed("{id},{label}")
        | {"a.csv": lines(ONE, lambda i: f"{i.id},v{pair(i)}", "file,video")},
        {i.at(f"{{label}}/video{pair(i)}/{{id}}.jpg"): i for i in ONE},
    ],
)
def test_groups_are_kept_wherever_the_labels_come_from(read, files):
    (domain,) = read(files, one_source=True)
    assert rows_of([domain]) == wanted(ONE, False)
    assert [row.group.lstrip("pvideo") for row in domain.rows] == [str(pair(i)) for i in ONE]
    with pytest.raises(UserError, match="unknown `group_column` 'ward'"):
        read(files, group_column="ward")


@pytest.mark.parametrize(
    "files",
    [
        DOMAINS | {"junk/1.jpg": ONE[0]},
        DOMAINS
        | {"junk/1.jpg": ONE[0], "junk/2.jpg": ONE[0], "junk/a.csv": "1.jpg,a,b\n2.jpg,c,d"},
        images(ALL, "{id}.jpg")
        | {
            "a.csv": lines(
                ALL, "{id},{label},{domain},train", "path,label,domain,split\nx,y,junk,?"
            )
        },
    ],
)
def test_a_domain_that_is_not_asked_for_is_not_refused(read, files):
    assert rows_of(read(files, sources=("art",), target=("photo",))) == wanted(ALL, False)
    with pytest.raises(UserError, match=r"junk|line 2"):
        read(files)


def test_a_dataframe_is_read_as_its_label_file_is(read, tmp_path, monkeypatch):
    def row(item):
        return item.at(f"{{id}},{number(item)},{{domain}},{{split}},p{pair(item)}")

    files = images(ALL, "images/x{id}.jpg")
    text = lines(ALL, lambda item: "x" + row(item), "image_id,target,site,split,patient")
    from_file = [domain.rows for domain in read(files | {"a.csv": text})]
    monkeypatch.chdir(tmp_path / "data")
    frame = pd.read_csv("a.csv")
    paths = frame.assign(image_id=[tmp_path / "data" / name for name in files])
    for given in (frame, frame.set_index("image_id"), paths.astype({"target": float})):
        assert [
            listing().rows for listing in find_domains(DataConfig(), given).values()
        ] == from_file


def test_a_sheet_of_odd_names_is_a_label_file(tmp_path):
    names = ["+5.png", " a.png", "b\\c.png", "d\n,e.png", "caf\udce9.png"]
    layouts.write(dict.fromkeys(names, ""), tmp_path, None)
    rows = [[name, ("+5", "-3", "'x")[index % 3]] for index, name in enumerate(names)]
    write_sheet(tmp_path / "a.csv", ["path", "label"], rows)
    (listing,) = find_domains(DataConfig(dataset="folder", data_dir=f"{tmp_path}/a.csv")).values()
    assert [[Path(row.image).name, row.label] for row in listing().rows] == sorted(rows)
