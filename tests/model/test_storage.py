"""A model's folder: all that it is comes back, and nothing else is taken for it."""

import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
import tiny_models
from PIL import Image

import fc_tf
from fc_tf.backbones.entry import DINOV2
from fc_tf.model import engines, saved_model, storage
from fc_tf.model.backbone_files import DATA
from fc_tf.model.card import Card
from fc_tf.model.exemplars import Exemplars
from fc_tf.model.head import AdaptedHead, LinearHead
from fc_tf.utils.cache import Cache


@pytest.fixture(scope="module")
def rival(tmp_path_factory):
    """Of the same make as the tiny transformer, with other weights."""
    model = tiny_models.with_head(tiny_models.transformer(DINOV2, 24, seed=1), seed=1)
    model.save(folder := tmp_path_factory.mktemp("rival") / "model")
    return folder


@pytest.mark.parametrize("make", tiny_models.MAKES)
def test_loading_gives_what_was_saved(make, tiny, scenes):
    model, folder = tiny(make)
    loaded = fc_tf.load(folder)
    assert (loaded.engine, loaded.preprocess, loaded.card) == (
        "float32",
        model.preprocess,
        model.card,
    )
    for ours, theirs in zip(model.encoders, loaded.encoders, strict=True):
        assert ours.to_json() == theirs.to_json()
        np.testing.assert_equal(theirs.weights.read(), ours.weights.read())
    np.testing.assert_allclose(loaded.predict_proba(scenes), model.predict_proba(scenes), atol=1e-6)


def test_a_pickle_holds_no_picture_or_path_and_keeps_its_engine(tiny, scenes, tmp_path):
    model = fc_tf.load(tiny("own code")[1], cache_dir=tmp_path)
    packed = pickle.dumps(replace(model, review="<img src=a-users-picture>"))
    assert b"a-users-picture" not in packed and bytes(tmp_path.parent) not in packed
    copy = pickle.loads(packed)
    assert copy.engine == "float32"
    np.testing.assert_allclose(copy.predict_proba(scenes), model.predict_proba(scenes), atol=1e-6)


def test_the_review_page_goes_beside_the_folder(tiny, tmp_path):
    replace(tiny("keras")[0], review="pictures").save(tmp_path / "model")
    assert (tmp_path / "model.review.html").read_text() == "pictures"
    assert not list((tmp_path / "model").rglob("*.html"))


def test_a_model_that_is_replaced_after_loading_keeps_its_answers(tiny, rival, scenes, tmp_path):
    model, original = tiny("transformer")
    folder = shutil.copytree(original, tmp_path / "model")
    loaded = fc_tf.load(folder, engine="litert", cache_dir=tmp_path)
    shutil.rmtree(folder)
    shutil.copytree(rival, folder)
    untouched = fc_tf.load(original, engine="litert", cache_dir=tmp_path)
    for one in (loaded, untouched):
        np.testing.assert_allclose(one.embed(scenes), model.embed(scenes), atol=1e-4)


def test_a_model_that_is_replaced_while_loading_is_read_again(tiny, rival, tmp_path, monkeypatch):
    folder, read_head = (
        shutil.copytree(tiny("transformer")[1], tmp_path / "model"),
        storage._read_head,
    )

    def swap(path):
        monkeypatch.undo()
        head = read_head(path)
        folder.rename(tmp_path / "old")
        shutil.copytree(rival, folder)
        return head

    monkeypatch.setattr(storage, "_read_head", swap)
    np.testing.assert_array_equal(fc_tf.load(folder).head.kernel, fc_tf.load(rival).head.kernel)


@pytest.mark.parametrize("part", ["variables", "assets.extra/fc_tf_head.npz"])
def test_a_half_copied_model_is_refused_and_poisons_nothing(part, tiny, rival, scenes, tmp_path):
    model, original = tiny("transformer")
    folder = shutil.copytree(original, tmp_path / "model")
    for file in filter(lambda path: path.is_file(), [rival / part, *(rival / part).glob("*")]):
        shutil.copy(file, folder / file.relative_to(rival))
    with pytest.raises(fc_tf.UserError, match="incomplete or damaged"):
        fc_tf.load(folder, cache_dir=tmp_path).embed(scenes)
    features = fc_tf.load(original, cache_dir=tmp_path).embed(scenes)
    np.testing.assert_allclose(features, model.embed(scenes), atol=1e-6)


def with_classes(model, count, seed=0):
    """Adapted, with exemplars and a threshold: all that a SavedModel holds beside its backbone."""
    rng, width = np.random.default_rng(seed), sum(model.widths)

    def head(unit_length):
        arrays = [rng.normal(0, 0.2, shape) for shape in (width, (width, count), count)]
        return LinearHead(*arrays, unit_length)

    labels = np.arange(20) % count
    return replace(
        model,
        head=AdaptedHead.of(head(True), head(False)),
        card=Card(tuple(f"sørt {number}" for number in range(count))),
        exemplars=Exemplars(np.float32(rng.normal(size=(20, width))), labels, 0 * labels),
    )


def check_served(folder, model, scenes):
    served = saved_model.answer(folder, scenes)
    expected = model.answers(model.embed(scenes), details=True)
    assert [label.decode() for label in served["label"]] == expected["label"].tolist()
    assert served["accepted"].tolist() == list(expected.get("accepted", [False] * len(scenes)))
    np.testing.assert_allclose(served["probabilities"], model.predict_proba(scenes), atol=1e-4)
    np.testing.assert_allclose(served["unfamiliarity"], expected["unfamiliarity"], atol=1e-4)


def test_another_head_is_saved_without_tensorflow_or_the_backbone(
    tiny, scenes, tmp_path, monkeypatch
):
    source = shutil.copytree(tiny("blend")[1], tmp_path / "source")
    loaded = fc_tf.load(source, cache_dir=tmp_path / "cache")
    check_served(source, loaded, scenes)
    model = with_classes(loaded, 5)
    least, middle, _ = np.sort(model.predict_proba(scenes).max(axis=1))
    model = model.accepting(float(least + middle) / 2, min_accuracy=0.9)
    monkeypatch.delattr(storage, "load_tensorflow")
    model.save(tmp_path / "linked")
    assert (tmp_path / "linked" / DATA).samefile(source / DATA)
    shutil.rmtree(source)
    model.save(tmp_path / "copied")
    assert (tmp_path / "copied" / DATA).read_bytes() == (tmp_path / "linked" / DATA).read_bytes()
    check_served(tmp_path / "copied", model, scenes)


def test_the_cache_lends_a_backbone_that_is_sound_and_no_head(tiny, scenes, tmp_path):
    model = replace(tiny("keras")[0], cache=Cache(tmp_path / "cache"))
    first, second, third = (tmp_path / name for name in ("first", "second", "third"))
    with_classes(model, 4).save(first)
    with_classes(model, 2).save(second)
    assert (first / DATA).samefile(second / DATA)
    cached = [path.read_bytes() for path in (tmp_path / "cache").rglob("saved_model.pb")]
    assert len(cached) == 1 and "sørt".encode() not in cached[0]

    (first / DATA).write_bytes(bytes((first / DATA).stat().st_size))
    with pytest.raises(fc_tf.UserError, match=r"second/variables.* is incomplete or damaged"):
        fc_tf.load(second, cache_dir=tmp_path / "cache").save(tmp_path / "never")
    model.save(third)
    check_served(third, model, scenes)


@pytest.mark.parametrize("engine", engines.ROUNDING)
def test_a_folder_carries_its_engines_files(engine, tiny, scenes, tmp_path, monkeypatch):
    model = fc_tf.load(tiny("blend")[1], engine=engine, cache_dir=tmp_path / "here")
    model.save(tmp_path / "model")
    expected, files = model.predict_proba(scenes), list(tmp_path.glob("model/*/*_engine_*"))
    with monkeypatch.context() as patch:
        patch.delattr(engines, "transformer_part")
        copy = fc_tf.load(tmp_path / "model", cache_dir=tmp_path / "there")
        np.testing.assert_array_equal(copy.predict_proba(scenes), expected)
        copy.save(tmp_path / "again")
    assert all(file.stat().st_nlink == 2 for file in files)
    files[0].unlink()
    files[1].write_bytes(files[2].read_bytes())
    damaged = fc_tf.load(tmp_path / "model", cache_dir=tmp_path / "there")
    np.testing.assert_array_equal(damaged.predict_proba(scenes), expected)


def test_predict_leaves_no_trace_of_an_image(tiny, scenes, tmp_path):
    fc_tf.load(tiny("keras")[1], cache_dir=tmp_path).predict(scenes, details=True)
    model = fc_tf.load(tiny("keras")[1], cache_dir=tmp_path)
    assert len(model.cache._entries) == 0
    model.embed(scenes)
    assert len(model.cache._entries) == len(scenes)


def test_encoded_images_are_taken_as_their_files_are(tiny, scenes, tmp_path):
    model, _ = tiny("keras")
    Image.fromarray(np.asarray(scenes[0])).save(file := tmp_path / "a.png")
    for given in (file.read_bytes(), [bytearray(file.read_bytes())]):
        np.testing.assert_array_equal(model.embed(given), model.embed([file]))


def test_no_images_give_no_rows(tiny):
    model, _ = tiny("keras")
    assert model.predict([], details=True).shape == (0, 7)
    assert (model.predict_proba([]).shape, model.embed([]).shape) == ((0, 3), (0, 144))
