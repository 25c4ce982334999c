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
from fc_tf.model import engines
from fc_tf.model.encoder import Encoder, Weights
from fc_tf.model.engines import litert
from fc_tf.model.engines.interpreter import Interpreter
from fc_tf.model.engines.litert_graph import LiteGraph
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


@pytest.mark.parametrize("make", ["blend", "transformer"])
def test_int8_stays_close_on_each_block_and_shares_no_cached_features(make, tiny, scenes, tmp_path):
    model = replace(tiny(make)[0], cache=Cache(tmp_path))
    exact, rounded = (model.on_engine(name).embed(scenes) for name in ("float32", "int8"))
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


def test_a_conversion_is_kept(tiny, scenes, tmp_path, monkeypatch):
    folder = tiny("blend")[1]
    first = fc_tf.load(folder, engine="litert", cache_dir=tmp_path).predict_proba(scenes)
    monkeypatch.delattr(litert, "transformer_part")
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


def test_a_worker_forked_after_predicting_gives_the_same_answers(tiny, tmp_path):
    script = """
import os, sys, numpy as np, fc_tf
model = fc_tf.load(sys.argv[1], engine="litert", cache_dir=sys.argv[2])
images = np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3), np.uint8)
expected = model.predict_proba(images)
if os.fork() == 0:
    sys.exit(not np.array_equal(model.predict_proba(images), expected))
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    done = python(script, tiny("blend")[1], tmp_path)
    assert done.returncode == 0, done.stderr


def test_auto_gives_up_on_what_cannot_be_converted(scenes, monkeypatch):
    monkeypatch.setattr(litert, "by_tensorflow", lambda networks: b"")
    model = tiny_models.with_head(tiny_models.convolution())
    np.testing.assert_array_equal(model.embed(scenes), model.on_engine("float32").embed(scenes))
    assert model.chosen_engine == "float32"
    with pytest.raises(fc_tf.UserError, match="use `engine=float32`"):
        model.on_engine("litert").embed(scenes)


def test_auto_rounds_to_8_bits_only_where_that_saves_much(monkeypatch):
    small, large = (
        Encoder.pretrained(BackboneSettings.choose(name))
        for name in ("dinov2_small", "siglip2_base")
    )
    monkeypatch.setattr(engines, "has_usable_gpu", lambda: False)
    chosen = [engines.choose("auto", one, NO_CACHE) for one in ([small], [large], [large, small])]
    assert chosen == ["litert", "int8", "int8"]
    monkeypatch.setattr(engines, "has_usable_gpu", lambda: True)
    assert engines.choose("auto", [large], NO_CACHE) == "float16"


def test_an_engine_that_does_not_fit_names_another(capsys):
    assert execute(["embed", "--model=resnet18", "--engine=int8", "--images=."]) == 2
    assert "use --engine=litert or float32" in capsys.readouterr().err
