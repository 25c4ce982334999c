import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from fc_tf import make_config
from fc_tf.data.augment import augment
from fc_tf.data.benchmark import Split, plan_benchmark
from fc_tf.data.stream import Draw, stream

SIZES = (5, 40, 12, 7)
META = {"train": Draw(2, 4), "test": Draw(1, 3, held_out=True)}


def numbered(domain, count):
    """Images whose pixels say which they are."""
    pixels = np.broadcast_to(50 * domain + np.arange(count)[:, None, None, None], (count, 6, 6, 1))
    return Split(pixels.astype(np.uint8), np.arange(count), np.arange(count, dtype=np.int32))


def take(draws, steps, **settings):
    splits = [numbered(*item) for item in enumerate(SIZES)]
    return list(stream(splits, draws, steps, make_config(settings)).as_numpy_iterator())


def seen(steps, domain):
    return np.concatenate([s["train"].labels[s["train"].domains == domain].ravel() for s in steps])


def test_meta_train_and_meta_test_are_disjoint_and_labels_follow_images():
    for step in take(META, range(30)):
        assert len({*step["train"].domains, *step["test"].domains}) == 3
        for batch in step.values():
            expected = 50 * batch.domains[:, None] + batch.labels
            np.testing.assert_array_equal(batch.inputs[:, :, 0, 0, 0], expected)


def test_unequal_domains_are_drawn_evenly_in_whole_reshuffled_passes():
    steps = take(META, range(400))
    for domain, size in enumerate(SIZES):
        order = seen(steps, domain)
        assert len(order) == pytest.approx(800, rel=0.15)
        passes = order[: len(order) // size * size].reshape(-1, size)
        assert (np.sort(passes) == np.arange(size)).all()
        assert len(np.unique(passes, axis=0)) > len(passes) // 3


def test_a_domains_order_is_the_same_whatever_is_drawn():
    meta, everything = take(META, range(20)), take({"train": Draw(4, 6)}, range(20))
    for domain in range(4):
        order = seen(meta, domain)
        np.testing.assert_array_equal(order, seen(everything, domain)[: len(order)])
    assert not np.array_equal(seen(meta, 1)[:8], seen(take(META, range(20), seed=1), 1)[:8])


def test_a_further_draw_gets_other_images_and_leaves_the_first_as_it_was():
    alone = take({"one": Draw(4, 5)}, range(6), augment="shift")
    both = take({"one": Draw(4, 5), "two": Draw(4, 5)}, range(6), augment="shift")
    for before, step in zip(alone, both, strict=True):
        np.testing.assert_array_equal(step["one"].inputs, before["one"].inputs)
        assert not np.array_equal(step["one"].labels, step["two"].labels)


def test_a_split_lasts_its_steps():
    domains = np.array([s["train"].domains for s in take(META, range(30), steps_per_split=5)])
    assert (domains.reshape(6, 5, 2) == domains[::5, None]).all()
    assert len(np.unique(domains, axis=0)) > 1


@pytest.mark.parametrize("kind", ["none", "flip_crop", "strong"])
def test_a_stream_can_start_at_any_step(kind):
    whole, late = (take(META, range(start, 25), augment=kind) for start in (0, 17))
    for a, b in zip(tf.nest.flatten(whole[17:]), tf.nest.flatten(late), strict=True):
        np.testing.assert_array_equal(a, b)


def test_flip_crop_gives_each_image_its_own_window_and_mirror():
    image = np.random.default_rng(0).integers(1, 256, (8, 8, 3), np.uint8)
    padded = np.pad(image, [(1, 1), (1, 1), (0, 0)])
    windows = [padded[y : y + 8, x : x + 8] for y in range(3) for x in range(3)]
    expected = {w[:, ::way].tobytes() for w in windows for way in (1, -1)}
    config = make_config(augment="flip_crop", crop_padding=1)
    found = augment(tf.constant(np.stack([image] * 200)), tf.constant([1, 2]), config).numpy()
    assert {each.tobytes() for each in found} == expected


def test_strong_augmentation_changes_colours_but_keeps_grey_grey():
    config, seed = make_config(augment="strong"), tf.constant([1, 2])
    flat = [
        tf.cast(tf.broadcast_to(c, [300, 8, 8, 3]), tf.uint8) for c in ([100] * 3, [160, 80, 60])
    ]
    grey, colour = (augment(images, seed, config).numpy().astype(int) for images in flat)
    assert np.ptp(grey, axis=(1, 2, 3)).max() <= 1
    assert 69 <= grey.min() < 75 and 125 < grey.max() <= 131
    assert np.mean(np.ptp(colour[:, 0, 0], axis=1) <= 1) == pytest.approx(0.1, abs=0.05)
    assert set(colour[:, 0, 0].argmax(axis=1)) == {0, 1, 2}


def test_rotated_mnist_turns_the_same_digits_clockwise():
    benchmark = plan_benchmark(make_config(target="M0", val_fraction=0.2)).load()
    (target,), source = benchmark.targets, benchmark.sources[2]
    assert np.bincount(target.test.labels).tolist() == [100] * 10
    assert (source.name, len(source.train), len(source.val)) == ("M45", 800, 200)
    assert all(np.array_equal(s.val.rows, source.val.rows) for s in benchmark.sources)
    upright = target.test.read()[..., 0]
    assert not {x.tobytes() for x in upright} & {x.tobytes() for x in target.unseen.read()}
    # Another 45 degrees clockwise should make a quarter turn clockwise.
    further = Image.fromarray(source.train.store[0, ..., 0]).rotate(-45, Image.Resampling.BILINEAR)
    assert np.corrcoef(np.ravel(further), np.rot90(upright[0], -1).ravel())[0, 1] > 0.9
