"""Exported files, in the runtimes that they are for."""

import functools
import sys
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import keras
import numpy as np
import pytest
import tiny_models
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.cpu_options import CpuOptions
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from ai_edge_litert.options import Options
from ai_edge_litert.tools.flatbuffer_utils import read_model
from image_files import scene
from PIL import Image

import fc_tf
from fc_tf.backbones.entry import SIGLIP
from fc_tf.data.images.intensity import Window
from fc_tf.data.images.resize import resize
from fc_tf.export import litert, onnx, savedmodel
from fc_tf.export.deploy import Deployment
from fc_tf.export.prototypes import MIN_IMAGES, anonymous, group_means
from fc_tf.model.encoder import Weights
from fc_tf.model.exemplars import Exemplars

sys.modules["openvino_telemetry"] = None  # OpenVINO then reports nothing.
sys.modules.setdefault("cv2", ModuleType("cv2"))  # MediaPipe imports it, only to draw with.

PHOTOS = np.stack([scene(seed, 50, 21) for seed in range(5)])
XNNPACK_FORCE_FP16 = 4


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def checked():
    """A model with exemplars, and a threshold that accepts some of `PHOTOS`."""

    @functools.cache
    def make(name):
        model = tiny_models.MAKES[name]().on_engine("float32")
        features = model.embed([scene(seed, 32, 32) for seed in range(10, 42)])
        model = replace(model, exemplars=Exemplars(features, np.arange(32) % 3, np.zeros(32, int)))
        middle = np.sort(model.predict_proba(PHOTOS).max(axis=1))[1:3].mean()
        return model.accepting(middle, min_accuracy=0.9)

    return make


def in_onnx_runtime(model, images=PHOTOS):
    Deployment("onnx", "m.onnx").write(model)
    return onnx.answer(Path("m.onnx"), images)


def in_openvino(model):
    import openvino

    Deployment("onnx", "m.onnx").write(model)
    run = openvino.Core().compile_model("m.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return {output.any_name: values for output, values in run(PHOTOS).items()}


def in_litert(model):
    Deployment("litert", "m.tflite", details=True).write(model)
    run = Interpreter("m.tflite").get_signature_runner()
    each = [run(images=resize(photo, model.preprocess.size)[None]) for photo in PHOTOS]
    return {name: np.concatenate([one[name] for one in each]).squeeze() for name in each[0]}


def in_keras(model):
    Deployment("keras", "m.keras", details=True).write(model)
    return keras.saving.load_model("m.keras")(PHOTOS)


def in_tensorflow(model):
    Deployment("savedmodel", "m").write(model)
    loaded, features = fc_tf.load("m"), model.embed(PHOTOS)
    outputs = savedmodel.answer(Path("m"), PHOTOS)
    assert loaded.exemplars is None
    np.testing.assert_allclose(loaded.unfamiliarity(features), outputs["unfamiliarity"], atol=1e-3)
    return outputs


def in_mediapipe(model, pixels, **options):
    import mediapipe

    Deployment("litert", "m.tflite", **options).write(model)
    with mediapipe.tasks.vision.ImageClassifier.create_from_model_path("m.tflite") as classifier:
        result = classifier.classify(mediapipe.Image(mediapipe.ImageFormat.SRGB, pixels))
    return {
        head.head_name: {one.category_name: one.score for one in head.categories}
        for head in result.classifications
    }


@pytest.mark.parametrize(
    ("make", "run"),
    [
        *[
            (make, run)
            for make in ("blend", "grey lenet")
            for run in (in_onnx_runtime, in_openvino)
        ],
        ("blend", in_litert),
        *[("keras", run) for run in (in_litert, in_keras, in_tensorflow)],
    ],
)
def test_every_output_is_the_models(make, run, checked):
    model = checked(make)
    outputs, features = run(model), model.embed(PHOTOS)
    np.testing.assert_allclose(outputs["features"], features, atol=1e-3)
    np.testing.assert_allclose(outputs["probabilities"], model.predict_proba(PHOTOS), atol=1e-3)
    unfamiliarity = anonymous(model).unfamiliarity(features)
    np.testing.assert_allclose(outputs["unfamiliarity"], unfamiliarity, atol=1e-3)
    np.testing.assert_array_equal(outputs["accepted"], model.predict(PHOTOS)["accepted"])


@pytest.mark.parametrize("run", [in_onnx_runtime, in_litert, in_keras])
def test_without_exemplars_or_a_threshold_it_goes_by_doubt_and_accepts_nothing(run, tiny):
    model = tiny("transformer")[0]
    model = replace(model, head=model.head.scaled(0.2))
    outputs, expected = run(model), model.predict(PHOTOS, details=True)["unfamiliarity"]
    np.testing.assert_allclose(outputs["unfamiliarity"], expected, rtol=0.01)
    assert not np.any(outputs["accepted"])


def test_a_prototype_is_the_mean_of_several_different_images():
    rng = np.random.default_rng(0)
    compared = np.concatenate([rng.normal(size=(60, 2)), np.full((9, 2), 50)])
    # Each image has a feature of its own, so a mean shows which it was made of.
    shares = group_means(np.eye(len(compared)), compared)
    assert (shares > 0).sum(axis=1).min() >= MIN_IMAGES and not shares[:, 60:].any()
    assert group_means(np.eye(7), compared[:7]) is None


def test_no_training_images_features_are_in_the_file(checked):
    model = checked("blend")
    Deployment("litert", "m.tflite", details=True).write(model)
    file = read_model("m.tflite")
    stored = [(one.shape, file.buffers[one.buffer].data) for one in file.subgraphs[0].tensors]
    rows = [data.view("f4") for shape, data in stored if data is not None and shape[-1] == 32]
    rows = np.concatenate(rows).reshape(-1, 32)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True) + 1e-9
    assert 0.9 < (rows @ model.exemplars.features[:, :32].T).max() < 0.9999


@pytest.mark.parametrize("make", ["transformer", "keras"])
def test_mediapipe_finds_one_classifier_with_the_names(make, tiny):
    model = tiny(make)[0]
    model = replace(model, card=replace(model.card, classes=("a b", "two\nlines", "été")))
    pixels = resize(PHOTOS[0], model.preprocess.size)
    expected = dict(zip(["a b", "two lines", "été"], model.predict_proba([pixels])[0], strict=True))
    assert in_mediapipe(model, pixels) == {"probabilities": pytest.approx(expected, abs=1e-3)}


def test_mediapipe_shows_whether_a_checked_model_accepts(checked):
    heads = in_mediapipe(checked("blend").accepting(1, 0.9), resize(PHOTOS[0], 32), int8=True)
    assert list(heads) == ["probabilities", "accepted"] and heads["accepted"] == {"accepted": 0}


def test_an_intensity_window_takes_raw_samples_or_mediapipes_8_bits(tiny):
    plain = tiny("transformer")[0]
    window = Window(1000, 1510, floats=False)
    model = replace(plain, preprocess=replace(plain.preprocess, window=window))
    raw = 990 + 2 * PHOTOS[0].astype(np.uint16)[..., [0, 0, 0]]
    Image.fromarray(raw[..., 0]).save("deep.png")
    served = in_onnx_runtime(model, np.float32([raw]))["probabilities"]
    np.testing.assert_allclose(served, model.predict_proba("deep.png"), atol=1e-3)
    pixels = resize(PHOTOS[0], 24)
    expected = dict(zip("abc", plain.predict_proba([pixels])[0], strict=True))
    assert in_mediapipe(model, pixels)["probabilities"] == pytest.approx(expected, abs=1e-3)


def test_an_operation_that_onnx_lacks_is_named():
    layers = keras.layers.Resizing(4, 4, antialias=True), keras.layers.Flatten()
    with pytest.raises(fc_tf.UserError, match="lacks this model's ScaleAndTranslate"):
        Deployment("onnx", "m.onnx").write(tiny_models.with_head(tiny_models.of_keras(*layers)))


@pytest.mark.parametrize("int8", [False, True])
def test_it_keeps_to_the_gpu_delegates_rules(int8, checked, capsys):
    import tensorflow as tf

    litert.write(anonymous(checked("blend")), Path("m.tflite"), int8, details=True)
    tf.lite.experimental.Analyzer.analyze("m.tflite", gpu_compatibility=True)
    assert "looks compatible with GPU delegate" in capsys.readouterr().out
    body = read_model("m.tflite").subgraphs[0]
    shapes = [body.tensors[one].shape for step in body.operators for one in step.outputs]
    assert all(shape[0] == 1 and len(shape) <= 4 for shape in shapes)


@pytest.fixture
def outliers():
    """A file whose tokens reach hundreds, as SigLIP's do, and an image for it."""
    encoder = replace(tiny_models.transformer(SIGLIP, 16), intermediates=True)
    tensors = encoder.weights.read()
    tensors["encoder.layer.1.mlp.fc2.bias"] = np.float32(np.linspace(-900, 900, 32))
    tensors["encoder.layer.0.mlp.fc1.bias"][::2] = -300
    model = tiny_models.with_head(replace(encoder, weights=Weights.of(tensors)))
    litert.write(model, Path("m"), details=True)
    return "m", resize(PHOTOS[0], 16)[None]


def test_no_value_overflows_half_precision(outliers):
    path, pixels = outliers
    run = Interpreter(
        path,
        experimental_preserve_all_tensors=True,
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    )
    run.get_signature_runner()(images=pixels)
    results = [step.outputs[0] for step in read_model(path).subgraphs[0].operators]
    assert 900 <= max(abs(run.get_tensor(one)).max() for one in results) < np.finfo("f2").max


def test_it_gives_the_same_features_in_half_precision(outliers):
    path, pixels = outliers
    half = Options(cpu_options=CpuOptions(xnnpack_flags=XNNPACK_FORCE_FP16))
    run = CompiledModel.from_file(path, options=half)
    inputs, outputs = run.create_input_buffers(0), run.create_output_buffers(0)
    inputs[0].write(pixels)
    run.run_by_index(0, inputs, outputs)
    exact = Interpreter(path).get_signature_runner()(images=pixels)["features"]
    assert 1e-6 < abs(outputs[1].read(exact.size, np.float32) - exact).max() < 0.01


@pytest.mark.parametrize(
    ("format", "out", "fix"), [("litert", "m.tflite", "`int8` or"), ("onnx", "m.onnx", "use `for")]
)
def test_a_file_past_2_gb_is_refused_by_name(format, out, fix, tiny):
    model = tiny("transformer")[0]
    huge = Weights("huge", lambda: {"all": np.broadcast_to(np.float32(0), 600_000_000)})
    model = replace(model, encoders=(replace(model.encoders[0], weights=huge),))
    with pytest.raises(fc_tf.UserError, match=f"{out} would take 2.4 GB.*{fix}"):
        Deployment(format, out).write(model)
    assert not list(Path().iterdir())
