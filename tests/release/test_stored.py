"""What users stored with b6d6c11 opens, and gives the answers that it gave then."""

import json
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from release.helpers import assert_holds, holds, read, report_anew, run
from release.make_fixtures import FINISHED, SEARCH, STOPPED, STUDY

import fc_tf


@pytest.mark.parametrize("model", ["finished", "classifier"])
def test_a_model_predicts_what_it_did(model):
    run(f"predict --model={model} --images=photos/street")
    old, new = pd.read_csv(f"{model}.csv"), pd.read_csv("predictions.csv")
    pd.testing.assert_frame_equal(new, old, atol=1e-5)


@pytest.mark.parametrize("model", ["finished", "finished/export", "classifier"])
def test_a_model_embeds_what_it_did(model):
    run(f"embed --model={model} --images=photos/street/red --out=new.npz")
    old, new = np.load("features.npz"), np.load("new.npz")
    assert new["paths"].tolist() == old["paths"].tolist()
    np.testing.assert_allclose(new["features"], old["features"], atol=1e-4)


def test_a_finished_run_is_scored_refitted_and_continued():
    result = Path("finished/result.json").read_bytes()
    run(FINISHED)
    assert Path("finished/result.json").read_bytes() == result
    run("evaluate --model=finished --probes=basic --out=new.json")
    assert_holds(read("new.json"), read("scores.json"))
    run("fit --model=classifier --images=photos/shop --out=classifier --overwrite")
    run("predict --model=classifier --images=photos/street")
    old, new = pd.read_csv("classifier.csv"), pd.read_csv("predictions.csv")
    pd.testing.assert_frame_equal(new, old, atol=1e-3)
    run(f"{FINISHED} --init_from=finished --steps=0 --run_dir=next --noexport")
    assert_holds(read("next/result.json")["targets"], read("finished/result.json")["targets"])


def test_a_stopped_run_resumes_to_the_same_weights(answers):
    run(STOPPED)
    assert read("stopped/result.json")["resumed_from_step"] == 20
    with np.load("stopped/checkpoints/best.npz") as arrays:
        bias = json.loads(arrays["tree"].tobytes())["groups"]["heads"][1]["__array__"]
        np.testing.assert_allclose(arrays[bias], answers["resumed"], atol=1e-5)


def test_a_learned_loss_has_the_value_it_had(answers):
    run(SEARCH)
    labels, probabilities = np.array([0, 2]), np.array([[0.7, 0.2, 0.1], [0.3, 0.3, 0.4]])
    losses = fc_tf.TaylorLoss.load("search"), keras.saving.load_model("compiled.keras").loss
    for loss in losses:
        assert float(loss(labels, probabilities)) == pytest.approx(answers["loss"], rel=1e-5)


def test_a_study_reports_what_it_did_and_can_be_extended():
    old, table = read("study/report.json")["methods"], Path("study/report.csv").read_text()
    new = report_anew("study")["methods"]
    assert Path("study/report.csv").read_text() == table
    changed = {(m, key) for m in old for key in old[m] if not holds(new[m][key], old[m][key])}
    # All that differs is that the release forecast, from two seeds, how many would tell.
    assert changed == {("coral", "verdict"), ("coral", "seeds_needed")}
    assert old["coral"]["verdict"] == f"{new['coral']['verdict']}; about 61 seeds would"
    run(f"{STUDY} --methods=agg --seeds=2")
    run("report --study_dir=study")
    assert read("study/report.json")["methods"]["agg"]["runs"] == 3


def test_the_keras_extractor_gives_the_exports_features():
    stored = np.load("features.npz")
    images = [Image.open(path).resize((16, 16), Image.BILINEAR) for path in stored["paths"]]
    features = keras.saving.load_model("finished/extractor.keras")(np.float32(images))
    np.testing.assert_allclose(features, stored["features"], atol=0.02)
