import gc
import multiprocessing
import pwd

import numpy as np
import pytest

from fc_tf.utils.cache import Cache, cache_root

INPUTS = np.arange(600, dtype=np.uint8).reshape(6, 100)


class Doubler:
    rows = 0

    def __call__(self, inputs):
        self.rows += len(inputs)
        return 2 * inputs.astype(np.float32)


def computed(cache, inputs=INPUTS, network="doubler"):
    """How many rows had to be computed, for the right answer."""
    doubler = Doubler()
    np.testing.assert_array_equal(cache.rows(network, doubler, inputs, keep=True), 2.0 * inputs)
    return doubler.rows


def entries(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def test_rows_are_found_by_content_and_network(tmp_path):
    assert computed(Cache(tmp_path), INPUTS[:4]) == 4
    assert computed(Cache(tmp_path), INPUTS[::-1]) == 2
    assert computed(Cache(tmp_path), network="another") == 6


@pytest.mark.parametrize(
    "damage", [lambda old: b"", lambda old: old[:-40], lambda old: b"x" * len(old)]
)
def test_what_a_power_cut_damaged_is_computed_again(damage, tmp_path):
    large = np.tile(INPUTS, 100)
    computed(Cache(tmp_path), large)
    gc.collect()  # Closes the database.
    for path in entries(tmp_path):
        path.write_bytes(damage(path.read_bytes()))
    first, *_, last = (computed(Cache(tmp_path), large) for _ in range(3))
    assert (first, last) == (6, 0)


def churn(root):
    cache = Cache(root, max_bytes=2000)
    for _ in range(30):
        computed(cache)


def test_two_processes_that_evict_each_other_get_right_answers(tmp_path):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.map(churn, [tmp_path] * 2)


def test_a_full_cache_deletes_its_own_entries_and_nothing_else(tmp_path):
    mine = [tmp_path / "features/mine/a", Cache(tmp_path).folder("entries") / "b"]
    for path in mine:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(10**6))
    cache = Cache(tmp_path, max_bytes=10**6)
    for key in range(40):
        cache.put(str(key), bytes(50_000))
    assert cache.get("0") is None and cache.get("39") == bytes(50_000)
    assert all(path.exists() for path in mine)


def test_no_other_user_can_enter_it(tmp_path):
    computed(Cache(tmp_path))
    assert [path.stat().st_mode & 0o077 for path in tmp_path.iterdir()] == [0]


def test_a_user_without_a_home_does_without_it(monkeypatch):
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    assert [computed(Cache(cache_root())) for _ in range(2)] == [6, 6]


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path):
    (tmp_path / "file").touch()
    assert [computed(Cache(tmp_path / "file" / "cache")) for _ in range(2)] == [6, 6]
