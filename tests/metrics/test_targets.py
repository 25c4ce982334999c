import dataclasses
import json

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

from fc_tf.data.benchmark import Split, Target
from fc_tf.data.splits import grouped_folds
from fc_tf.metrics import probes
from fc_tf.metrics.probes import Examples
from fc_tf.metrics.scores import Predictions, remarks
from fc_tf.metrics.targets import project_target, remembering, score_target

# A command silences its own thread, and these two are no fault in a search on few examples.
pytestmark = pytest.mark.filterwarnings(
    "error", "ignore::sklearn.exceptions.ConvergenceWarning", "ignore:The number of unique classes"
)


def clusters(per_class, classes, noise=0.1):
    labels = np.tile(np.arange(classes, dtype=np.int32), per_class)
    scatter = np.random.default_rng(0).normal(0, noise, (len(labels), 8))
    return Examples(np.eye(8)[labels] + scatter, labels)


def target_of(examples):
    """Its store holds the features themselves. The first half is for fitting the probes."""
    everything = Split(examples.features, np.arange(len(examples)), examples.labels)
    first, second = np.array_split(everything.rows, 2)
    classes = tuple("abcdefgh"[: examples.labels.max() + 1])
    return Target("t", classes, everything, everything.take(first), everything.take(second))


def test_the_head_is_matched_by_class_name():
    target = target_of(clusters(4, 3))
    # Its outputs are b, a, c, and a class that the target lacks, which it gives for c.
    scores = score_target(target, Split.read, lambda f: f[:, [1, 0, 7, 2]], "bacz", "none", 0)
    assert scores.pop("worst_classes") == [{"class": "c", "accuracy": 0, "taken_for": "z"}]
    assert scores.pop("interval") == pytest.approx([0.3906, 0.8619], abs=1e-4)
    assert scores == {
        "images": 12,
        "known_accuracy": pytest.approx(2 / 3),
        "unknown_classes": {},
        "accuracy": pytest.approx(2 / 3),
        "balanced_accuracy": pytest.approx(2 / 3),
        "majority_rate": pytest.approx(1 / 3),
        "per_class": {"a": 1, "b": 1, "c": 0},
        "confusion": {
            "classes": ["a", "b", "c", "z"],
            "counts": [[4, 0, 0, 0], [0, 4, 0, 0], [0, 0, 0, 4], [0, 0, 0, 0]],
        },
    }


@pytest.mark.parametrize(
    ("known_only", "expected"), [(True, [2 / 10, 1 / 2, 8 / 10]), (False, [2 / 11, 1 / 3, 8 / 11])]
)
def test_an_unknown_class_is_left_out_or_wrong_and_both_figures_are_told(known_only, expected):
    labels = np.repeat(np.arange(3, dtype=np.int32), [8, 2, 1])
    always_b = np.tile([0.0, 1.0], (len(labels), 1))
    target = target_of(Examples(always_b, labels))
    scores = score_target(target, Split.read, lambda f: f, "ab", "none", 0, known_only)
    measures = ("accuracy", "balanced_accuracy", "majority_rate")
    assert [scores[measure] for measure in measures] == pytest.approx(expected)
    assert (scores["known_accuracy"], scores["unknown_classes"]) == (0.2, {"c": 1})
    remark = dict(remarks(scores))["  unknown"]
    assert "1 of 11 images" in remark and "(c)" in remark
    assert remark.endswith("18.2%" if known_only else "20.0%")


def test_the_worst_classes_come_first_with_their_commonest_mistake():
    labels, predicted = list("aaaabbcccc"), np.array([0, 0, 0, 1, 1, 1, 0, 1, 1, 2])
    scores = Predictions.of(lambda f: f, "abcd", np.eye(4)[predicted], labels).scores()
    assert scores["worst_classes"] == [
        {"class": "c", "accuracy": 0.25, "taken_for": "b"},
        {"class": "a", "accuracy": 0.75, "taken_for": "b"},
    ]


def test_new_classes_get_probes_only():
    target = dataclasses.replace(target_of(clusters(20, 3)), known_classes=False)
    scores = score_target(target, Split.read, lambda f: f[:, :3], "abc", "full", 0)
    assert "accuracy" not in scores
    assert scores["fractions"] == {f: {"svm": 1, "knn": 1} for f in ("0.1", "0.25", "0.5", "1.0")}
    assert scores["shots"] == {k: {"mean": 1, "std": 0} for k in ("3", "5", "8", "10")}
    assert scores["confusion"]["counts"] == (10 * np.eye(3)).tolist()


def test_each_stored_row_is_computed_once():
    target, computed = target_of(clusters(6, 3)), []
    target = dataclasses.replace(target, unseen=target_of(clusters(1, 2)).test)

    @remembering
    def features_of(split):
        computed.extend(split.rows)
        return split.read()

    scores = score_target(target, features_of, lambda f: f[:, :3], "abc", "basic", 0)
    project_target(target, features_of)
    assert scores["unseen_accuracy"] == 1
    assert sorted(computed) == sorted([*range(18), *range(2)])


@pytest.mark.parametrize(("per_class", "classes"), [(1, 1), (2, 1), (8, 1), (2, 3), (3, 2), (1, 2)])
def test_tiny_targets_give_valid_json(per_class, classes):
    target = target_of(clusters(per_class, classes))
    scores = score_target(target, Split.read, None, (), "full", 0)
    json.dumps([scores, project_target(target, Split.read)], allow_nan=False)
    if per_class > 1:
        assert scores["svm"] == scores["knn"] == 1


def test_the_projection_keeps_the_distances_of_flat_features():
    examples = clusters(200, 2)
    examples.features[:, 2:] = 0
    target = target_of(examples)
    assert len(project_target(target, Split.read)["points"]) == 300
    small = dataclasses.replace(target, test=target.test.take(np.arange(20)))
    points = project_target(small, Split.read)["points"]
    np.testing.assert_allclose(pdist(points), pdist(examples.features[:20]), atol=2e-3)


def test_the_svm_is_a_grid_search_over_the_authors_grid():
    rng = np.random.default_rng(0)
    features, queries = rng.normal(0, 10, (2, 150, 3))
    labels = (np.linalg.norm(features, axis=1) > 15).astype(int)
    costs = [1, 10, 100, 1000]
    folds = [(np.where(~held)[0], np.where(held)[0]) for held in grouped_folds(labels, None, 3)]
    grid = [{"kernel": ["linear"], "C": [1]}, *({"gamma": [g], "C": costs} for g in (1e-3, 1e-4))]
    search = GridSearchCV(SVC(), grid, cv=folds).fit(features, labels)
    assert search.best_estimator_.kernel == "rbf"
    predicted = probes.svm(Examples(features, labels), queries, 0)
    np.testing.assert_array_equal(predicted, search.predict(queries))


def test_knn_takes_more_neighbours_when_labels_are_noisy():
    clean = clusters(100, 2)
    flipped = np.random.default_rng(1).random(200) < 0.2
    predicted = probes.knn(
        Examples(clean.features, clean.labels ^ flipped), clean.features + 0.1, 0
    )
    assert np.mean(predicted == clean.labels) > 0.95


def test_large_targets_never_build_a_kernel_matrix(monkeypatch):
    monkeypatch.setattr(probes, "PAIRWISE_LIMIT", 20)
    monkeypatch.setattr(probes, "KERNELS", None)
    scores = score_target(target_of(clusters(40, 3)), Split.read, None, (), "basic", 0)
    assert scores["svm"] == scores["knn"] == 1


def test_subsets_are_stratified():
    labels = np.repeat([0, 1, 2], [40, 20, 2])
    examples, rng = Examples(np.zeros((62, 1)), labels), np.random.default_rng(0)
    assert np.bincount(examples.fraction(0.1, rng).labels).tolist() == [4, 2, 1]
    assert np.bincount(examples.shots(3, rng).labels).tolist() == [3, 3, 2]


def test_every_fraction_gets_the_kind_of_svm_that_the_whole_gets(monkeypatch):
    monkeypatch.setattr(probes, "PAIRWISE_LIMIT", 30)
    monkeypatch.setattr(probes, "_kernel_svm", None)
    scores = score_target(target_of(clusters(40, 2)), Split.read, None, (), "full", 0)
    assert [probed["svm"] for probed in scores["fractions"].values()] == [1] * 4
