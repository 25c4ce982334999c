import csv
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import fc_tf
from fc_tf.adapt import critic
from fc_tf.adapt.pool import Pool
from fc_tf.adapt.queries import queries
from fc_tf.adapt.update import update
from fc_tf.cli import execute
from fc_tf.model.exemplars import Exemplars

RELEASE = Path(__file__).parents[1] / "release" / "b6d6c11"
LABELS = np.arange(80) % 4


@pytest.mark.parametrize("has_exemplars", [True, False])
def test_it_helps_on_these_images_and_on_later_ones(world, has_exemplars):
    model = world.model if has_exemplars else replace(world.model, exemplars=None)
    now, later = world.images(LABELS), world.images(LABELS)
    before = model.predict_proba(now)
    adapted = model.adapt(now)
    for images in (now, later):
        assert world.accuracy(model, images, LABELS) < 0.85
        assert world.accuracy(adapted, images, LABELS) > 0.95
    np.testing.assert_array_equal(model.predict_proba(now), before)
    if has_exemplars:
        stated = adapted.report["expected_accuracy"]
        assert 0.3 < stated["low"] <= world.accuracy(adapted, now, LABELS) <= stated["high"] + 0.02
    else:
        assert adapted.report["expected_accuracy"] is None


def test_only_labels_make_it_surer(world):
    model, images = replace(world.model, head=world.model.head.scaled(0.3)), world.images(LABELS)
    adapted = model.adapt(images)
    taught = model.adapt(images, labelled=(images[:20], np.take(model.classes, LABELS[:20])))
    before, without, with_labels = (
        one.predict_proba(images).max(axis=1).mean() for one in (model, adapted, taught)
    )
    assert adapted.report["adaptation"]["changed"]
    assert without < before + 0.01 and with_labels > before + 0.1


def test_a_source_of_one_class_is_not_spread_over_all(world):
    kiwis = np.ones(40, int)
    images = world.images(kiwis, lean=0.3)
    assert world.accuracy(world.model.adapt(images), images, kiwis) > 0.95


@pytest.mark.parametrize("counts", [(20, 20, 20, 20), (5, 50, 5, 20)])
def test_a_known_mix_undoes_an_offset_that_looks_like_one_class(world, counts):
    labels = np.repeat(range(4), counts)
    model = replace(world.model, exemplars=replace(world.model.exemplars, counts=np.array(counts)))
    model = replace(model, head=replace(model.head, bias=model.head.bias + np.array([0, 0, 30, 0])))
    images = world.images(labels, lean=0)
    assert set(model.predict(images)["label"]) == {"lemon"}
    assert world.accuracy(model.adapt(images, same_mix=True), images, labels) > 0.95


def test_the_update_in_memory_is_that_of_adapt(world, tmp_path):
    images = world.images(LABELS)
    adapted = world.model.adapt(images, labelled=(images[:2], ["apple", "skip"]), to_label=5)
    embedded = world.model.embedded(list(images))
    pool = Pool.of(embedded.digests, embedded.features)
    told = dict(zip(embedded.digests.tolist(), ["apple", None], strict=False))
    updated = update(world.model, pool, told).model
    np.testing.assert_array_equal(updated.head.kernel, adapted.head.kernel)
    asked = [one["position"] for one in adapted.report["to_label"]]
    assert pool.positions[queries(updated, pool, 5)].tolist() == asked

    adapted.exemplars.write(tmp_path / "exemplars.npz")
    stored = Exemplars.read(tmp_path / "exemplars.npz")
    assert set(stored.chosen) == set(embedded.digests[asked]) and len(stored.adapted_to) == 80


def test_adapting_imports_no_tensorflow():
    code = "import sys, fc_tf.cli.adapt, fc_tf.adapt.adapt; sys.exit('tensorflow' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_order_copies_and_adapting_twice_change_nothing(world):
    images, later = world.images(LABELS), world.images(LABELS)
    once = world.model.adapt(images)
    for other in (world.model.adapt([*images[::-1], *images[:9]]), once.adapt(images)):
        np.testing.assert_allclose(other.predict_proba(later), once.predict_proba(later), atol=1e-5)


def test_many_images_are_taken_in_batches(world, monkeypatch):
    monkeypatch.setattr(critic, "MAX_BATCH", 30)
    images = world.images(LABELS)
    assert world.accuracy(world.model.adapt(images), images, LABELS) > 0.95


@pytest.mark.parametrize(
    ("familiar", "outliers", "lean", "reason"),
    [(7, 0, 0.95, "needs 8"), (12, 20, 0.95, "of 32 images are unf"), (80, 0, 0, "no answer")],
)
def test_the_model_may_be_left_as_it_is(world, familiar, outliers, lean, reason, caplog):
    images = [*world.images(LABELS[:familiar], lean), *world.outliers(outliers)]
    adapted = world.model.adapt(images)
    assert adapted.head is world.model.head
    assert reason in adapted.report["adaptation"]["outcome"]
    assert reason not in caplog.text
    assert (adapted.report["expected_accuracy"] is None) == (reason != "no answer")
    assert len(adapted.report["to_label"]) == min(len(images), 20)


@pytest.mark.parametrize("has_exemplars", [True, False])
def test_a_label_adds_its_class(world, has_exemplars):
    model = world.model if has_exemplars else replace(world.model, exemplars=None)
    labels = np.arange(100) % 5
    images, later = world.images(labels), world.images(labels)
    adapted = model.adapt(images, labelled=(images[:10], [*model.classes, "fig"] * 2))
    assert adapted.classes == ["apple", "fig", "kiwi", "lemon", "plum"]
    assert world.accuracy(adapted, later, labels) > 0.95
    assert min(one["position"] for one in adapted.report["to_label"]) >= 10


def test_labels_are_learned_even_from_too_few_images(world):
    figs = world.images([4] * 3)
    adapted = world.model.adapt(figs, labelled=(figs, ["fig"] * 3))
    labels = np.arange(50) % 5
    later = [world.images([label], lean=1.1 * (label == 4))[0] for label in labels]
    assert world.accuracy(adapted, later, labels) > 0.95


def test_the_questions_cover_the_kinds_of_image(world):
    labels = np.repeat(range(5), [20, 15, 15, 10, 10])
    asked = world.model.adapt(world.images(labels), to_label=8).report["to_label"]
    assert {labels[one["position"]] for one in asked} == set(range(5))


def test_details_mark_outliers_and_not_a_new_source(world):
    images = [*world.images(LABELS), *world.outliers(5), "missing.jpg"]
    table = world.model.predict(images, details=True)
    assert table["unfamiliar"].tolist() == [False] * 80 + [True] * 5 + [False]
    ranked = np.sort(world.model.predict_proba(images[:-1]))
    np.testing.assert_allclose(table["second_probability"][:-1], ranked[:, -2], rtol=1e-5)
    assert (table["second_label"] != table["label"])[:-1].all()
    assert table.iloc[-1][["second_label", "unfamiliarity"]].isna().all()


def test_a_model_without_a_head_is_refused(world):
    with pytest.raises(fc_tf.UserError, match="no classifier"):
        replace(world.model, head=None).adapt(world.images(LABELS))


@pytest.mark.parametrize("name", ["classifier", "finished"])
def test_the_first_releases_models_adapt(world, name, tmp_path):
    model, images = (
        fc_tf.load(shutil.copytree(RELEASE / name, tmp_path / name)),
        world.outliers(12),
    )
    adapted = model.adapt(images, labelled=(images[:1], ["new"]))
    assert adapted.classes == sorted([*model.classes, "new"])
    assert np.isfinite(adapted.predict(images, details=True)["unfamiliarity"]).all()


def test_the_commands_go_round_the_sheet_and_never_lose_it(world, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    world.model.save("model")
    paths = world.save(Path("new"), LABELS)
    Path("new", "broken.png").write_text("no image")
    assert execute(["adapt", "--model=model", "--images=new", "--to_label=6"]) == 0

    sheet = Path("adapted/to_label.csv")
    header, *rows = csv.reader(sheet.read_text().splitlines())
    assert header == ["path", "label", "predicted"]
    assert [row[1] for row in rows] == [""] * 6
    typed = [f"{row[0]},{world.model.classes[int(Path(row[0]).stem) % 4]}," for row in rows[:5]]
    sheet.write_text(text := "\n".join(["path,label,predicted", *typed]))
    again = ["adapt", "--model=adapted", "--images=new", "--overwrite"]
    assert execute(again) == 2
    assert "has been filled in" in capsys.readouterr().err
    assert execute([*again, f"--labelled={sheet}", "--out=taught"]) == 0
    assert sheet.read_text() == text

    report = json.loads(Path("taught/report.json").read_text())
    assert (report["adaptation"]["images"], report["adaptation"]["labelled"]) == (80, 5)
    direct = world.model.adapt("new", labelled=sheet).predict_proba(paths)
    np.testing.assert_allclose(fc_tf.load("taught").predict_proba(paths), direct, atol=1e-3)
    assert execute(["predict", "--model=taught", "--images=new", "--details"]) == 0
    written = list(csv.DictReader(Path("predictions.csv").read_text().splitlines()))
    assert {row["unfamiliar"] for row in written} == {"false"}
