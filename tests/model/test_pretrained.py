import shutil
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from release.tiny_vits import shrink

import fc_tf
from fc_tf.backbones.catalog import BACKBONES
from fc_tf.backbones.weights import locate_weights
from fc_tf.cli import execute


@pytest.mark.parametrize("backbone", ["resnet18", "dinov2_small"])
def test_an_export_gives_pytorchs_features(backbone, real_data, tmp_path):
    reference = np.load(real_data(f"{backbone}_reference.npz"))
    images, expected = reference["images"], reference["features"]
    for name, image in zip("ab", images, strict=False):
        (tmp_path / "examples" / name).mkdir(parents=True)
        Image.fromarray(image).save(tmp_path / "examples" / name / "0.png")
    flags = [f"--model={backbone}", f"--image_size={images.shape[1]}", f"--out={tmp_path}/model"]
    flags += ["--weights=hf:timm/resnet18.a1_in1k"] if backbone == "resnet18" else []
    assert execute(["fit", *flags, f"--images={tmp_path}/examples"]) == 0
    saved = tf.saved_model.load(str(tmp_path / "model"))
    outputs = saved.signatures["serving_default"](images=tf.constant(images))
    assert np.linalg.norm(outputs["features"] - expected) < 1e-3 * np.linalg.norm(expected)
    assert outputs["label"].numpy()[:2].tolist() == [b"a", b"b"]


def test_an_offline_fit_takes_its_weights_from_a_folder(tmp_path, monkeypatch):
    shrink(BACKBONES, tmp_path / "hub", monkeypatch)
    (weights := tmp_path / "weights").mkdir()
    downloaded = locate_weights("siglip2_base", "").parent
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "empty"))
    images = [Image.new("RGB", (20, 20), colour) for colour in ("red", "blue")]
    with pytest.raises(fc_tf.UserError, match=r"lacks siglip2_base/model\.safetensors"):
        fc_tf.fit(images, ["red", "blue"], weights=weights)
    downloaded.rename(weights / "siglip2_base")
    model = fc_tf.fit(images, ["red", "blue"], weights=weights)
    assert "the class names" in model.report["recipe"]["name"]
    assert model.predict(images)["label"].tolist() == ["red", "blue"]


def test_weights_that_are_replaced_after_loading_poison_nothing(tmp_path):
    file, image = tmp_path / "weights.safetensors", [Image.new("RGB", (20, 20), "red")]
    shutil.copy(locate_weights("resnet18", ""), file)
    model = fc_tf.load("resnet18", weights=file, image_size=16, cache_dir=tmp_path)
    shutil.copy(locate_weights("resnet18", "hf:timm/resnet18.a1_in1k"), file)
    with pytest.raises(fc_tf.UserError, match="has changed since"):
        model.embed(image)


def test_loading_a_backbone_needs_no_tensorflow():
    script = "import sys, fc_tf; fc_tf.load('dinov2_small'); sys.exit('tensorflow' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], check=True)
