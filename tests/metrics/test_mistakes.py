import numpy as np

from fc_tf.metrics.mistakes import worst_classes


def test_the_worst_classes_come_first_with_their_commonest_mistake():
    confusion = np.array([[3, 1, 0, 0], [0, 5, 0, 0], [1, 2, 1, 0], [0, 0, 0, 0]])
    assert worst_classes(confusion, "abcd") == [
        {"class": "c", "accuracy": 0.25, "taken_for": "b"},
        {"class": "a", "accuracy": 0.75, "taken_for": "b"},
    ]
