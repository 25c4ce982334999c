import re
from pathlib import Path

import numpy as np
import pytest

from fc_tf import UserError
from fc_tf.adapt.labels import Source, read_labels

CLASSES = "apple", "kiwi", "sign 30"
IMAGE = np.zeros((4, 4, 3), np.uint8)


def spelled(labels, classes=CLASSES, new_classes=()):
    given = read_labels(([IMAGE] * len(labels), labels), Source.of([IMAGE]), classes, new_classes)
    return [one.label for one in given]


@pytest.mark.parametrize(
    "text",
    [
        "path,label,predicted\n{0},kiwi,apple\n{1},,kiwi\n{2},apple,kiwi\n",
        '\ufeff"path";"label";"predicted"\r\n"{0}";"Kiwi ";apple\r\n{1};;kiwi\r\n{2};APPLE;\r\n;;',
        "to_label\n\nLabel\tPath\tnotes\nkiwi\t{0}\tsure\n\napple\t{2}\n",
        "path,label\nC:\\moved\\new\\0.png,kiwi\n/gone/new/2.png,apple\n/gone/9.png,\n",
    ],
)
def test_a_sheet_reads_the_same_however_it_is_saved(world, tmp_path, text):
    paths = world.save(tmp_path / "new", [0, 1, 2])
    (tmp_path / "sheet.csv").write_text(text.format(*paths), newline="")
    given = read_labels(tmp_path / "sheet.csv", Source.of(paths), CLASSES)
    assert [one[:2] for one in given] == [(paths[0], "kiwi"), (paths[2], "apple")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,predicted\n{0},kiwi\n", "one named label"),
        ("path,label\n{0},kiwi\nnowhere.png,kiwi\n", "line 3: 'nowhere.png' is not there"),
        ("path,label\n{0},aple\n", "line 2: 'aple' is not a class; did you mean 'apple'"),
    ],
)
def test_a_bad_sheet_is_refused_by_line(world, tmp_path, text, message):
    paths = world.save(tmp_path / "new", [0])
    (tmp_path / "sheet.csv").write_text(text.format(*paths))
    with pytest.raises(UserError, match=message):
        read_labels(tmp_path / "sheet.csv", Source.of(paths), CLASSES)


def test_a_name_both_beside_a_sheet_and_among_the_images_is_not_guessed(world, tmp_path):
    for name in ("new", "labelled"):
        world.save(tmp_path / name, [0])
    (sheet := tmp_path / "labelled" / "sheet.csv").write_text("path,label\n0.png,kiwi\n")
    with pytest.raises(UserError, match="matches several images"):
        read_labels(sheet, Source.of(tmp_path / "new"), CLASSES)


def test_the_review_pages_labels_are_confirmed_and_blanks_are_given_on_request(world, tmp_path):
    paths = world.save(tmp_path / "new", [0, 1, 2])
    rows = "0.png,apples,user\n1.png,skip,user\n2.png,,\ngone.png,,\ndeleted.png,kiwi,user\n"
    (tmp_path / "sheet.csv").write_text(f"path,label,chosen_by\n{rows}")
    given = read_labels(tmp_path / "sheet.csv", Source.of(paths), CLASSES, blanks=True)
    assert [one.label for one in given] == ["apples", None, None]
    assert [one.is_blank for one in given] == [False, False, True]


def test_one_class_folder_is_enough(world, tmp_path):
    paths = world.save(tmp_path / "labelled" / "Kiwi", [1])
    given = read_labels(tmp_path / "labelled", Source.of(paths), CLASSES)
    assert [(Path(one.image), one.label) for one in given] == [(paths[0], "kiwi")]


@pytest.mark.parametrize("labels", [["apples"], ["kwii"], ["+"], ["guitar", "guitar", "gutiar"]])
def test_a_near_miss_is_questioned_until_it_is_confirmed(labels):
    with pytest.raises(UserError, match=re.escape(f"`new_classes={labels[-1]!r}`")):
        spelled(labels)
    assert spelled(labels, new_classes=labels[-1:]) == labels


@pytest.mark.parametrize("label", ["n/a", "N/A", "Skip", "not sure", "Unsure", "?", "??", "-"])
def test_a_skip_is_no_class_unless_it_is_one_or_is_confirmed(label):
    assert spelled([label]) == [None]
    assert spelled([label], new_classes=[label]) == [label]
    assert spelled([label], classes=[*CLASSES, label]) == [label]


def test_new_names_and_numbers():
    assert spelled(["fig", "fig", "Fig", "sign 50"]) == ["fig", "fig", "fig", "sign 50"]
    assert spelled(["7", "7.0", "'=x", "A", "a"], ["007", "=x", "A", "a"])[1:] == [
        *("007", "=x", "A", "a")
    ]
    assert spelled(["1", "12"], [0, 1]) == [1, 12]
    with pytest.raises(UserError, match="whole numbers"):
        spelled(["fig"], [0, 1])
