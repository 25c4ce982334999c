from dataclasses import replace

import numpy as np
import pytest

import fc_tf


@pytest.fixture
def model(tiny):
    return tiny("keras")[0]


def test_each_class_can_have_a_column(model, scenes):
    table = model.predict([*scenes, b"no image"], probabilities=True)
    assert list(table) == ["path", "label", "probability", "p:a", "p:b", "p:c"]
    np.testing.assert_allclose(table.iloc[:3, 3:], model.predict_proba(scenes), atol=1e-6)
    assert table.iloc[3].isna().all()


def test_only_answers_above_the_threshold_are_accepted(model, scenes):
    sureness = model.predict(scenes)["probability"]
    table = model.accepting(sureness.median(), 0.9).predict([*scenes, b"no image"])
    assert table["accepted"].tolist() == [*(sureness == sureness.max()), False]


def test_the_threshold_is_stored_and_any_other_head_voids_it(model, tmp_path):
    model.accepting(0.75, 0.9).save(tmp_path / "checked")
    checked = fc_tf.load(tmp_path / "checked", engine="litert")
    assert checked.threshold == 0.75
    assert replace(checked, head=checked.head.scaled(1.01)).threshold is None
    assert replace(checked, card=replace(checked.card, classes=("x", "y", "z"))).threshold is None
