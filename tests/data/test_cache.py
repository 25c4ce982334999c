import stat
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fc_tf.data.benchmark import load_targets, plan_benchmark
from fc_tf.data.cache import open_store
from fc_tf.data.dataset import read
from fc_tf.data.images import formats, preprocess
from fc_tf.data.images.preprocess import Preprocess
from fc_tf.utils.cache import Cache
from fc_tf.utils.errors import RunFailed


@pytest.fixture
def decoded(monkeypatch):
    """Every file that gets decoded."""
    files, read = [], Preprocess.read
    monkeypatch.setattr(Preprocess, "read", lambda own, file: files.append(file) or read(own, file))
    return files


def test_a_study_decodes_each_image_once(tree, configure, decoded, log):
    root = tree("a/x", "a/y", "b/x", "b/y")
    (root / "a/x/broken.jpg").write_bytes(b"\xff\xd8\xff")
    first = plan_benchmark(configure(root, target="a")).load()
    log.clear()
    second = plan_benchmark(configure(root, target="b", seed=1, val_fraction=0.5)).load()
    assert len([file for file in decoded if "broken" not in file]) == 16
    assert "broken.jpg" in log.text
    assert isinstance(second.sources[0].train.store, np.memmap)
    assert first.targets[0].test.key == second.sources[0].train.key != second.targets[0].test.key


def test_a_changed_file_is_noticed_and_the_old_array_removed(tmp_path, tree, draw, configure):
    root = tree("a/x")
    (old,) = load_targets(configure(root))
    before = old.test.read()
    pixels = draw(root / "a/x/0.png", seed=1)
    (new,) = load_targets(configure(root))
    np.testing.assert_array_equal(new.test.read()[0], pixels)
    np.testing.assert_array_equal(old.test.read(), before)
    assert new.test.key != old.test.key
    assert len(list((tmp_path / "cache").rglob("*.pixels"))) == 1


def test_each_size_has_its_own_array(tree, configure):
    small, large = (load_targets(configure(tree("a/x"), image_size=s))[0].test for s in (16, 20))
    assert (small.read().shape, large.read().shape) == ((4, 16, 16, 3), (4, 20, 20, 3))


@pytest.mark.parametrize("pattern", ["*.pixels", "cache.db"])
def test_a_damaged_cache_is_made_again(tmp_path, tree, configure, pattern):
    config = configure(tree("a/x"))
    expected = load_targets(config)[0].test.read()
    (file,) = (tmp_path / "cache").rglob(pattern)
    damaged = file.read_bytes()[20:]
    file.unlink()
    file.write_bytes(damaged)
    np.testing.assert_array_equal(load_targets(config)[0].test.read(), expected)


def test_the_cache_is_private_and_deletes_only_what_it_wrote(tmp_path, tree, draw, configure):
    root = tree("a/x")
    load_targets(configure(root))
    (own,) = (tmp_path / "cache").iterdir()
    assert stat.S_IMODE(own.stat().st_mode) == 0o700
    notes = [folder / "notes.pixels" for folder in own.rglob("*") if folder.is_dir()]
    for note in notes:
        note.write_text("mine")
    draw(root / "a/x/0.png", seed=1)
    load_targets(configure(root))
    assert notes and all(note.exists() for note in notes)


def test_images_are_read_where_no_cache_can_be_written(tmp_path, tree, draw, configure):
    root = tree("a/x")
    pixels = draw(root / "a/x/0.png")
    (tmp_path / "file").touch()
    (target,) = load_targets(configure(root, cache_dir=tmp_path / "file" / "cache"))
    np.testing.assert_array_equal(target.test.read()[0], pixels)


def test_an_interrupted_build_leaves_nothing(tmp_path, tree, configure, monkeypatch):
    def interrupt(pixels, size):
        raise KeyboardInterrupt

    monkeypatch.setattr(preprocess, "resize", interrupt)
    with pytest.raises(KeyboardInterrupt):
        load_targets(configure(tree("a/x")))
    assert not list((tmp_path / "cache").rglob("*.pixels"))


def test_running_out_of_memory_marks_no_image_as_broken(tmp_path, tree, configure, monkeypatch):
    def exhaust(*arguments):
        raise MemoryError

    config = configure(tree("a/x"))
    with monkeypatch.context() as short, pytest.raises(RunFailed, match="out of memory"):
        short.setattr(formats, "open_frame", exhaust)
        load_targets(config)
    assert len(load_targets(config)[0].test) == 4


def test_builders_that_start_together_build_once(tree, configure, decoded):
    config = configure(tree("a/x", count=30))
    with ThreadPoolExecutor(3) as pool:
        arrays = [targets[0].test.read() for targets in pool.map(load_targets, [config] * 3)]
    assert len(decoded) == 30
    np.testing.assert_array_equal(arrays[1:], arrays[:-1])


def test_building_holds_only_a_few_images(tmp_path, tree, configure):
    (domain,) = read(config=configure(tree("a/x", count=600))).listings.values()
    tracemalloc.start()
    store = open_store(domain, Preprocess(128), Cache(tmp_path / "cache"))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < store.pixels.nbytes / 4
