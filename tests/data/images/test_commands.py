"""What each command makes of images that are not plain photographs."""

import keras
import numpy as np
import pytest
from image_files import GREY, png, scene, tiff

import fc_tf
from fc_tf.cli import execute


def picture(label, seed):
    """Bright above or below, which a network as small as `flat` can tell."""
    grey = scene(seed)[..., 0] // 2
    grey[slice(15) if label == "above" else slice(15, None)] += 128
    return grey


def write(root, encoded, suffix):
    for number, domain in enumerate("abc"):
        for label in ("above", "below"):
            (root / domain / label).mkdir(parents=True)
            for index in range(4):
                seed = 100 * number + 10 * (label == "above") + index
                file = encoded(domain, picture(label, seed), scene(1000 + seed))
                (root / domain / label / f"{index}.{suffix}").write_bytes(file)
    return root


@pytest.fixture
def flat():
    layers = [keras.layers.Rescaling(1 / 255, -0.5), keras.layers.Flatten()]
    return keras.Sequential([keras.Input((4, 4, 3)), *layers])


@pytest.mark.parametrize("target", "ac")
def test_a_source_or_a_target_of_another_depth_is_classed_right(tmp_path, flat, target):
    def encoded(domain, grey, _):
        return png(grey * np.uint16(257 if domain == "c" else 16), 16, GREY)

    root = write(tmp_path / "data", encoded, "png")
    model = fc_tf.fit(root, target=target, model=flat)
    assert model.report["targets"][target]["accuracy"] == 1
    (prepared,) = model.preprocess.prepare([root / target / "above/0.png"])
    assert prepared.pixels.min() < 128 < prepared.pixels.max()


HIDDEN = {
    "bands": ((4,), lambda _, grey, other: tiff(np.dstack([other, grey]), photometric="rgb")),
    "frame": (2, lambda _, grey, other: tiff(np.stack([other[..., 0], grey]))),
}


@pytest.mark.parametrize("keyword", HIDDEN)
def test_each_command_counts_what_is_dropped_and_its_advice_works(
    tmp_path, flat, keyword, log, capsys
):
    choice, encoded = HIDDEN[keyword]
    root = write(tmp_path / "data", encoded, "tif")

    def advice():
        lines = [text for text in log.messages if f"`{keyword}=" in text]
        log.clear()
        return [line.partition(" with ")[0] for line in lines]

    model = fc_tf.fit(root, target="c", model=flat)
    assert advice() == ["24 images"]
    for command in (model.predict, model.embed):
        command(root / "c")
        assert advice() == ["8 images"]
    fc_tf.fit(root, target="c", model=flat, **{keyword: choice}).save(tmp_path / "model")
    answers = fc_tf.load(tmp_path / "model").predict(root / "c")
    assert answers["label"].tolist() == ["above"] * 4 + ["below"] * 4
    assert not advice()
    assert execute(["inspect", f"--data_dir={root}"]) == 0
    assert capsys.readouterr().out.count("24 images with ") == 1


def test_encoded_bytes_are_predicted_as_their_file(tmp_path, flat):
    root = write(tmp_path / "data", lambda _, grey, other: png(grey, 8, GREY), "png")
    model, file = fc_tf.fit(root, model=flat), root / "c/below/0.png"
    np.testing.assert_array_equal(*model.predict_proba([file, file.read_bytes()]))
