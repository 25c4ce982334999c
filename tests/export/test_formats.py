"""The `export` command. Each format is opened as a program without fc_tf would open it."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from image_files import scene
from PIL import Image
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

import fc_tf
from fc_tf.cli import execute
from fc_tf.data.images.intensity import Window
from fc_tf.data.images.resize import resize
from fc_tf.export import litert
from fc_tf.export.deploy import Deployment
from fc_tf.export.serving import WARM_UP
from fc_tf.model.head import LinearHead

RELEASE = Path(__file__).parents[1] / "release" / "b6d6c11"
PHOTO = scene(5, 50, 41)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def export(model, *flags):
    return execute(["export", f"--model={model}", *flags])


def by_litert(path, model, image=None):
    interpreter = Interpreter(path)
    interpreter.allocate_tensors()
    assert not any("Flex" in op["op_name"] for op in interpreter._get_ops_details())
    assert interpreter.get_output_details()[0]["name"] == "probabilities"
    pixels = (resize(PHOTO, model.preprocess.size) if image is None else image)[None]
    return interpreter.get_signature_runner()(images=pixels)["probabilities"]


def by_keras(path, model, image=PHOTO):
    return keras.saving.load_model(path)(image[None])


def by_tensorflow(path, model):
    serve = tf.saved_model.load(path).signatures["serving_default"]
    return serve(images=tf.constant(PHOTO[None]))["probabilities"]


@pytest.mark.parametrize("make", ["blend", "grey lenet"])
@pytest.mark.parametrize(
    ("flags", "run", "tolerance"),
    [
        (["--format=litert", "--out=m.tflite"], by_litert, 1e-3),
        (["--format=litert", "--int8", "--out=m.tflite"], by_litert, 0.03),
        (["--format=keras", "--out=m.keras"], by_keras, 1e-3),
        (["--format=savedmodel", "--out=m"], by_tensorflow, 1e-3),
    ],
)
def test_each_format_gives_predicts_probabilities(make, flags, run, tolerance, tiny):
    model, folder = tiny(make)
    assert export(folder, *flags) == 0
    out = flags[-1].removeprefix("--out=")
    np.testing.assert_allclose(run(out, model), model.predict_proba([PHOTO]), atol=tolerance)
    assert out == "m" or Path(f"{out}.labels.txt").read_text().split() == model.classes


@pytest.mark.parametrize("make", ["transformer", "keras"])
@pytest.mark.parametrize(("out", "run"), [("m.tflite", by_litert), ("m.keras", by_keras)])
def test_a_file_applies_the_intensity_window(make, out, run, tiny):
    model, _ = tiny(make)
    size, window = model.preprocess.size, Window(1000, 1510, floats=False)
    model = replace(model, preprocess=replace(model.preprocess, window=window))
    Deployment("litert" if out == "m.tflite" else "keras", out).write(model)
    grey = 990 + 2 * scene(1, size, size)[..., 0].astype(np.uint16)
    Image.fromarray(grey).save("deep.png")
    answer = run(out, model, np.float32(np.dstack([grey] * 3)))
    np.testing.assert_allclose(answer, model.predict_proba("deep.png"), atol=1e-3)


def test_int8_that_moves_the_features_by_a_tenth_is_not_kept(tiny, monkeypatch, capsys):
    def off(path, inputs, answer=litert.answer):
        outputs = answer(path, inputs)
        return {**outputs, "features": 1.1 * outputs["features"]}

    monkeypatch.setattr(litert, "answer", off)
    assert export(tiny("transformer")[1], "--format=litert", "--int8") == 1
    assert "leave out --int8" in capsys.readouterr().err and not list(Path().iterdir())


def test_an_export_that_labels_the_users_images_otherwise_is_not_kept(tiny, monkeypatch, capsys):
    def off(path, inputs, answer=litert.answer):
        outputs = answer(path, inputs)
        return {**outputs, "probabilities": outputs["probabilities"] * (-1) ** (len(inputs) == 1)}

    monkeypatch.setattr(litert, "answer", off)
    Image.fromarray(PHOTO).save("photo.png")
    assert export(tiny("transformer")[1], "--format=litert", "--images=photo.png") == 1
    assert "1 of 1 images otherwise" in capsys.readouterr().err


def test_an_exact_export_is_kept_where_predicts_rounding_changes_a_label(tiny, caplog):
    model = tiny("transformer")[0].on_engine("int8")
    exact, rounded = (one.embed([PHOTO])[0] for one in (model.on_engine("float32"), model))
    # A head that tells the photo's two sets of features apart.
    kernel = np.outer((exact - rounded) / np.sum((exact - rounded) ** 2), [4, -4, 0])
    model = replace(model, head=LinearHead((exact + rounded) / 2, kernel, np.zeros(3)))
    Deployment("onnx", "m.onnx").write(model, [PHOTO])
    assert Path("m.onnx").exists() and "1 of 1 images otherwise than predict" in caplog.text


@pytest.mark.parametrize("name", ["finished", "classifier"])
def test_the_first_releases_models_convert_to_litert(name):
    model = fc_tf.load(shutil.copytree(RELEASE / name, name))
    assert export(name, "--format=litert", "--out=model.tflite") == 0
    expected = model.predict_proba([PHOTO])
    np.testing.assert_allclose(by_litert("model.tflite", model), expected, atol=1e-3)


def test_serving_adds_a_version_that_answers_its_own_warm_up():
    shutil.copytree(RELEASE / "classifier", "classifier")
    Path("served/6").mkdir(parents=True)
    assert export("classifier", "--format=serving", "--out=served") == 0
    saved, outputs = tf.saved_model.load("served/7"), {}
    for record in tf.data.TFRecordDataset(f"served/7/{WARM_UP}").as_numpy_iterator():
        request = PredictionLog.FromString(record).predict_log.request
        inputs = {name: tf.constant(tf.make_ndarray(one)) for name, one in request.inputs.items()}
        name = request.model_spec.signature_name
        outputs[name] = set(saved.signatures[name](**inputs))
    assert outputs.keys() == saved.signatures.keys()
    assert outputs["predict_bytes"] == outputs["serve_bytes"] - {"features"}


@pytest.fixture
def teacher(paint):
    for colour in ("blue", "red"):
        paint(Path("photos", colour), colour, 5)
        paint(Path("photos", f"unlabelled {colour}"), colour, 5)
    layers = [keras.layers.Rescaling(1 / 255, -0.5), keras.layers.GlobalAveragePooling2D()]
    mean = keras.Sequential([keras.Input((8, 8, 3)), *layers])
    images = ["photos/blue/0.png", "photos/red/0.png"]
    fc_tf.fit(images, ["blue", "red"], model=mean, engine="float32").save("teacher")


def test_a_student_for_phones_is_under_25_mb(teacher):
    flags = ["--student=dinov2_small", "--student_size=28", "--images=photos"]
    assert export("teacher", *flags, "--format=litert", "--int8", "--details") == 0
    assert Path("exported.tflite").stat().st_size < 25e6
    run = Interpreter("exported.tflite").get_signature_runner()
    blue, red, stranger = (
        run(images=resize(np.asarray(image), 28)[None])
        for image in (Image.open("photos/blue/1.png"), Image.open("photos/red/1.png"), PHOTO)
    )
    assert [one["probabilities"].argmax() for one in (blue, red)] == [0, 1]
    assert stranger["unfamiliarity"] > 2 * red["unfamiliarity"]


def test_a_student_learns_from_unlabelled_images_and_states_its_cost(teacher, capsys):
    flags = ["--student=resnet18", "--student_size=16", "--student_steps=2", "--images=photos"]
    assert export("teacher", *flags, "--engine=float32") == 0
    assert re.search(r"agrees with the model on 100.0% of 4 held-out", capsys.readouterr().out)
    student = fc_tf.load("exported")
    assert "resnet18 at 16 px" in repr(student) and not Path("exported/report.html").exists()
    assert set(student.predict("photos/unlabelled red")["label"]) == {"red"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--format=coreml"], "one of: keras, litert, onnx, savedmodel, serving"),
        (["--format=litert", "--out=model.bin"], "ends in .tflite"),
        (["--int8"], "has no --int8"),
        (["--format=serving", "--out=."], "no numbered model"),
        (["--out=classifier", "--overwrite"], "would replace an input"),
        (["--format=keras"], "use --format=savedmodel"),
        (["--student=resnet18"], "--images is missing"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(flags, message, capsys):
    shutil.copytree(RELEASE / "classifier", "classifier")
    assert export("classifier", *flags) == 2
    assert message in capsys.readouterr().err
    assert [path.name for path in Path().iterdir()] == ["classifier"]
