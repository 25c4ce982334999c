import numpy as np

from fc_tf.data.benchmark import Split
from fc_tf.data.splits import hold_out, subsample


def split_with(*sizes):
    labels = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    return Split(np.zeros(len(labels)), np.arange(len(labels)), labels)


def test_hold_out_is_a_stratified_partition():
    split = split_with(100, 50, 10)
    kept, held = hold_out(split, 0.2, seed=0)
    assert np.bincount(held.labels).tolist() == [20, 10, 2]
    assert sorted([*kept.rows, *held.rows]) == split.rows.tolist()
    np.testing.assert_array_equal(held.labels, split.labels[held.rows])


def test_the_seed_decides_what_is_held():
    first, again, other = (hold_out(split_with(20, 20), 0.5, s)[1].rows.tolist() for s in (0, 0, 1))
    assert first == again != other


def test_every_class_keeps_an_image():
    kept, held = hold_out(split_with(1, 2, 10), 0.9, seed=0)
    assert np.bincount(kept.labels).tolist() == [1, 1, 1]
    assert len(held) == 10


def test_only_a_fraction_of_zero_holds_nothing():
    assert [len(hold_out(split_with(2, 2), share, 0)[1]) for share in (0, 0.01)] == [0, 1]


def test_subsample_keeps_proportions_and_rare_classes():
    assert np.bincount(subsample(split_with(60, 30, 1), 10, 0).labels).tolist() == [6, 3, 1]
    assert [len(subsample(split_with(5, 5), most, 0)) for most in (0, 99)] == [10, 10]
