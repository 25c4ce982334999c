import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fc_tf import learn_loss, make_config, train
from fc_tf.cli import execute
from fc_tf.studies import loss_analyses
from fc_tf.studies.design import Request, design_study
from fc_tf.training.run_folder import RunFolder

PICTURES = {
    *("loss_shapes", "convergence", "in_and_cross_distribution"),
    *("repeatability", "entropy", "landscape"),
}


def analyse(folder, *flags):
    assert execute(["analyse_losses", f"--study_dir={folder}", *flags]) == 0
    return json.loads((folder / "analyses" / "analyses.json").read_text())


def result(folder):
    return RunFolder(folder).read_result()


@pytest.fixture(scope="module")
def study(make_images, quick, tmp_path_factory):
    """A half-finished study of two losses, analysed: seed 1 has only the first."""
    folder = tmp_path_factory.mktemp("study")
    variants = "own: method=agg loss=learned"
    request = Request(str(folder), ("label_smoothing", "own"), ("noisy",), (0, 1), variants)
    settings = {"steps": 12, "eval_every": 4, "val_fraction": 0.2, "learning_rate": 0.003}
    design = design_study(request, make_images() | settings | {"probes": "none", "export": False})
    design.study.record(folder)
    for run in map(design.run, design.study.runs()[:3]):
        if run.loss_search:
            learn_loss({**run.loss_search, **quick}, progress=False)
        train(make_config(run.settings), progress=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loss_analyses, "learn_loss", lambda s, **k: learn_loss(s | quick, **k))
        return folder, analyse(folder, "--repeats=2")


def test_six_small_pictures_are_drawn(study):
    folder, figures = study
    assert figures.keys() == {"format", *PICTURES}
    for name in PICTURES:
        path = folder / "analyses" / f"{name}.png"
        assert path.stat().st_size < 80_000
        assert len(Image.open(path).getcolors()) > 10


def test_the_figures_agree_with_the_runs(study):
    folder, figures = study
    assert figures["loss_shapes"]["least_at"]["label_smoothing"] == round(0.9 + 0.1 / 3, 2)
    for name in ("label_smoothing", "own"):
        run = result(folder / name / "noisy" / "seed0")
        accuracy = round(run["targets"]["noisy"]["accuracy"], 4)
        assert not any("was learned on" in warning for warning in run["warnings"])
        assert figures["in_and_cross_distribution"]["noisy"][name] == {
            "validation_accuracy": round(run["validation_accuracy"], 4),
            "target_accuracy": accuracy,
            "runs": 1,
        }
        entropy, landscape = (figures[part]["losses"][name] for part in ("entropy", "landscape"))
        assert entropy["accuracy"] == landscape["accuracy"] == accuracy > 0.5
        assert 0 < entropy["mean_entropy"] < np.log(3)
        assert landscape["cross_entropy_at_half"] != landscape["cross_entropy"]


def test_repeats_reuse_the_studys_search_and_never_see_the_target(study):
    folder, figures = study
    assert list(figures["convergence"]["first_and_last_held_out"]) == ["noisy", "noisy-search1"]
    searches = [folder / "losses" / name for name in ("noisy", "noisy-search1")]
    first, second = (json.loads((search / "loss.json").read_text()) for search in searches)
    assert first["domains"] == second["domains"] == ["dim", "grey"]
    assert first["coefficients"] != second["coefficients"]
    runs = folder / "own" / "noisy" / "seed0", searches[1] / "seed0"
    assert RunFolder(runs[1]).read_settings()["loss"] == str(searches[1] / "loss.json")
    accuracies = [result(run)["targets"]["noisy"]["accuracy"] for run in runs]
    assert figures["repeatability"]["accuracies"] == accuracies


def test_an_archived_study_keeps_what_cannot_be_redone_and_says_why(study, tmp_path, capsys):
    folder, figures = study
    archive = tmp_path / "archive"
    shutil.copytree(folder, archive, ignore=shutil.ignore_patterns("*.npz", "metrics.jsonl"))
    assert analyse(archive, "--repeats=0") == figures
    lines = capsys.readouterr().err.splitlines()
    skipped = dict(line.removeprefix("skipped ").split(": ", 1) for line in lines)
    assert skipped.keys() == {"entropy", "landscape", "repeatability", "convergence"}
    assert "best.npz is missing" in skipped["entropy"]


def test_a_targets_unknown_class_is_left_out_as_the_run_left_it_out(make_images, tmp_path):
    data = make_images()
    unknown = Path(data["data_dir"], "noisy", "d")
    unknown.mkdir()
    Image.new("L", (20, 20), 77).save(unknown / "0.png")
    run = tmp_path / "agg" / "noisy" / "seed0"
    quickly = {"method": "agg", "steps": 4, "probes": "none", "export": False, "heads": "shared"}
    scores = train(make_config(data | quickly, target="noisy", run_dir=str(run)), progress=False)
    figures = analyse(tmp_path, "--repeats=0")
    for part in ("entropy", "landscape"):
        expected = pytest.approx(scores["targets"]["noisy"]["accuracy"], abs=1e-4)
        assert figures[part]["losses"]["agg"]["accuracy"] == expected


def test_a_folder_with_nothing_to_analyse_is_refused(tmp_path, capsys):
    flag = f"--study_dir={tmp_path}"
    assert execute(["analyse_losses", flag]) == 2
    assert "holds no study" in capsys.readouterr().err
    design_study(Request(str(tmp_path)), {}).study.record(tmp_path)
    assert execute(["analyse_losses", flag]) == 2
    assert "no finished run" in capsys.readouterr().err


def test_calibration_error_weighs_each_bins_gap_by_its_size():
    confidence, right = np.array([0.5, 0.5, 0.5, 1.0]), np.array([True, True, False, False])
    expected = 3 / 4 * (2 / 3 - 0.5) + 1 / 4 * (1 - 0)
    assert loss_analyses.calibration_error(confidence, right) == pytest.approx(expected)


def test_a_direction_has_the_length_of_each_filter():
    rng = np.random.default_rng(0)
    kernel = rng.normal(size=(3, 3, 2, 4)) * [0, 1, 2, 30]
    direction = loss_analyses.filter_normalised(kernel, rng)
    np.testing.assert_allclose(*(np.sum(x**2, axis=(0, 1, 2)) for x in (direction, kernel)))
    assert not np.allclose(direction, kernel)
