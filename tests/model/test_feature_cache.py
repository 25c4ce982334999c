import multiprocessing

import numpy as np
import pytest

from fc_tf.model.feature_cache import FeatureCache
from fc_tf.utils.errors import UserError

INPUTS = np.arange(600, dtype=np.uint8).reshape(6, 100)


class Doubler:
    rows = 0

    def __call__(self, inputs):
        self.rows += len(inputs)
        return 2 * inputs.astype(np.float32)


def computed(cache, inputs=INPUTS, network="doubler"):
    """How many rows had to be computed, for the right answer."""
    doubler = Doubler()
    np.testing.assert_array_equal(cache.through(network, doubler, inputs), 2.0 * inputs)
    return doubler.rows


def entries(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def test_rows_are_found_by_content_and_network(tmp_path):
    assert computed(FeatureCache(tmp_path), INPUTS[:4]) == 4
    assert computed(FeatureCache(tmp_path), INPUTS[::-1]) == 2
    assert computed(FeatureCache(tmp_path), network="another") == 6


def test_entries_left_by_a_kill_or_a_power_cut_are_computed_again(tmp_path):
    computed(FeatureCache(tmp_path))
    empty, short, zeroed, *_ = entries(tmp_path)
    empty.write_bytes(b"")
    short.write_bytes(short.read_bytes()[:-40])
    zeroed.write_bytes(bytes(zeroed.stat().st_size))
    assert [computed(FeatureCache(tmp_path)) for _ in range(2)] == [3, 0]


def churn(root):
    cache = FeatureCache(root, most_bytes=2000)
    for _ in range(200):
        computed(cache)


def test_two_processes_that_evict_each_other_get_right_answers(tmp_path):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.map(churn, [tmp_path] * 2)


def test_the_entries_used_longest_ago_go_first(tmp_path):
    cache = FeatureCache(tmp_path, most_bytes=2500)
    for row in range(1, 6):
        computed(cache, INPUTS[[0, row]])
        assert sum(path.stat().st_size for path in entries(tmp_path)) <= 2500
    assert computed(cache, INPUTS[[0, 5]]) == 0
    assert computed(cache, INPUTS[[1]]) == 1


def test_a_cache_that_cannot_be_written_names_the_flag(tmp_path):
    (tmp_path / "features").touch()
    with pytest.raises(UserError, match="--cache_dir"):
        computed(FeatureCache(tmp_path))
