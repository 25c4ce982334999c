"""What users stored with 0aa8f0c (0.2.0) opens, and gives the answers that it gave then."""

import hashlib
import json
import pickle
import shutil
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image
from release import make_0aa8f0c as made
from release.helpers import assert_holds, read, report_anew, run
from release.tiny_vits import shrink

import fc_tf
from fc_tf.backbones.catalog import BACKBONES

STORED = Path(__file__).with_name("0aa8f0c")
COLOURS = ["blue", "green", "red"]


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    """Works in a copy, beside the images. Runs and studies name that copy; models do not."""
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    made.paint_all(tmp_path)
    shrink(BACKBONES, tmp_path / "hub", monkeypatch)
    for name in ("config.json", "flags.cfg", "study.json"):
        for path in tmp_path.rglob(name):
            path.write_text(path.read_text().replace(str(made.HOME), str(tmp_path)))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def answers():
    return read(STORED / "answers" / "answers.json")


def assert_answers_as(model, name):
    images = made.new_images(name)
    old, new = pd.read_csv(f"answers/{name}.csv"), model.predict(images, details=True)
    pd.testing.assert_frame_equal(new[old.columns], old, atol=1e-4, check_dtype=False)
    features = np.load(f"answers/{name}.npz")["features"]
    np.testing.assert_allclose(model.embed(images), features, atol=1e-4)


def exact(name):
    return fc_tf.load(name, engine="float32")


def assert_is_private(content):
    assert bytes(made.HOME) not in content and b"data:image" not in content


@pytest.mark.parametrize("name", made.MODELS)
def test_a_model_answers_as_it_did(name):
    shutil.rmtree("hub")  # A stored model needs no download.
    assert_answers_as(exact(name), name)


@pytest.mark.parametrize("name", ["updated", "window", "shallow"])
def test_a_models_copy_answers_alike_and_holds_no_photo_or_absolute_path(name):
    exact(name).save("copy")
    shutil.rmtree(name)
    assert_answers_as(exact("copy"), name)
    old = pd.read_csv(f"answers/{name}.csv")
    serve = tf.saved_model.load("copy").signatures["serve_bytes"]
    served = serve(image_bytes=tf.constant([Path(path).read_bytes() for path in old["path"]]))
    np.testing.assert_allclose(np.max(served["probabilities"], 1), old["probability"], atol=0.01)
    for path in filter(Path.is_file, Path("copy").rglob("*")):
        assert_is_private(path.read_bytes())


def test_a_models_pickle_holds_no_photo_or_absolute_path():
    pickled = pickle.dumps(exact("updated"))
    model = pickle.loads(pickled)
    assert_is_private(pickled + f"{model.report} {model.page}".encode())


def test_the_default_model_runs_on_the_default_engine_and_exports():
    old = pd.read_csv("answers/updated.csv")
    run("predict --model=updated --images=mixed")
    assert pd.read_csv("predictions.csv")["label"].tolist() == old["label"].tolist()
    run("export --model=updated --format=litert --out=model.tflite")
    run("export --model=updated --format=keras --out=model.keras")
    images = [Image.open(path).resize((224, 224), Image.BILINEAR) for path in old["path"]]
    answered = keras.saving.load_model("model.keras")(np.float32(images))
    assert np.take(COLOURS, np.argmax(answered, 1)).tolist() == list(old["label"])


def test_a_models_report_keeps_its_figures():
    old = read("default/report.json")
    figures = {key: old[key] for key in ("classes", "expected_accuracy", "targets")}
    assert_holds(fc_tf.load("default").report, figures)


def test_a_pickled_model_and_estimator_answer_as_they_did():
    assert_answers_as(pickle.loads(Path("model.pickle").read_bytes()), "probe")
    estimator = pickle.loads(Path("estimator.pickle").read_bytes())
    old = np.load("answers/estimator.npy")
    np.testing.assert_allclose(estimator.predict_proba("mixed"), old, atol=1e-4)
    assert estimator.predict("mixed").tolist() == [3 + index for index in old.argmax(axis=1)]
    assert estimator.get_params()["model"] == "own.keras"


def test_a_critic_adapts_as_it_did():
    before, after = (pd.read_csv(f"answers/{name}.csv")["label"] for name in ("default", "adapted"))
    assert not before.equals(after)
    run(f"{made.ADAPT} --model=default --critic=critic.json --out=new")
    assert exact("new").predict("mixed")["label"].tolist() == after.tolist()


def test_an_adapted_models_sheet_is_filled_in_and_given_back():
    sheet = pd.read_csv("adapted/to_label.csv")
    sheet["path"] = sheet["path"].str.replace(str(made.HOME), str(Path.cwd()))
    sheet["label"] = pd.read_csv("labels.csv")["label"]
    sheet.to_csv("adapted/to_label.csv", index=False)
    run(f"{made.ADAPT} --model=adapted --labelled=adapted/to_label.csv --out=new")
    old = pd.read_csv("answers/updated.csv")
    assert exact("new").predict("mixed")["label"].tolist() == old["label"].tolist()


def test_an_adapted_model_remembers_its_labels_and_not_its_range():
    assert read("updated/report.json")["expected_accuracy"]
    model, labels = exact("updated"), pd.read_csv("labels.csv")
    assert model.report["expected_accuracy"] is None and not model.card.scores
    assert "Expect" not in model.page + model.review
    again = model.adapt("mixed", to_label=1000)
    asked = {f"mixed/{one['path']}" for one in again.report["to_label"]}
    assert asked == set(map(str, Path("mixed").iterdir())) - set(labels["path"])
    assert again.predict(labels["path"])["label"].tolist() == labels["label"].tolist()


def test_a_finished_run_stays_finished_and_starts_another():
    result = Path("finished/result.json").read_bytes()
    run(made.FINISHED)
    run(made.SHALLOW)
    assert Path("finished/result.json").read_bytes() == result
    run(f"{made.FINISHED} --init_from=finished --steps=0 --run_dir=next --noexport")
    np.testing.assert_array_equal(made.head_bias("next"), made.head_bias("finished"))
    assert_holds(read("next/result.json")["targets"], read("finished/result.json")["targets"])


@pytest.mark.parametrize("name", made.STOPPED)
def test_the_same_command_finds_a_stopped_run_and_resumes_it_exactly(name, answers):
    stopped = answers["stopped"][name]
    # The release's name for the folder, had the images been here.
    named_by = json.dumps(stopped["named_by"], sort_keys=True)
    digest = hashlib.sha256(named_by.replace(str(made.HOME), str(Path.cwd())).encode()).hexdigest()
    folder = Path(stopped["folder"]).rename(stopped["folder"][:-6] + digest[:6])
    run(made.STOPPED[name])
    assert len(list(Path("runs").iterdir())) == len(made.STOPPED)
    assert read(folder / "result.json")["resumed_from_step"] == 20
    np.testing.assert_allclose(made.head_bias(folder), stopped["resumed_bias"], atol=1e-5)


def test_a_learned_loss_has_the_value_it_had(answers):
    learned = Path("search/loss.json").read_bytes()
    run(f"{made.SEARCH} --run_dir=search")
    assert Path("search/loss.json").read_bytes() == learned
    labels, probabilities = np.array([0, 2]), np.array([[0.7, 0.2, 0.1], [0.3, 0.3, 0.4]])
    for path, value in answers["losses"].items():
        loss = fc_tf.TaylorLoss.load(path)
        assert float(loss(labels, probabilities)) == pytest.approx(value, rel=1e-5)


def test_a_loss_from_features_fits_the_head_that_it_did():
    run(f"{made.FITS['learned']} --image_size=112 --engine=float32 --out=new")
    old = pd.read_csv("answers/learned.csv")
    assert exact("new").predict("mixed")["label"].tolist() == old["label"].tolist()


def test_a_stopped_search_goes_on_from_its_coefficients(answers):
    run(f"{made.SEARCH} --run_dir=stopped_search")
    result = read("stopped_search/result.json")
    assert (result["resumed_from_step"], result["steps"]) == (2, 4)
    # Each step moves a coefficient by about 0.01, so two from the start would fall short.
    resumed = read("stopped_search/loss.json")["coefficients"]
    whole = read("search/loss.json")["coefficients"]
    assert resumed != answers["stopped_coefficients"]
    np.testing.assert_allclose(resumed[3:], whole[3:], atol=0.01)


@pytest.mark.parametrize("study", ["study", "study.json"])
def test_a_study_and_its_archive_report_what_they_did(study):
    old = read("study/report.json")
    tables = {kind: Path(f"study/report.{kind}").read_text() for kind in ("csv", "tex")}
    if study == "study.json":
        shutil.rmtree("study")
    new = report_anew(study)
    for part in ("methods", "metrics"):
        assert_holds(new[part], old[part])
    assert Path("study/report.csv").read_text() == tables["csv"]
    assert Path("study/report.tex").read_text().split() == tables["tex"].split()


def test_an_unfinished_study_is_finished_by_the_same_command():
    done = {path: path.read_bytes() for path in Path("unfinished").rglob("result.json")}
    run("report --study_dir=unfinished")
    assert read("unfinished/report.json")["missing"]
    run(f"{made.STUDY} --study_dir=unfinished")
    run("report --study_dir=unfinished")
    assert all(path.read_bytes() == content for path, content in done.items())
    old, new = (read(f"{name}/report.json")["methods"] for name in ("study", "unfinished"))
    for name, row in old.items():
        assert_holds(new[name], {key: row[key] for key in ("runs", "mean")})
