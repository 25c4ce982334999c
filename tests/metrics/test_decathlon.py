import pytest

from fc_tf.metrics.decathlon import decathlon_score

TARGETS = ("aircraft", "dtd", "vgg-flowers", "ucf101")
# The Feature-Critic paper's accuracies and scores: seven methods with an SVM, then with KNN.
TABLE_1 = [
    (16.62, 41.70, 51.57, 44.93, 308),
    (19.92, 36.54, 57.84, 45.80, 280),
    (20.91, 32.34, 35.49, 47.34, 269),
    (18.18, 35.69, 53.04, 48.10, 296),
    (19.62, 37.39, 58.26, 49.85, 324),
    (19.56, 36.49, 58.04, 46.98, 290),
    (20.94, 38.88, 58.53, 50.82, 344),
    (11.46, 39.52, 41.08, 35.25, 215),
    (15.93, 31.98, 48.00, 37.95, 188),
    (12.03, 27.93, 23.63, 34.43, 144),
    (11.46, 39.41, 39.51, 35.25, 215),
    (13.27, 32.80, 45.80, 39.06, 201),
    (14.03, 32.02, 45.98, 38.04, 189),
    (16.01, 34.92, 47.04, 41.87, 236),
]


@pytest.mark.parametrize("column", TABLE_1)
def test_reproduces_table_1(column):
    *percentages, score = column
    accuracies = {name: value / 100 for name, value in zip(TARGETS, percentages, strict=True)}
    assert decathlon_score(accuracies) == pytest.approx(score, abs=1)


@pytest.mark.parametrize("accuracies", [{}, {"dtd": 0.5, "sketch": 0.5}])
def test_other_domains_have_no_score(accuracies):
    assert decathlon_score(accuracies) is None
