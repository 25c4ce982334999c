"""The defaults are the best of what benchmarks/backbone_defaults.py measured, for their cost."""

import pytest

import fc_tf


def test_a_backbone_alone_has_the_better_size_and_weights():
    assert fc_tf.load("dinov2_small").preprocess.size == 168
    assert fc_tf.load("resnet18").encoders[0].revision.startswith("timm/resnet18.tv_in1k@")


@pytest.mark.parametrize("name", ["image_size", "frozen_stages", "steps", "learning_rate"])
def test_train_on_a_folder_starts_from_the_best_preset(name, tmp_path):
    plain = fc_tf.make_config(data_dir=tmp_path)
    best = fc_tf.make_config("best_shared_classes", data_dir=tmp_path)
    assert getattr(plain, name) == getattr(best, name)


def test_work_of_the_last_release_keeps_its_defaults(tmp_path):
    former = {"data_dir": tmp_path, "defaults": "0.2.0"}
    dino = fc_tf.make_config(former)
    assert (dino.image_size, dino.frozen_stages, dino.steps) == (112, 10, 400)
    assert "a1_in1k" in fc_tf.make_config(former, backbone="resnet18").weights
