"""The review page's routes, without a browser."""

import csv
import errno
import io
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image
from scipy.stats import binomtest

import fc_tf
from fc_tf.serve.review import learner, progress, sheet
from fc_tf.serve.review.sheet import Row
from fc_tf.utils.errors import UserError


class Page(TestClient):
    def settled(self, having="version"):
        for _ in range(3000):
            status = self.get("status").json()
            if status[having] and not status["unread"] and not status["is_learning"]:
                return status
            time.sleep(0.01)
        raise TimeoutError(status)

    def ask(self, tab="first"):
        return self.post("next", json={"tab": tab}).json()

    def card(self, name):
        (found,) = [one for one in self.get("images").json() if one["name"] == name]
        return self.get(f"images/{found['id']}").json()

    def answer(self, card, label, **changes):
        said = {"model_said": card["choices"][0]["label"], "chosen_by": card["chosen_by"]}
        posted = {"image": card["id"], "label": label, "was": card["label"], **said, **changes}
        return self.post("labels", json=[posted])


@pytest.fixture
def start():
    def started(orchard, **changes):
        page = stack.enter_context(Page(orchard.app(**changes), "http://localhost/review/"))
        page.settled()
        return page

    with ExitStack() as stack:
        yield started


def rows_of(file):
    return list(csv.DictReader(io.StringIO(file.read_text("utf-8"))))


def labels_in(file):
    return {row["path"]: row["label"] for row in rows_of(file)}


def test_labels_mend_the_model_and_adapt_makes_the_same_one_from_the_sheet(orchard, start):
    page, files = start(orchard), [orchard.folder / name for name in orchard.truth]
    for _ in range(9):
        card = page.ask()
        page.answer(card, orchard.truth[card["name"]])
        assert labels_in(orchard.sheet)[card["name"]] == orchard.truth[card["name"]]
        page.settled()
    rows = rows_of(orchard.sheet)
    assert [row["chosen_by"] for row in rows] == ["model", "model", "random"] * 3
    assert page.post("save").json()["labels"] == 9

    saved, truth = fc_tf.load(orchard.root / "out"), list(orchard.truth.values())
    assert np.mean(orchard.model.predict(files)["label"] == truth) < 0.7
    assert list(saved.predict(files)["label"]) == truth
    adapted = orchard.model.adapt(orchard.folder, labelled=orchard.sheet)
    np.testing.assert_allclose(saved.predict_proba(files), adapted.predict_proba(files), atol=1e-4)
    assert start(orchard).post("save").json()["out"] == str(orchard.root / "out_2")


def test_undo_leaves_no_trace_and_a_check_keeps_its_first_score(orchard, start):
    page = start(orchard)
    card = page.card("2.png")
    assert page.answer(card, "kiwi", chosen_by="random").json()["accuracy"]["right"] == 0
    page.settled()
    learned = page.card("2.png")
    assert (card["choices"][0]["label"], learned["choices"][0]["label"]) == ("lemon", "kiwi")
    assert page.answer(learned, "KIWI").json()["accuracy"]["right"] == 0
    assert page.answer(learned, "").json()["accuracy"] is None
    page.settled()
    assert page.card("2.png") == card
    assert rows_of(orchard.sheet) == []


@pytest.mark.parametrize("name", ["apples", "=1+1", "<b>&amp;", 'a, "b"', "unknown", "莓"])
def test_a_typed_class_outlives_a_restart_and_adapt_takes_it(orchard, start, name):
    page = start(orchard)
    page.answer(page.card("0.png"), name)
    page.answer(page.card("1.png"), "skip")
    status = start(orchard).settled()
    assert (status["labelled"], status["skipped"]) == (1, 1)
    assert status["classes"] == sorted([*orchard.model.classes, name])
    assert orchard.model.adapt(orchard.folder, orchard.sheet).classes == status["classes"]
    assert ",=" not in orchard.sheet.read_text("utf-8")


@pytest.mark.parametrize("name", [" ", "two\nlines", "x" * 201, "Skip", "?"])
def test_a_name_that_the_sheet_would_misread_is_refused(orchard, start, name):
    page = start(orchard)
    assert page.answer(page.ask(), name).status_code == 400
    assert not orchard.sheet.exists()


def test_numbered_classes_stay_numbers(plant, start):
    page = start(plant(classes=(2, 7, 10)))
    assert page.answer(page.card("0.png"), "003").json()["classes"] == ["2", "3", "7", "10"]
    assert "whole numbers" in page.answer(page.card("1.png"), "fig").json()["detail"]


def test_any_name_that_a_class_has_can_be_accepted(plant, start):
    orchard = plant(classes=("a\u200cb", "caf\udce9", "skip"))
    page = start(orchard)
    for at, name in enumerate([*page.settled()["classes"], "?"]):
        assert page.answer(page.card(f"{at}.png"), name).status_code == 200
    status = start(orchard).settled()
    assert (status["classes"], status["labelled"]) == (["a\u200cb", "caf\\xe9", "skip"], 3)


def test_a_sheet_is_continued_with_all_that_the_user_put_in_it(orchard, start):
    text = "My labels\n\nNote;Path;Label\nblurred;1.png; Kiwi\nlater;2.png;\n;4.png;n/a\n"
    orchard.sheet.write_text(text)
    page = start(orchard)
    assert (page.card("1.png")["label"], page.card("4.png")["label"]) == ("kiwi", "skip")
    assert orchard.sheet.read_text() == text

    page.answer(page.card("2.png"), "lemon")
    with orchard.sheet.open("a") as file:
        file.write("meanwhile,5.png,lemon\n")
    assert page.answer(page.card("3.png"), "apple").json()["labelled"] == 4
    assert [list(row.values())[:3] for row in rows_of(orchard.sheet)] == [
        ["blurred", "1.png", "Kiwi"],
        ["later", "2.png", "lemon"],
        ["", "4.png", "n/a"],
        ["meanwhile", "5.png", "lemon"],
        ["", "3.png", "apple"],
    ]
    assert (orchard.root / "labels.csv.original").read_text() == text


def test_a_deleted_image_keeps_its_row_and_stops_nothing(orchard, start):
    page = start(orchard)
    page.answer(page.card("0.png"), "skip")
    page.answer(page.card("1.png"), "kiwi")
    (orchard.folder / "0.png").unlink()
    page = start(orchard)
    assert page.answer(page.card("2.png"), "lemon").json()["labelled"] == 2
    assert labels_in(orchard.sheet) == {"0.png": "skip", "1.png": "kiwi", "2.png": "lemon"}


def test_copies_of_an_image_are_one_question_with_one_label(orchard, start):
    shutil.copy(orchard.folder / "0.png", orchard.folder / "copy.png")
    (orchard.folder / "broken.png").write_bytes(b"no")
    orchard.sheet.write_text("path,label\n0.png,kiwi\ncopy.png,kiwi\n")
    page = start(orchard)
    assert page.answer(page.card("0.png"), "apple").json()["images"] == len(orchard.truth)
    assert labels_in(orchard.sheet) == {"0.png": "apple", "copy.png": "apple"}


def test_tabs_get_different_images_and_neither_overwrites_the_other(orchard, start):
    page = start(orchard)
    first, second = page.ask("first"), page.ask("second")
    assert first["id"] != second["id"]
    page.answer(first, "kiwi")
    assert page.answer(first, "lemon").status_code == 409
    assert labels_in(orchard.sheet) == {first["name"]: "kiwi"}


def test_two_servers_on_one_sheet_lose_no_label(orchard, start):
    pages = start(orchard), start(orchard)
    cards = [pages[0].card(f"{at}.png") for at in range(12)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda at: pages[at % 2].answer(cards[at], "kiwi"), range(12)))
    assert labels_in(orchard.sheet) == {card["name"]: "kiwi" for card in cards}


def test_a_label_that_the_disk_refuses_is_not_done(orchard, start, monkeypatch):
    def fail(file, *_):
        file.write_text("pa")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    page = start(orchard)
    page.answer(page.card("0.png"), "apple")
    monkeypatch.setattr(sheet, "write_sheet", fail)
    assert "disk is full" in page.answer(page.card("1.png"), "kiwi").json()["detail"]
    assert page.settled()["labelled"] == 1
    assert labels_in(orchard.sheet) == {"0.png": "apple"}


def test_a_failed_update_is_reported_and_never_saved(orchard, start, monkeypatch):
    page = start(orchard)
    with monkeypatch.context() as patch:
        patch.setattr(learner, "update", None)
        page.answer(page.ask(), "kiwi")
        assert "learning failed" in page.settled()["problem"]
        assert page.post("save").status_code == 500
    assert page.answer(page.ask(), "kiwi").json()["labelled"] == 2
    assert not page.settled()["problem"]


def test_no_route_gives_out_a_file_outside_the_folder(orchard, start):
    outside = orchard.root / "outside.png"
    (orchard.folder / "0.png").rename(outside)
    (orchard.folder / "link.png").symlink_to(outside)
    orchard.sheet.write_text("path,label\n../outside.png,apple\nlink.png,apple\n")
    page = start(orchard)
    digest = f"{orchard.model.preprocess.read(outside).digest:016x}"
    assert {one["name"] for one in page.get("images").json()} == orchard.truth.keys() - {"0.png"}
    assert page.card("3.png")["nearest"] == page.settled()["recent"] == []
    for route in ("", "/picture", "/thumbnail", "/heat?label=apple"):
        assert page.get(f"images/{digest}{route}").status_code == 404
    assert page.get("static/..%2Froutes.py").status_code == 404

    route = f"images/{page.card('1.png')['id']}/picture"
    assert Image.open(io.BytesIO(page.get(route).content)).format == "JPEG"
    (orchard.folder / "link.png").replace(orchard.folder / "1.png")
    assert page.get(route).status_code == 400


def test_the_nearest_labelled_images_are_of_the_same_kind(orchard, start):
    orchard.sheet.write_text("path,label\n0.png,apple\n1.png,kiwi\n2.png,lemon\n")
    page = start(orchard)
    nearest = [page.card(f"{at}.png")["nearest"][0]["name"] for at in (3, 4, 5)]
    assert nearest == ["0.png", "1.png", "2.png"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"images": "missing"}, "`images=missing` is not a folder"),
        ({"images": "empty"}, "holds no images"),
        ({"labels": "labels.xlsx"}, "must name a .csv file"),
        ({"labels": "other.csv"}, "one column named path and one named label"),
        ({"labels": "typo.csv"}, "line 2: 'aple' is not a class"),
        ({"out": "new"}, "is not just a model"),
    ],
)
def test_bad_arguments_are_refused_before_it_starts(orchard, monkeypatch, changes, message):
    monkeypatch.chdir(orchard.root)
    os.mkdir("empty")
    (orchard.root / "other.csv").write_text("path,price\n0.png,3\n")
    (orchard.root / "typo.csv").write_text("path,label\n0.png,aple\n")
    with pytest.raises(UserError, match=message):
        orchard.app(**changes)


def test_accuracy_counts_only_the_latest_random_checks():
    def rows(count, said, chosen_by="random", meaning="cat"):
        return [Row("", "cat", said, chosen_by, meaning=meaning)] * count

    others = rows(5, "dog", "model") + rows(5, "cat", "grid")
    labelled = dict(enumerate(rows(30, "dog") + rows(41, "cat") + others + rows(9, "dog")))
    accuracy = progress.running_accuracy(labelled)
    assert (accuracy["right"], accuracy["checks"], accuracy["estimate"]) == (41, 50, 0.82)
    assert (accuracy["low"], accuracy["high"]) == pytest.approx(binomtest(41, 50).proportion_ci())

    skipping = progress.running_accuracy(
        dict(enumerate(rows(7, "cat") + rows(3, "cat", meaning=None)))
    )
    assert skipping["low"] == pytest.approx(binomtest(7, 10).proportion_ci().low)


@pytest.mark.parametrize(("count", "has_stopped"), [(30, False), (60, True)])
def test_it_says_when_labels_have_stopped_helping(plant, start, count, has_stopped):
    orchard = plant(count=90)
    lines = [f"{name},{label}\n" for name, label in orchard.truth.items()]
    orchard.sheet.write_text("path,label\n" + "".join(lines[:count]))
    trend = start(orchard).settled(having="trend")["trend"]
    assert (trend["labels"], trend["has_stopped"]) == (30, has_stopped)
