import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from fc_tf.cli import execute


@pytest.mark.parametrize("backbone", ["resnet18", "dinov2_small"])
def test_an_export_gives_pytorchs_features(backbone, real_data, tmp_path):
    reference = np.load(real_data(f"{backbone}_reference.npz"))
    images, expected = reference["images"], reference["features"]
    for name, image in zip("ab", images, strict=False):
        (tmp_path / "examples" / name).mkdir(parents=True)
        Image.fromarray(image).save(tmp_path / "examples" / name / "0.png")
    flags = [f"--model={backbone}", f"--image_size={images.shape[1]}", f"--out={tmp_path}/model"]
    assert execute(["fit", *flags, f"--images={tmp_path}/examples"]) == 0
    saved = tf.saved_model.load(str(tmp_path / "model"))
    outputs = saved.signatures["serving_default"](images=tf.constant(images))
    assert np.linalg.norm(outputs["features"] - expected) < 1e-3 * np.linalg.norm(expected)
    assert outputs["label"].numpy()[:2].tolist() == [b"a", b"b"]
