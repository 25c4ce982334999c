import random

import pytest

from fc_tf import UserError, make_config
from fc_tf.training.presets import expand, flag_file
from fc_tf.training.resolve import with_preset


def test_every_value_survives_a_flag_file(tmp_path):
    rng = random.Random(0)
    pieces = [*" #'\"$=\\\n\t\u2028é\udcff", " # ", "a", "//", '$"', "--flagfile"]
    values = ["cartoon # 2", "", *("".join(rng.choices(pieces, k=4)) for _ in range(2000))]
    settings = {f"v{index}": value for index, value in enumerate(values)}
    (tmp_path / "flags.cfg").write_text(flag_file(settings), encoding="utf-8")
    assert with_preset(str(tmp_path / "flags.cfg")) == settings


def test_make_config_takes_a_preset_under_its_keywords(tmp_path):
    (tmp_path / "mine.cfg").write_text("--flagfile=rotated_mnist\n--steps=7\n--seed=3\n--noexport")
    expected = make_config(steps=7, seed=4, export=False)
    assert make_config(tmp_path / "mine.cfg", seed=4) == expected
    assert make_config(flagfile=tmp_path / "mine.cfg", seed=4) == expected
    with pytest.raises(UserError, match=r"rotated_mnist\.cfg"):
        make_config("rotated_mnst")


@pytest.mark.parametrize("backbone", ["resnet18", "dinov2_small"])
def test_a_presets_weights_go_with_its_backbone(backbone):
    expected = "hf:timm/resnet18.tv_in1k" if backbone == "resnet18" else ""
    assert make_config("decathlon", backbone=backbone, image_size=70).weights == expected
    for typed in ([f"--backbone={backbone}"], ["--backbone", backbone]):
        flags = expand(["--flagfile=decathlon", *typed])
        assert "".join(f for f in flags if "--weights" in f).removeprefix("--weights=") == expected
    assert "--weights=hf:a/b" in expand(["--flagfile=pacs", "--weights=hf:a/b", *typed])
