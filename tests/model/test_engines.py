import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

import fc_tf
from fc_tf.backbones.base import in_series
from fc_tf.backbones.build import BackboneSettings
from fc_tf.cli import execute
from fc_tf.data.images.preprocess import Preprocess
from fc_tf.model.card import Block, Card
from fc_tf.model.engines import choice, convert
from fc_tf.model.engines.graph import Graph
from fc_tf.model.engines.program import Unconvertible, runner
from fc_tf.model.extractor import KerasExtractor
from fc_tf.model.feature_cache import FeatureCache


def error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def blocks(*names):
    return [Block.of(BackboneSettings.choose(name)) for name in names]


@pytest.fixture(scope="module")
def own_model():
    layers = [keras.layers.Conv2D(4, 3), keras.layers.GlobalAveragePooling2D()]
    return keras.Sequential([keras.Input((8, 8, 3)), *layers])


@pytest.mark.parametrize(("engine", "least", "most"), [("litert", 0, 1e-5), ("int8", 1e-4, 0.03)])
def test_engines_agree_with_keras_and_share_no_features(joined, scenes, engine, least, most):
    assert least <= error(joined.on_engine(engine).embed(scenes), joined.embed(scenes)) < most


def test_a_saved_model_is_converted_from_its_own_weights(joined, joined_folder, scenes, tmp_path):
    loaded = fc_tf.load(joined_folder, cache_dir=tmp_path)
    np.testing.assert_array_equal(loaded.embed(scenes), joined.on_engine("int8").embed(scenes))


def test_layers_that_a_method_added_to_a_transformer_are_kept(joined, scenes):
    whole = joined.extractor.branches[1].trunk.whole
    network = in_series((24, 24, 3), whole.network, keras.layers.Dense(5))
    card = Card(blocks=(Block.of(whole.settings, "tuned"),))
    model = fc_tf.Model(Preprocess(24), KerasExtractor(network), card=card)
    assert error(model.on_engine("int8").embed(scenes), model.embed(scenes)) < 1e-5


def test_rotation_saves_rows_that_have_an_outlier():
    rng = np.random.default_rng(0)
    rows, kernel = (rng.normal(size=shape).astype(np.float32) for shape in [(20, 512), (32, 512)])
    rows[:, 3] = 100
    graph = Graph(int8=True)
    outputs = {"features": graph.dense(graph.reshape(graph.input(rows.shape), *rows.shape), kernel)}
    rotated = runner(graph.finish(outputs))(images=rows[None])["features"]
    steps = np.ptp(rows, axis=1, keepdims=True) / 255
    plain = np.rint(rows / steps) * steps @ kernel.T
    assert error(rotated, rows @ kernel.T) < 0.7 * error(plain, rows @ kernel.T)


def test_a_conversion_is_kept_and_a_damaged_one_rebuilt(joined, scenes, tmp_path, monkeypatch):
    conversions, lower = [], convert.lower
    monkeypatch.setattr(convert, "lower", lambda *given: conversions.append(1) or lower(*given))
    model, counts = replace(joined, cache=FeatureCache(tmp_path)), []
    for number, image in enumerate(scenes):
        if number == 2:
            for file in tmp_path.rglob("file"):
                file.write_bytes(file.read_bytes()[:-100])
        assert error(model.on_engine("litert").embed([image]), joined.embed([image])) < 1e-5
        counts.append(len(conversions))
    assert counts == [2, 2, 4]


def test_a_converted_model_predicts_without_tensorflow(own_model, scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = fc_tf.fit(scenes, ["a", "b", "c"], model=own_model)
    assert model.extractor.engine == pickle.loads(pickle.dumps(model)).extractor.engine == "litert"
    model.save("model")
    Image.fromarray(scenes[1] // 2 * 2).save("new.png")
    script = (
        "import sys; from fc_tf.cli import execute; "
        "sys.exit(execute(sys.argv[1:]) or 'tensorflow' in sys.modules)"
    )
    monkeypatch.setenv("PYTHONPATH", str(Path(fc_tf.__file__).parents[1]))
    command = [sys.executable, "-c", script, "predict", "--model=model", "--images=new.png"]
    assert subprocess.run(command).returncode == 0
    assert "new.png,b," in Path("predictions.csv").read_text()


def test_auto_gives_up_on_what_cannot_be_converted(own_model, scenes, tmp_path, monkeypatch):
    def refuse(*given):
        raise Unconvertible

    monkeypatch.setattr(convert, "whole", refuse)
    exact, auto, litert = (
        fc_tf.load(own_model, engine=engine, cache_dir=tmp_path)
        for engine in ("float32", "auto", "litert")
    )
    np.testing.assert_array_equal(auto.embed(scenes), exact.embed(scenes))
    with pytest.raises(fc_tf.UserError, match="use --engine=float32"):
        litert.embed(scenes)


def test_the_first_releases_backbones_stay_exact_unless_asked(monkeypatch):
    monkeypatch.setattr(choice, "has_gpu", lambda: False)
    networks = [], blocks("resnet18"), blocks("dinov2_small"), blocks("siglip2_base")
    assert [choice.choose("", one) for one in networks] == ["float32"] * 3 + ["int8"]
    assert [choice.choose("auto", one) for one in networks] == ["litert"] * 2 + ["int8"] * 2
    monkeypatch.setattr(choice, "has_gpu", lambda: True)
    monkeypatch.setattr(choice, "has_cuda", lambda: True)
    assert choice.choose("auto", networks[-1]) == "float32"


def test_an_engine_that_does_not_fit_names_another(capsys):
    assert execute(["embed", "--model=resnet18", "--engine=int8", "--images=."]) == 2
    assert "use --engine=litert or float32" in capsys.readouterr().err
