import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tiny_models
from PIL import Image

import fc_tf
from fc_tf.backbones.build import BackboneSettings
from fc_tf.cli import execute
from fc_tf.data.images.resize import resize
from fc_tf.model import engines
from fc_tf.model.encoder import Encoder, Weights
from fc_tf.model.engines import litert
from fc_tf.model.engines.interpreter import Interpreter
from fc_tf.model.engines.litert_graph import LiteGraph
from fc_tf.model.engines.runtime_graph import RuntimeGraph
from fc_tf.model.engines.session import Session
from fc_tf.model.engines.vit import transformer_part
from fc_tf.utils import hardware
from fc_tf.utils.cache import NO_CACHE, Cache


def error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def python(script, *arguments):
    environment = {**os.environ, "PYTHONPATH": str(Path(fc_tf.__file__).parents[1])}
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)


@pytest.mark.parametrize("make", tiny_models.MAKES)
def test_litert_gives_tensorflows_features(make, tiny, scenes):
    model, _ = tiny(make)
    assert error(model.on_engine("litert").embed(scenes), model.embed(scenes)) < 1e-4


@pytest.mark.parametrize("engine", engines.ROUNDING)
@pytest.mark.parametrize("make", ["blend", "transformer"])
def test_8_bits_stay_close_and_share_no_cached_features(make, engine, tiny, scenes, tmp_path):
    model = replace(tiny(make)[0], cache=Cache(tmp_path))
    exact, rounded = (model.on_engine(name).embed(scenes) for name in ("float32", engine))
    for block in np.split(np.arange(exact.shape[1]), len(model.widths)):
        assert 1e-5 < error(rounded[:, block], exact[:, block]) < 0.02
        # Its error is small beside what tells the images apart, too.
        centred = [one[:, block] - one[:, block].mean(axis=0) for one in (rounded, exact)]
        assert error(*centred) < 0.1


@pytest.mark.parametrize("make", ["blend", "grey lenet"])
def test_float16_stays_close(make, tiny, scenes):
    model, _ = tiny(make)
    assert 1e-5 < error(model.on_engine("float16").embed(scenes), model.embed(scenes)) < 0.005


@pytest.mark.parametrize(("outlier", "is_exact"), [(3e3, False), (1e5, True)])
def test_float16_survives_large_activations(outlier, is_exact, tiny, scenes):
    """The first one's square overflows in float16, and the second itself."""
    (encoder,) = tiny("transformer")[0].encoders
    tensors, name = encoder.weights.read(), "encoder.layer.0.mlp.fc2.bias"
    tensors[name] = tensors[name] + np.float32(outlier * np.eye(32)[3])
    model = tiny_models.with_head(replace(encoder, weights=Weights.of(tensors)))
    half, exact = (model.on_engine(name).embed(scenes) for name in ("float16", "litert"))
    assert error(half, exact) < (1e-5 if is_exact else 0.005)


def test_any_stages_tokens_can_be_had_from_a_loaded_model(tiny, scenes):
    model = fc_tf.load(tiny("blend")[1])
    assert model.tokens(scenes, 1, backbone="tiny_class_token").shape == (3, 37, 32)
    patches = model.tokens(scenes, 1)
    patches -= patches.mean(axis=-1, keepdims=True)
    mean = (patches / np.linalg.norm(patches, axis=-1, keepdims=True)).mean(axis=1)
    middle = model.embed(scenes)[:, 32:64]
    assert error(mean / np.linalg.norm(mean, axis=1, keepdims=True), middle) < 1e-4
    with pytest.raises(fc_tf.UserError, match="1 to 3"):
        model.tokens(scenes, 4)


def test_rotation_saves_rows_that_have_an_outlier():
    rng = np.random.default_rng(0)
    rows, kernel = (rng.normal(size=shape).astype(np.float32) for shape in [(20, 512), (32, 512)])
    rows[:, 3] = 100
    graph = LiteGraph(int8=True)
    outputs = {"features": graph.dense(graph.reshape(graph.input(rows.shape), *rows.shape), kernel)}
    rotated = Interpreter(graph.finish(outputs)).features([rows])
    steps = np.ptp(rows, axis=1, keepdims=True) / 255
    plain = np.rint(rows / steps) * steps @ kernel.T
    assert error(rotated, rows @ kernel.T) < 0.7 * error(plain, rows @ kernel.T)


@pytest.mark.parametrize("make", ["blend", "transformer"])
def test_onnx_runtimes_own_operations_give_tensorflows_features(make, tiny, scenes):
    for encoder in tiny(make)[0].encoders:
        pixels = np.stack([resize(np.asarray(one), encoder.image_size) for one in scenes])
        session = Session(transformer_part(RuntimeGraph(int8=False), encoder, "whole"))
        exact = engines.features(encoder, pixels, "float32", NO_CACHE, keep=False)
        assert error(session.features(pixels), exact) < 1e-4


def test_the_avx2_engine_neither_overflows_nor_lets_one_row_blur_another():
    """Rotated, the rows and the kernel are at their largest everywhere, and of one sign."""
    rows, kernel = np.zeros((3, 64), np.float32), np.zeros((16, 64), np.float32)
    rows[:, ::16], kernel[:, ::16] = [[1e4], [1e-3], [0]], np.arange(-8, 8)[:, None]
    graph = RuntimeGraph(int8=True)
    product = graph.dense(graph.reshape(graph.input(rows.shape), *rows.shape), kernel)
    content = graph.finish({"features": graph.reshape(product, 1, *product.shape)})
    np.testing.assert_allclose(Session(content).features([rows])[0], rows @ kernel.T, rtol=0.01)


def test_the_avx2_engine_gives_an_image_the_same_features_in_any_batch(tiny, scenes, monkeypatch):
    monkeypatch.setattr("fc_tf.model.engines.session.engine_threads", lambda: 2)
    model = tiny("blend")[0].on_engine("int8_avx2")
    alone = np.concatenate([model.embed([one]) for one in scenes])
    np.testing.assert_array_equal(alone, model.embed(scenes))


def test_onnx_runtime_keeps_no_telemetry(tiny, tmp_path, monkeypatch):
    """With it on, ONNX Runtime stores a device's id and a queue of events in the user's cache."""
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    script = """
import os, sys, numpy as np, fc_tf
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1" and "onnxruntime" not in sys.modules
model = fc_tf.load(sys.argv[1], engine="int8_avx2", cache_dir="/dev/null")
model.predict(np.zeros((1, 32, 32, 3), np.uint8))
"""
    folder = tiny("blend")[1]
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    done = python(script, folder)
    assert done.returncode == 0, done.stderr
    assert not list(tmp_path.rglob("*onnxruntime*"))


def test_a_conversion_is_kept(tiny, scenes, tmp_path, monkeypatch):
    folder = tiny("blend")[1]
    first = fc_tf.load(folder, engine="litert", cache_dir=tmp_path).predict_proba(scenes)
    monkeypatch.delattr(engines, "transformer_part")
    again = fc_tf.load(folder, engine="litert", cache_dir=tmp_path).predict_proba(scenes)
    np.testing.assert_array_equal(first, again)


def test_a_transformer_predicts_and_is_saved_without_tensorflow_or_a_cache(tiny, scenes, tmp_path):
    model, folder = tiny("blend")
    Image.fromarray(scenes[1]).save(tmp_path / "new.png")
    (tmp_path / "file").touch()
    script = (
        "import sys, fc_tf; from fc_tf.cli import execute; "
        f"fc_tf.load('{folder}', engine='auto', cache_dir='/dev/null').save('{tmp_path}/again'); "
        "sys.exit(execute(sys.argv[1:]) or 'tensorflow' in sys.modules)"
    )
    flags = f"--model={folder}", f"--images={tmp_path}/new.png", f"--out={tmp_path}/labels.csv"
    done = python(script, "predict", *flags, "--engine=auto", f"--cache_dir={tmp_path}/file/cache")
    assert done.returncode == 0, done.stderr
    label = model.predict(scenes)["label"][1]
    assert f"new.png,{label}," in (tmp_path / "labels.csv").read_text()


@pytest.mark.parametrize("engine", ["litert", "int8_avx2"])
def test_a_worker_forked_after_predicting_answers_alike(engine, tiny, tmp_path, monkeypatch):
    script = """
import os, sys, numpy as np, fc_tf
model = fc_tf.load(sys.argv[1], engine=sys.argv[3], cache_dir=sys.argv[2])
images = np.random.default_rng(0).integers(0, 256, (1, 32, 32, 3), np.uint8)
expected = model.predict_proba(images)
if os.fork() == 0:
    sys.exit(not np.array_equal(model.predict_proba(images), expected))
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "2")  # So that the parent has threads to lose.
    done = python(script, tiny("blend")[1], tmp_path, engine)
    assert done.returncode == 0, done.stderr


def test_auto_gives_up_on_what_cannot_be_converted(scenes, monkeypatch):
    monkeypatch.setattr(litert, "by_tensorflow", lambda networks: b"")
    model = tiny_models.with_head(tiny_models.convolution())
    np.testing.assert_array_equal(model.embed(scenes), model.on_engine("float32").embed(scenes))
    assert model.chosen_engine == "float32"
    with pytest.raises(fc_tf.UserError, match="use `engine=float32`"):
        model.on_engine("litert").embed(scenes)


@pytest.mark.parametrize(
    ("flags", "rounding"),
    [
        ("sse2 avx2 avx512f", "int8_avx2"),
        ("avx2 avx512f avx512_vnni", "int8"),
        ("avx2 avx_vnni", "int8"),
        ("fp asimd asimddp", "int8"),
    ],
)
def test_auto_rounds_to_8_bits_only_where_that_saves_much(flags, rounding, monkeypatch, tmp_path):
    (tmp_path / "cpuinfo").write_text(f"processor\t: 0\nflags\t\t: {flags}\n")
    monkeypatch.setattr(hardware, "_CPU_INFO", tmp_path / "cpuinfo")
    monkeypatch.setattr(engines, "lacks_vnni", hardware.lacks_vnni.__wrapped__)
    small, large = (
        Encoder.pretrained(BackboneSettings.choose(name))
        for name in ("dinov2_small", "siglip2_base")
    )
    monkeypatch.setattr(engines, "has_usable_gpu", lambda: False)
    chosen = [engines.choose("auto", one, NO_CACHE) for one in ([small], [large], [large, small])]
    assert chosen == ["litert", rounding, rounding]
    monkeypatch.setattr(engines, "has_usable_gpu", lambda: True)
    assert engines.choose("auto", [large], NO_CACHE) == "float16"


def test_an_engine_that_does_not_fit_names_another(capsys):
    assert execute(["embed", "--model=resnet18", "--engine=int8", "--images=."]) == 2
    assert "use --engine=litert or float32" in capsys.readouterr().err


def test_a_thinned_transformer_keeps_whole_position_embeddings(tiny, scenes):
    (whole,) = tiny("transformer")[0].encoders
    shape, name = whole.transformer, "embeddings.position_embeddings.weight"
    side, own = whole.image_size // shape.patch, shape.class_tokens
    thin = whole.thinned((1, 2))
    before, after = (one.weights.read()[name].reshape(-1, shape.width) for one in (whole, thin))
    kept = [own + row * side + column for row in (1, 2) for column in (0, side - 1)]
    np.testing.assert_array_equal(after, before[[*range(own), *kept]])
    assert thin.image_size == 2 * shape.patch and thin.key != whole.thinned((0, 2)).key
    assert thin.weights is whole.thinned((1, 2)).weights
    model = tiny_models.with_head(thin)
    assert error(*(model.on_engine(one).embed(scenes) for one in ("litert", "float32"))) < 1e-4
