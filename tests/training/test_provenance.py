"""Runs know their data by its content, wherever it lies."""

import json
import shutil
from pathlib import Path

import pytest

from fc_tf import UserError, learn_loss, make_config
from fc_tf import train as run


def train(settings, **more):
    return run(make_config(settings, **more))


def unfinish():
    Path("run/result.json").unlink()


def test_a_run_and_its_data_may_move_but_not_change(small, paint):
    result = train(small)
    Path("photos").rename("moved")
    Path("run").rename("run [2]")
    small |= {"data_dir": "moved", "run_dir": "run [2]"}
    assert train(small) == result
    Path("run [2]/result.json").unlink()
    assert train(small)["resumed_from_step"] == 2
    assert make_config("run [2]/flags.cfg") == make_config(small)

    paint(Path("moved/street/red"), "red", 4)
    assert "street had 6, and has 7" in train(small)["warnings"][-1]
    with pytest.raises(UserError, match="target images have changed"):
        train(small, data_dir=shutil.copytree("moved", "copy"))


def test_a_renamed_class_or_a_reordering_is_not_resumed(small):
    train(small)
    unfinish()
    shutil.copytree("photos", "renamed")
    for domain in Path("renamed").iterdir():
        (domain / "red").rename(domain / "crimson")
    settings = Path("run/config.json").read_text()
    with pytest.raises(UserError, match="home has other images, labels"):
        train(small, data_dir="renamed")
    assert Path("run/config.json").read_text() == settings
    Path("photos/home/red/0.png").rename("photos/home/red/9.png")
    with pytest.raises(UserError, match="another order"):
        train(small)


def test_a_retrained_start_is_not_resumed(small):
    train(small, steps=0, run_dir="start")
    train(small, init_from="start")
    unfinish()
    shutil.rmtree("start")
    train(small, steps=0, run_dir="start", seed=1)
    with pytest.raises(UserError, match="`init_from`"):
        train(small, init_from="start")


def test_a_leak_is_found_under_another_name_and_a_namesake_is_none(small, paint):
    small["steps"] = 0
    train(small, run_dir="first")
    train(small, run_dir="second", init_from="first", sources="home")
    search = {"steps": 1, "order": 2, "burn_in_steps": 1, "inner_steps": 1, "run_dir": "loss"}
    loss = learn_loss(small | search | {"hidden_units": 0, "solver_terms": 1})
    shutil.copytree("photos", "other")
    Path("other/shop").rename("other/store")
    for colour in ("red", "blue"):
        paint(Path("other/home", colour), colour, 3)
    result = train(small, data_dir="other", target="store,home", init_from="second", loss=loss)
    leaks = [text for text in result["warnings"] if "this run's target" in text]
    assert len(leaks) == 2 and all("on store" in text for text in leaks)


def test_the_result_keeps_what_is_amiss(small, paint):
    Path("photos/home/red/broken.png").write_text("no image")
    shutil.copy("photos/home/red/0.png", "photos/street/red/copy.png")
    for colour in ("green", "yellow"):
        paint(Path("photos/park", colour), colour, 2)
    train(small, steps=0, sources="home", target="street,park")
    result = json.loads(Path("run/result.json").read_text())
    for words in ("broken.png", "copy.png", "park has no score"):
        assert any(words in warning for warning in result["warnings"])
    assert "with one source" in result["notes"][0]
