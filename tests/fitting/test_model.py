"""`fit`, `load` and `Model`, as a Python program uses them."""

import json
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.base import clone
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, cross_val_score

import fc_tf
from fc_tf import UserError

RED, BLUE = (np.asarray(Image.new("RGB", (9, 7), colour)) for colour in ("red", "blue"))


def labelled(folder):
    paths = sorted(folder.rglob("*.png"))
    return paths, [path.parent.name for path in paths]


def test_images_of_every_kind_keep_their_rows(model, photos, tmp_path):
    (tmp_path / "broken.jpg").write_text("no image")
    path = photos / "street" / "green" / "0.png"
    images = [RED, str(tmp_path / "broken.jpg"), Image.new("P", (50, 3)), path, BLUE[:2, :5]]
    images[2].putpalette([0, 0, 255])
    table = model.predict(images)
    assert list(table) == ["path", "label", "probability"]
    assert table["label"].fillna("-").tolist() == ["red", "-", "blue", "green", "blue"]
    assert table["path"].notna().tolist() == [False, True, False, True, False]
    probabilities, features = model.predict_proba(images), model.embed(images)
    np.testing.assert_allclose(probabilities.max(axis=1), table["probability"])
    np.testing.assert_allclose(features[:2], [[0.5, -0.5, -0.5], [np.nan] * 3], atol=1e-6)
    assert features.dtype == probabilities.dtype == np.float32


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["r", "b"], ["b", "r"]),
        (np.array([10, 9]), [9, 10]),
        (pd.Series(["r", "b"], index=[7, 3], dtype="category"), ["b", "r"]),
    ],
)
def test_labels_come_back_as_they_were_given(labels, classes, network, tmp_path):
    fc_tf.fit(np.stack([RED, BLUE]), labels, model=network).save(tmp_path / "model")
    model = fc_tf.load(tmp_path / "model")
    assert model.classes == classes
    assert model.predict([RED, BLUE])["label"].tolist() == list(labels)


def test_a_saved_moved_or_pickled_model_is_the_same(model, photos, tmp_path):
    model.save(tmp_path / "model [v2]")
    shutil.move(tmp_path / "model [v2]", tmp_path / "moved")
    assert json.loads((tmp_path / "moved" / "report.json").read_text()) == model.report
    for copy in (
        fc_tf.load(tmp_path / "moved", cache_dir=tmp_path),
        pickle.loads(pickle.dumps(model)),
    ):
        np.testing.assert_allclose(copy.predict_proba(photos), model.predict_proba(photos), 1e-5)
        assert copy.report == model.report
        assert [domain.name for domain in copy.card.domains] == ["shop", "studio"]
        assert copy.card.version == fc_tf.__version__
    with pytest.raises(UserError, match="overwrite"):
        model.save(tmp_path / "moved")


def test_a_targets_labels_change_nothing_but_its_score(model, photos, network):
    paths, labels = labelled(photos)
    domains = [path.parent.parent.name for path in paths]
    wrong = ["red" if d == "street" else label for d, label in zip(domains, labels, strict=True)]
    other = fc_tf.fit(paths, wrong, domains=domains, target="street", model=network)
    np.testing.assert_array_equal(other.predict_proba(paths), model.predict_proba(paths))
    assert other.report["expected_accuracy"] == model.report["expected_accuracy"]
    assert model.report["targets"]["street"]["accuracy"] == 1
    assert other.report["targets"]["street"]["accuracy"] == pytest.approx(1 / 3)


def test_a_backbone_that_saw_the_target_is_named(model, photos):
    report = fc_tf.fit(photos, target="shop", model=model).report
    assert any("trained on shop" in warning for warning in report["warnings"])
    assert model.report["warnings"] == []


def test_calls_from_a_thread_of_an_unusual_host_give_the_plain_answer(photos, tmp_path, request):
    def probabilities(name):
        cache = tmp_path / name
        fitted = fc_tf.fit(photos, model="resnet18", image_size=16, cache_dir=cache)
        return fitted.predict_proba(photos)

    plain = probabilities("plain")
    fc_tf.model.encoder._pretrained.cache_clear()
    request.getfixturevalue("unusual_host")
    with ThreadPoolExecutor(1) as pool:
        np.testing.assert_allclose(pool.submit(probabilities, "host").result(), plain, atol=1e-5)


def test_the_estimator_works_with_scikit_learn(photos, network, model):
    paths, labels = labelled(photos / "shop")
    estimator = fc_tf.ImageClassifier(network)
    assert clone(estimator).get_params() == estimator.get_params()
    assert cross_val_score(estimator, paths, labels, cv=2).tolist() == [1, 1]
    blind = keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Rescaling(0, 1), network])
    search = GridSearchCV(estimator, {"model": [blind, model]}, cv=2).fit(paths, labels)
    assert search.cv_results_["mean_test_score"].tolist() == pytest.approx([1 / 3, 1])
    restored = pickle.loads(pickle.dumps(search.best_estimator_))
    assert restored.predict([RED, BLUE]).tolist() == ["red", "blue"]


def test_a_keras_model_trains_and_stays_as_it_was(photos, tmp_path):
    own = keras.Sequential(
        [keras.Input((8, 8, 3)), keras.layers.Rescaling(1 / 255), keras.layers.Conv2D(6, 3)]
    )
    before = own.get_weights()[0]
    settings = {"method": "agg", "steps": 2, "batch_size": 4, "frozen_stages": 0, "probes": "none"}
    config = fc_tf.make_config(
        settings, backbone=own, data_dir=photos, run_dir=tmp_path, learning_rate=0.01
    )
    fc_tf.train(config)
    np.testing.assert_array_equal(own.get_weights()[0], before)
    trained = fc_tf.load(tmp_path)
    assert trained.predict([RED, BLUE])["label"].tolist() == ["red", "blue"]
    assert not np.allclose(trained.embed([RED]), fc_tf.load(own).embed([RED]), atol=1e-3)


def test_a_keras_file_with_code_in_it_is_not_run(tmp_path):
    layers = [keras.Input((8, 8, 3)), keras.layers.Lambda(lambda x: x), keras.layers.Flatten()]
    keras.Sequential(layers).save(tmp_path / "own.keras")
    with pytest.raises(UserError, match="safe mode"):
        fc_tf.load(tmp_path / "own.keras").embed([RED])


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        (([RED / 255, BLUE], [0, 1]), {}, r"images\[0\] is float64 .* multiply by 255"),
        (([RED.transpose(2, 0, 1), BLUE], [0, 1]), {}, "move the channels last"),
        ((RED, [0]), {}, "put a single image in a list"),
        (([RED, BLUE], [0]), {}, "labels has 1 entries for 2 images"),
        (([RED, BLUE], [0, None]), {}, r"labels\[1\]"),
        (([RED, BLUE], [1, 1]), {}, "only one class, 1"),
        (([RED, BLUE],), {}, "`labels` is missing"),
        (([RED, BLUE], [0, 1]), {"target": "street"}, "have none"),
        (([RED, BLUE], [0, 1]), {"domains": ["a", "b"], "target": "c"}, "unknown `target`"),
        (([RED, BLUE], [0, 1]), {"budgte": "quick"}, "did you mean 'budget'"),
        (([RED, BLUE], [0, 1]), {"image_size": 64}, "leave out"),
        (([RED, BLUE], [0, 1]), {"model": 7}, "a name, a path or a Keras model"),
        (("nowhere",), {}, "nowhere"),
    ],
)
def test_bad_input_names_the_argument_and_the_fix(arguments, keywords, message):
    with pytest.raises(UserError, match=message):
        fc_tf.fit(*arguments, **keywords)


def test_a_model_without_a_head_says_so(network):
    with pytest.raises(UserError, match="run `fit`"):
        fc_tf.load(network).predict([RED])


@pytest.mark.parametrize("names", [("red", "blue"), (0, 1)])
def test_an_unreadable_image_does_not_break_a_score(names, network, tmp_path):
    (tmp_path / "broken.jpg").write_text("no image")
    images = [RED, BLUE, RED // 2, BLUE // 2, tmp_path / "broken.jpg"]
    labels = [*names, *names, names[0]]
    classifier = fc_tf.ImageClassifier(network).fit(images, labels)
    assert classifier.score(images, labels) == 1
    assert classifier.predict(images)[-1] not in names
    assert get_scorer("accuracy")(classifier, images, labels) == 0.8
    folds = [([0, 1], [2, 3, 4]), ([2, 3, 4], [0, 1])]
    assert cross_val_score(classifier, images, labels, cv=folds).tolist() == [1, 1]


def test_features_learned_on_the_sources_give_no_range(photos, tmp_path):
    settings = {"method": "agg", "steps": 0, "backbone": "lenet", "probes": "none"}
    fc_tf.train(fc_tf.make_config(settings, data_dir=photos, target="street", run_dir=tmp_path))
    report = fc_tf.fit(photos, target="street", model=tmp_path).report
    assert report["expected_accuracy"] is None
    assert "learned its features on these sources" in report["across_sources"]["flattered_by"][0]
