import json
import signal
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fc_tf import make_config, train
from fc_tf.cli import execute
from fc_tf.methods.loss_file import brier_coefficients, find_learned
from fc_tf.training.presets import as_flag
from fc_tf.training.run_folder import RunFolder
from fc_tf.training.trainer import Trainer


def command(name, folder, settings):
    return execute([name, f"--run_dir={folder}", *(as_flag(*item) for item in settings.items())])


@pytest.fixture(scope="module")
def images(make_images):
    return make_images()


@pytest.fixture(scope="module")
def searched(images, quick, tmp_path_factory):
    folder = tmp_path_factory.mktemp("search")
    assert command("learn_loss", folder, images | quick) == 0
    return RunFolder(folder)


def test_a_loss_is_learned_on_a_folder_of_images(searched):
    loss = find_learned(str(searched.path))
    assert (loss.dataset, loss.domains) == ("folder", ["dim", "grey", "noisy"])
    moved = np.array(loss.coefficients) != brier_coefficients(2)
    assert moved[3:].all()
    assert not moved[2], "the linear term has no effect, and is frozen"
    records = searched.read_metrics()
    assert [record["step"] for record in records] == [0, 1, 2, 3, 4]
    assert records[-1]["accuracy/trained"] > 0.9
    assert searched.read_result()["warnings"] == []
    tags = EventAccumulator(str(searched.tensorboard)).Reload().Tags()["tensors"]
    assert {"loss_shape", "coefficient/w3", "cross_entropy/held_out"} <= set(tags)


def test_an_interrupted_search_resumes_exactly(searched, make_images, quick, tmp_path, capsys):
    advance, settings = Trainer._call, make_images() | quick

    def interrupted(trainer, *arguments):
        if trainer.progress.step == 1:
            signal.raise_signal(signal.SIGINT)
        return advance(trainer, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "_call", interrupted)
        assert command("learn_loss", tmp_path, settings) == 130
    assert not (tmp_path / "loss.json").exists()
    assert command("learn_loss", tmp_path, settings) == 0
    assert RunFolder(tmp_path).read_result()["resumed_from_step"] == 2
    for name in ("loss.json", "metrics.jsonl"):
        assert (tmp_path / name).read_text() == (searched.path / name).read_text()

    RunFolder(tmp_path).result.unlink()
    Image.new("L", (16, 16)).save(Path(settings["data_dir"], "dim", "a", "new.png"))
    assert command("learn_loss", tmp_path, settings) == 2
    assert "the source images have changed" in capsys.readouterr().err


def test_a_diverging_search_stops_with_its_last_good_loss(images, quick, tmp_path, capsys):
    settings = images | quick | {"steps": 30, "outer_learning_rate": 1e9}
    assert command("learn_loss", tmp_path, settings) == 0
    assert "kept diverging" in capsys.readouterr().err
    folder = RunFolder(tmp_path)
    assert folder.read_result()["steps"] == 4
    assert find_learned(str(tmp_path)).coefficients == brier_coefficients(2)
    assert all(np.isfinite(list(record.values())).all() for record in folder.read_metrics())
    assert folder.read_metrics()[-1]["accuracy/trained"] > 0.7


def test_inner_models_that_learn_nothing_are_named(images, quick, tmp_path, capsys):
    settings = images | quick | {"steps": 1, "inner_learning_rate": 0, "sign_agreement": True}
    assert command("learn_loss", tmp_path, settings | {"solver": "conjugate_gradient"}) == 0
    assert "the inner models are near chance" in capsys.readouterr().err


def test_no_steps_write_the_starting_loss_which_has_seen_no_domain(tmp_path):
    assert command("learn_loss", tmp_path, {"steps": 0, "order": 2}) == 0
    assert json.loads((tmp_path / "loss.json").read_text()) == {
        "format": 1,
        "coefficients": [0, 0, 0, 2, -2],
        "dataset": "rotated_mnist",
        "domains": [],
    }


def test_training_warns_if_the_loss_has_seen_its_target(searched, images, tmp_path, capsys):
    settings = images | {"target": "noisy", "steps": 0, "probes": "none", "export": False}
    config = make_config(settings, method="agg", loss=searched.path, run_dir=tmp_path)
    assert "was learned on noisy" in train(config, progress=False)["warnings"][0]

    assert command("learn_loss", tmp_path, settings) == 2
    assert "--method=agg (now learn_loss)" in capsys.readouterr().err


def test_training_keeps_out_of_a_searchs_folder(tmp_path, capsys):
    assert command("learn_loss", tmp_path, {"steps": 0}) == 0
    assert command("train", tmp_path, {"steps": 0}) == 2
    assert "--method=learn_loss" in capsys.readouterr().err


def test_a_search_needs_two_sources_and_two_classes(images, make_images, tmp_path, capsys):
    assert command("learn_loss", tmp_path, images | {"sources": "dim"}) == 2
    assert "two or more source domains" in capsys.readouterr().err
    assert command("learn_loss", tmp_path, make_images(classes=1)) == 2
    assert "only one class" in capsys.readouterr().err
