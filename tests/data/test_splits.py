from dataclasses import replace

import numpy as np

from fc_tf.data.images.copies import find_copies
from fc_tf.data.splits import Split, grouped_folds, hold_out, merge_groups, subsample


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


def test_named_groups_and_copies_are_joined_through_each_other():
    copies = find_copies(np.array([1, 2, 2, 3, 4, 5], np.uint64), None)
    groups = merge_groups(["ann", "ann", "bob", "bob", "", ""], copies)
    assert len(set(groups[:4])) == 1 and len(set(groups)) == 3


def test_folds_are_stratified_and_never_part_a_group():
    labels, groups = np.repeat([0, 1], [60, 20]), np.arange(80) // 4
    groups[:20] = 100 + np.arange(20)
    folds = grouped_folds(labels, groups, 5)
    assert (np.sum(folds, axis=0) == 1).all()
    for fold in folds:
        assert np.bincount(labels[fold]).tolist() == [12, 4]
        assert not set(groups[fold]) & set(groups[~fold])


def test_a_class_of_one_group_is_in_no_fold():
    labels, groups = np.array([0, 0, 1, 1, 1, 1]), np.array([7, 7, 1, 2, 3, 3])
    assert np.sum(grouped_folds(labels, groups, 5), axis=0).tolist() == [0, 0, 1, 1, 1, 1]


def test_hold_out_takes_whole_groups_and_leaves_every_class_one():
    split = replace(split_with(40, 4), groups=np.arange(44) // 4)
    for seed in range(5):
        kept, held = hold_out(split, 0.5, seed)
        assert not set(kept.groups) & set(held.groups)
        assert np.bincount(kept.labels).tolist() == [20, 4]
