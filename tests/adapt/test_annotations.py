"""The labelling loop, over several rounds."""

import csv
import json
import os
import pickle
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import fc_tf
from fc_tf.cli import execute

LABELS = np.arange(60) % 4


@pytest.fixture(params=["fitted", "without exemplars"])
def model(request, world):
    return world.model if request.param == "fitted" else replace(world.model, exemplars=None)


def fill_in(sheet, label_of):
    """As a person would, with the file's own bytes for its paths."""
    with open(sheet, newline="", errors="surrogateescape") as file:
        header, *rows = csv.reader(file)
    with open(sheet, "w", newline="", errors="surrogateescape") as file:
        csv.writer(file).writerows([header, *([path, label_of(path), ""] for path, *_ in rows)])
    return [path for path, *_ in rows]


def test_five_rounds_by_the_hint_forget_nothing(world, model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model.save("model")
    world.save(Path("new"), LABELS)
    told = {}

    def label_of(path):
        """Every third label goes against what the image shows, and one image a round is skipped."""
        shown = LABELS[int(Path(path).stem)] + (len(told) % 3 == 0)
        return told.setdefault(path, "not sure" if len(told) % 8 == 7 else model.classes[shown % 4])

    arguments = ["adapt", "--model=model", "--images=new", "--to_label=8"]
    for done in range(5):
        assert execute(arguments) == 0
        arguments = shlex.split(capsys.readouterr().out.rpartition("fc-tf ")[2])
        flags = dict(argument.split("=") for argument in arguments[1:])
        fill_in(flags["--labelled"], label_of)
        assert len(told) == 8 * (done + 1)
    assert execute(arguments) == 0

    last = fc_tf.load(flags["--out"])
    assert last.classes == model.classes
    labels = {Path("new", path): label for path, label in told.items() if label != "not sure"}
    assert last.predict(list(labels))["label"].tolist() == list(labels.values())


def test_a_later_label_replaces_an_earlier_one(world, model):
    images, later = world.images(LABELS), world.images(LABELS)
    right = list(model.classes)
    mistaken = model.adapt(images, labelled=(images[:4], ["fig", "plum", *right[2:]]))
    assert mistaken.predict(images[:2])["label"].tolist() == ["fig", "plum"]
    corrected = mistaken.adapt(images, labelled=(images[:2], right[:2]))
    direct = model.adapt(images, labelled=(images[:4], right))
    assert corrected.classes == model.classes
    np.testing.assert_allclose(
        corrected.predict_proba(later), direct.predict_proba(later), atol=1e-5
    )


@pytest.mark.parametrize("count", [6, 60])
def test_the_same_labels_twice_change_nothing(world, model, count):
    images = world.images(LABELS[:count])
    labelled = images[:4], ["fig", "skip", "lemon", "apple"]
    once = model.adapt(images, labelled)
    twice = once.adapt(images, labelled)
    np.testing.assert_array_equal(twice.predict_proba(images), once.predict_proba(images))
    assert twice.card == once.card
    assert twice.report["to_label"] == once.report["to_label"]


def test_labels_hold_when_it_adapts_to_other_images(world, model):
    images = world.images(LABELS)
    told = model.adapt(images, labelled=(images[:2], ["plum", "lemon"]))
    moved = told.adapt(world.images(LABELS, lean=0.9))
    assert moved.predict(images[:2])["label"].tolist() == ["plum", "lemon"]


def test_one_image_with_two_labels_is_refused(world, tmp_path):
    first, *_ = world.save(tmp_path / "new", LABELS[:9])
    first.with_name("copy.png").write_bytes(first.read_bytes())
    (tmp_path / "sheet.csv").write_text("path,label\n0.png,apple\n1.png,kiwi\ncopy.png,plum\n")
    with pytest.raises(fc_tf.UserError, match=r"two labels, 'apple' .*line 2.* 'plum' .*line 4"):
        world.model.adapt(tmp_path / "new", labelled=tmp_path / "sheet.csv")


def test_a_sheet_is_not_applied_to_other_images_of_the_same_names(world, tmp_path):
    for name in ("monday", "tuesday"):
        world.save(tmp_path / name, LABELS[:9])
    world.model.adapt(tmp_path / "monday").save(tmp_path / "adapted")
    fill_in(sheet := tmp_path / "adapted" / "to_label.csv", lambda path: "kiwi")
    with pytest.raises(fc_tf.UserError, match="not the image that was asked about"):
        world.model.adapt(tmp_path / "tuesday", labelled=sheet)


@pytest.mark.parametrize("as_list", [False, True])
def test_odd_names_read_back_after_the_images_move(world, tmp_path, as_list):
    names = ["+5.png", "=a,b.png", "two\nlines.png", " space.png", os.fsdecode(b"caf\xe9.png")]
    names += ["0.png", "deep/0.png"]
    (tmp_path / "new" / "deep").mkdir(parents=True)
    for path, name in zip(world.save(tmp_path / "made", LABELS[:7]), names, strict=True):
        path.rename(tmp_path / "new" / name)

    def images(folder):
        return [tmp_path / folder / name for name in names] if as_list else tmp_path / folder

    world.model.adapt(images("new")).save(tmp_path / "adapted")
    fill_in(sheet := tmp_path / "adapted" / "to_label.csv", lambda path: "+5")
    (tmp_path / "new").rename(tmp_path / "moved")
    updated = world.model.adapt(images("moved"), labelled=sheet)
    assert updated.report["adaptation"]["labelled"] == len(names)
    assert updated.classes == ["+5", *world.model.classes]


def test_only_the_review_has_pictures_and_nothing_has_an_absolute_path(world, tmp_path):
    paths = world.save(tmp_path / "private" / "monday", LABELS)
    adapted = world.model.adapt(tmp_path / "private", ([paths[0]], ["apple"]), to_label=6)
    adapted.save(out := tmp_path / "adapted")
    assert adapted.review.count("<b>Row ") == 6
    assert ".png" not in (out / "report.html").read_text()
    stored = [file.read_bytes() for file in out.rglob("*") if file.is_file()]
    for content in (*stored, pickle.dumps(adapted)):
        assert b"data:image" not in content and os.fsencode(tmp_path / "private") not in content
    asked = json.loads((out / "report.json").read_text())["to_label"]
    assert {os.path.dirname(one["path"]) for one in asked} == {"monday"}
