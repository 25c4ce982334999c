import csv
import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import fc_tf
from fc_tf import make_config
from fc_tf.cli import execute
from fc_tf.data.images.decoder import decode
from fc_tf.model import storage
from fc_tf.model.engines import tensorflow as engine
from fc_tf.training.run_folder import RunFolder

COLOURS = ("blue", "green", "red")


@pytest.fixture(scope="module")
def prepared(tmp_path_factory, painter):
    """Two domains, a run on them that has no classifier, and a classifier fitted on top of it."""
    root, paint = tmp_path_factory.mktemp("prepared"), painter("prepared")
    for colour in COLOURS:
        paint(root / "data" / "home" / colour, colour, 4)
        paint(root / "data" / "away" / colour.upper(), colour, 6)
    (root / "notes.txt").write_text("mine")
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Rescaling(1 / 255), keras.layers.Conv2D(6, 3)]
    layers += [keras.layers.BatchNormalization(), keras.layers.GlobalAveragePooling2D()]
    network = keras.Sequential([keras.Input((8, 8, 3)), *layers])
    run = RunFolder(root / "run")
    with run.claim(make_config(data_dir=root / "data", target="away").flat(), {}):
        storage.write(fc_tf.load(network), run.export)
    flags = [f"--model={run.path}", f"--images={root}/data/home", f"--out={root}/fitted"]
    assert execute(["fit", *flags]) == 0
    return root


@pytest.fixture(autouse=True)
def workspace(prepared, tmp_path, monkeypatch):
    shutil.copytree(prepared, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def succeed(capsys):
    def run(command):
        capsys.readouterr()
        assert execute(command.split()) == 0
        return capsys.readouterr()

    return run


def predictions():
    with open("predictions.csv", encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("freeze_from", [0, 1000])
def test_embed_gives_the_exports_features_and_skips_broken_files(succeed, monkeypatch, freeze_from):
    monkeypatch.setattr(engine, "FREEZE_FROM", freeze_from)
    monkeypatch.setattr(engine, "_MAX_BATCH", 5)
    Path("data/home/green/broken.jpg").write_text("not an image")
    output = succeed("embed --model=run --images=data/home --out=new/features --cache_dir=cache")
    assert "broken.jpg" in output.err
    stored = np.load("new/features", allow_pickle=False)
    assert stored["format"] == 1
    assert stored["paths"].tolist() == sorted(map(str, Path("data/home").rglob("*.png")))
    saved = tf.saved_model.load("run/export")
    images = tf.constant(np.stack([decode(path) for path in stored["paths"]]))
    expected = saved.signatures["serving_default"](images=images)["features"]
    np.testing.assert_allclose(stored["features"], expected, atol=1e-5)


def test_a_fitted_model_labels_new_images(succeed):
    succeed("predict --model=fitted --images=data/away")
    rows = predictions()
    assert [row["label"] for row in rows] == [Path(r["path"]).parent.name.lower() for r in rows]
    assert len(rows) == 18
    assert all(0.8 < float(row["probability"]) < 0.99 for row in rows)


def test_a_fitted_model_is_refitted_in_place_from_one_image_a_class(succeed, paint):
    paint(Path("few/=1+1"), "yellow", 1)
    paint(Path("few/é, è"), "purple", 1)
    output = succeed("fit --model=fitted --images=few --out=fitted --overwrite")
    assert "Cannot cross-validate" in output.out
    paint(Path("@new"), "yellow", 1)
    paint(Path("@new/sub"), "purple", 1)
    succeed("predict --model=fitted --images=@new")
    cells = [(row["path"], row["label"]) for row in predictions()]
    assert cells == [("./@new/0.png", "'=1+1"), ("./@new/sub/0.png", "é, è")]


def test_fit_reports_its_protocol_and_what_it_skipped(succeed, paint):
    paint(Path("data/home"), "white", 1)
    paint(Path("data/home/empty"), "white", 0)
    paint(Path("data/home/single"), "white", 1)
    Path("data/home/ruined").mkdir()
    Path("data/home/ruined/0.png").touch()
    output = succeed("fit --model=run --images=data/home")
    assert "100.0% (4 stratified folds; 12 of 13 images" in output.out
    assert all(name in output.err for name in ("home/0.png", "empty", "class 'ruined'"))


def test_evaluate_scores_a_classifier_whatever_the_case_of_the_classes(succeed):
    output = succeed("evaluate --model=fitted --data_dir=data --probes=basic --out=scores.json")
    result = json.loads(Path("scores.json").read_text())
    assert result["format"] == 1
    assert result["targets"].keys() == {"home", "away"}
    assert result["targets"]["away"]["per_class"] == dict.fromkeys(COLOURS, 1)
    assert ["Head", "100.0", "100.0", "100.0"] in map(str.split, output.out.splitlines())


def test_evaluate_marks_a_training_domain_wherever_it_lies_now(succeed):
    Path("data/home").rename("data/moved")
    output = succeed("evaluate --model=fitted --data_dir=data --probes=none --out=scores.json")
    targets = json.loads(Path("scores.json").read_text())["targets"]
    assert (targets["moved"]["trained_on"], targets["away"]["trained_on"]) == (True, False)
    assert "moved*" in output.out and "away*" not in output.out


def test_evaluate_gives_new_classes_probes_and_decathlon_domains_a_score(succeed):
    Path("data/home/red").rename("data/home/crimson")
    Path("data/home/blue").rename("data/home/navy")
    Path("data/home/green").rename("data/home/lime")
    Path("data/home").rename("data/dtd")
    succeed("evaluate --model=fitted --data_dir=data --target=dtd --probes=basic --out=scores.json")
    result = json.loads(Path("scores.json").read_text())
    assert "accuracy" not in result["targets"]["dtd"]
    assert result["decathlon_score"] == {"svm": 1000, "knn": 1000}


def test_evaluate_takes_a_runs_own_data_and_warns_of_its_sources(succeed):
    output = succeed("evaluate --model=run")
    assert "away" in output.out and "home" not in output.out and "3 shots" in output.out
    assert "warning" not in output.err
    assert "trained on home" in succeed("evaluate --model=run --target=home --probes=none").err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("embed --model=resnet19 --images=data", "did you mean 'resnet18'"),
        ("embed --model=runs/gone --images=data", "does not exist"),
        ("embed --model=data --images=data", "neither a run folder"),
        ("embed --model=run --image_size=64 --images=data", "its own weights and image size"),
        ("embed --image_size=100 --images=data", "nearest size it can is 98"),
        ("embed --weights=gone.safetensors --images=data", "not a file"),
        ("embed --model=run", "--images is missing"),
        ("embed --model=run --images=fitted", "holds no images"),
        ("embed --model=run --images=run/flags.cfg", "none of the files"),
        ("embed --model=run --images=data --out=notes.txt", "add --overwrite"),
        ("embed --model=run --images=data --out=run/flags.cfg --overwrite", "belongs to the run"),
        ("embed --model=run --images=data --out=run/flags.cfg/x", "not a writable folder"),
        ("embed --model=run --images=data --out=data --overwrite", "is a folder"),
        ("predict --model=run --images=data", "run `fit`"),
        ("predict --model=fitted --images=data --out=notes.txt", "add --overwrite"),
        (
            "predict --model=fitted --images=notes.txt --out=notes.txt --overwrite",
            "input",
        ),
        ("fit --model=run --images=data", "too high"),
        ("fit --model=run --images=data/home/red", "no class folders"),
        ("fit --model=run --images=data/home --out=fitted", "add --overwrite"),
        ("fit --model=run --images=data/home --out=data --overwrite", "not just a model"),
        ("fit --model=run --images=data/home --out=run --overwrite", "not just a model"),
        ("evaluate --model=fitted", "--data_dir is missing"),
        ("evaluate --model=run --target=awey", "did you mean 'away'"),
        ("evaluate --model=run --out=notes.txt", "add --overwrite"),
        ("evaluate --backbone=resnet18 --data_dir=data", "add --model=resnet18"),
    ],
)
def test_bad_input_is_explained_and_changes_no_file(command, message, capsys):
    before = contents()
    assert execute(command.split()) == 2
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert contents() == before


def test_overwrite_spares_an_export_that_holds_other_files():
    Path("fitted/notes.txt").write_text("mine")
    assert execute(["fit", "--model=run", "--images=data/home", "--out=fitted", "--overwrite"]) == 2
    assert Path("fitted/notes.txt").exists()
