import random
from dataclasses import dataclass

import pytest

from fc_tf import MethodEntry, UserError, make_config, setting
from fc_tf.cli import execute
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


@dataclass(frozen=True)
class Noisy:
    noise: bool = setting(False, "a switch whose name begins with no")


NOISY = MethodEntry("fc_tf.methods.agg:Agg", "has a switch", Noisy)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--noise", True),
        ("--noise\n--nonoise", False),
        ('--noise  # as in "the paper"', True),
        ("--noise\tfalse", False),
    ],
)
def test_a_bare_switch_in_a_preset(line, expected, tmp_path):
    (tmp_path / "mine.cfg").write_text(line)
    config = make_config(tmp_path / "mine.cfg", method=f"{__name__}:NOISY")
    assert config.method_settings.noise is expected


def test_a_bare_flag_that_is_no_switch_is_refused(tmp_path, capsys):
    (preset := tmp_path / "mine.cfg").write_text("--run_dir\n--steps=0")
    with pytest.raises(UserError, match="run_dir needs a value"):
        make_config(preset)
    assert execute(["train", f"--flagfile={preset}"]) == 2
    assert "--run_dir needs a value" in capsys.readouterr().err


def test_python_errors_name_keywords():
    with pytest.raises(UserError, match=r"^unknown setting 'stepz'; did you mean 'steps'"):
        make_config(stepz=1)


def test_validation_has_steps_to_choose_among_in_a_short_run():
    short = {"steps": 200, "selection": "source_validation"}
    assert make_config(short).eval_every == 20
    assert make_config(short, eval_every=300).eval_every == 300
    assert make_config(short, defaults="0.2.0").eval_every == 500


@pytest.mark.parametrize("backbone", ["resnet18", "dinov2_small"])
def test_a_presets_weights_go_with_its_backbone(backbone):
    expected = "hf:timm/resnet18.tv_in1k" if backbone == "resnet18" else ""
    assert make_config("decathlon", backbone=backbone, image_size=70).weights == expected
    for typed in ([f"--backbone={backbone}"], ["--backbone", backbone]):
        flags = expand(["--flagfile=decathlon", *typed])
        assert "".join(f for f in flags if "--weights" in f).removeprefix("--weights=") == expected
    assert "--weights=hf:a/b" in expand(["--flagfile=pacs", "--weights=hf:a/b", *typed])
