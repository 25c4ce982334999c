import io
import json
import subprocess
import sys
from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from tiny_models import of_keras

import fc_tf
from fc_tf.data.images.graph import resize
from fc_tf.data.images.preprocess import Preprocess
from fc_tf.model import saved_model
from fc_tf.model.card import Card
from fc_tf.model.head import LinearHead
from fc_tf.utils.errors import RunFailed, UserError
from fc_tf.utils.outputs import CARD

SIZE = 8
CLASSES = ("blue", "green", "röd")
PIXELS = np.random.default_rng(0).integers(0, 256, (4, SIZE, SIZE, 3), np.uint8)


def colour_model(channels=3):
    """Its features are the pixels, and its label is the strongest colour."""
    layers = keras.layers.Rescaling(1 / 255), keras.layers.Flatten()
    model = fc_tf.Model(Preprocess(SIZE), (of_keras(*layers, size=SIZE, channels=channels),))
    if channels == 1:
        return model
    kernel = np.tile(np.eye(3)[::-1], (SIZE * SIZE, 1))
    return replace(
        model, head=LinearHead(0 * kernel[:, 0], kernel, np.zeros(3)), card=Card(CLASSES)
    )


def encoded(pixels, format):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, format)
    return file.getvalue()


def served_pixels(outputs):
    return np.round(outputs["features"].numpy() * 255).reshape(-1, SIZE, SIZE, 3)


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    path = tmp_path_factory.mktemp("run") / "export"
    colour_model().save(path)
    return path


@pytest.fixture(scope="module")
def saved(export):
    return tf.saved_model.load(str(export))


def test_serves_correct_labels_in_a_process_without_fc_tf(export, tmp_path):
    script = """
import json, sys
sys.modules["fc_tf"] = None  # Any import of it now fails.
import tensorflow as tf
model = tf.saved_model.load(sys.argv[1])
images = tf.cast(tf.tile(200 * tf.eye(3)[:, None, None], [1, 21, 34, 1]), tf.uint8)
files = [tf.io.encode_jpeg(images[0]), *map(tf.io.encode_png, images[1:])]
answers = [
    model.signatures["serving_default"](images=images),
    model.signatures["serve_bytes"](image_bytes=tf.stack(files)),
]
print(json.dumps([[name.decode() for name in answer["label"].numpy()] for answer in answers]))
"""
    command = [sys.executable, "-c", script, export]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    assert json.loads(output) == [["röd", "green", "blue"]] * 2


def test_any_size_is_resized_as_in_training(saved):
    images = np.random.default_rng(1).integers(0, 256, (2, 37, 19, 3), np.uint8)
    outputs = saved.signatures["serving_default"](images=tf.constant(images))
    np.testing.assert_array_equal(served_pixels(outputs), resize(images, SIZE))


def test_bytes_of_every_kind_give_the_picture(saved):
    rgb, grey = PIXELS[0], PIXELS[0, ..., 0]
    opaque = np.full_like(grey, 255)
    jpeg = encoded(rgb, "JPEG")
    pictures = {
        encoded(rgb, "PNG"): rgb,
        encoded(np.dstack([rgb, opaque]), "PNG"): rgb,
        encoded(np.dstack([rgb, 0 * opaque]), "PNG"): np.dstack([opaque] * 3),
        encoded(grey, "PNG"): np.dstack([grey] * 3),
        encoded(np.dstack([grey, opaque]), "PNG"): np.dstack([grey] * 3),
        encoded(grey.astype(np.uint16) * 257, "PNG"): np.dstack([grey] * 3),
        jpeg: np.asarray(Image.open(io.BytesIO(jpeg))),
    }
    outputs = saved.signatures["serve_bytes"](image_bytes=tf.constant(list(pictures)))
    np.testing.assert_allclose(served_pixels(outputs), list(pictures.values()), atol=1)


def test_a_bad_image_gets_a_status_and_no_answer(saved):
    files = tf.constant([b"no image", encoded(PIXELS[0], "PNG")])
    outputs = saved.signatures["serve_bytes"](image_bytes=files)
    assert outputs["status"].numpy().tolist() == [b"unreadable", b"ok"]
    assert [bool(label) for label in outputs["label"].numpy()] == [False, True]
    np.testing.assert_allclose(np.sum(outputs["probabilities"], axis=1), [0, 1], atol=1e-5)
    assert not outputs["features"][0].numpy().any()


def test_a_grey_model_takes_colour_and_has_no_label_without_a_classifier(tmp_path, capfd):
    colour_model(channels=1).save(tmp_path / "export")
    assert capfd.readouterr() == ("", "")
    saved = tf.saved_model.load(str(tmp_path / "export"))
    outputs = saved.signatures["serving_default"](images=tf.constant(PIXELS))
    assert set(outputs) == {"features"}
    grey = [np.ravel(Image.fromarray(image).convert("L")) for image in PIXELS]
    np.testing.assert_allclose(outputs["features"] * 255, grey, atol=1.01)


def test_a_wrong_export_is_refused_and_the_old_one_kept(export, monkeypatch):
    answer = saved_model.answer
    monkeypatch.setattr(saved_model, "answer", lambda path, pixels: answer(path, pixels // 2))
    with pytest.raises(RunFailed, match="differ from the model's"):
        colour_model(channels=1).save(export, overwrite=True)
    assert fc_tf.load(export).classes == list(CLASSES)
    assert list(export.parent.iterdir()) == [export]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"format": 3}, "upgrade fc_tf"),
        ({"format": 1}, "damaged"),
        ({"format": 1, "image_size": 8, "classes": []}, "incomplete"),
    ],
)
def test_a_newer_or_broken_export_is_named(tmp_path, content, message):
    (tmp_path / CARD).parent.mkdir()
    (tmp_path / CARD).write_text(json.dumps(content))
    with pytest.raises(UserError, match=message):
        fc_tf.load(tmp_path)
