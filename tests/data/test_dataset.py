import shutil

import numpy as np
import pytest

from fc_tf.data.benchmark import load_targets, plan_benchmark
from fc_tf.data.classes import name_key, nearly_same
from fc_tf.data.dataset import read
from fc_tf.data.images.decoder import decode
from fc_tf.utils.errors import UserError

PETS = [f"{domain}/{label}" for domain in "abc" for label in ("cat", "dog")]


def pictures(split, classes):
    pairs = zip(split.read(), split.labels, strict=True)
    return {image.tobytes(): classes[label] for image, label in pairs}


def on_disk(folder, names=None):
    return {
        decode(path).tobytes(): (names or {}).get(path.parent.name, path.parent.name)
        for path in folder.rglob("*.png")
    }


def test_classes_are_matched_by_name_not_position(tree, configure):
    root = tree("a/ant", "a/cat", "a/hot dog", "b/cat", "b/hot dog", "c/Cat", "c/Hot_Dog ")
    benchmark = plan_benchmark(configure(root, target="c")).load()
    assert benchmark.head_classes == (("ant", "cat", "hot dog"),)
    for source in benchmark.sources:
        assert pictures(source.train, source.classes) == on_disk(root / source.name)
    (target,) = benchmark.targets
    assert target.known_classes
    spelled = {"Cat": "cat", "Hot_Dog ": "hot dog"}
    assert pictures(target.test, target.classes) == on_disk(root / "c", spelled)


def test_numbers_in_names_stay_apart():
    assert name_key("Alarm_Clock") == name_key("alarmclock")
    assert name_key("1_11") != name_key("11_1")


@pytest.mark.parametrize(
    ("domains", "shared"),
    [
        (["abcdefg", "abcdefg", "abc"], True),
        (["abc", "ABD"], True),
        (["abcdefg", "ahijklm", "bnopq"], False),
        (["ab", "ab", "xy", "xy"], False),
        (["012", "012"], True),
        (["0123456", "01234"], False),
        (["ab"], True),
    ],
)
def test_when_sources_share_a_head(domains, shared):
    assert nearly_same([set(letters) for letters in domains]) is shared


def test_the_choice_of_heads_is_told_and_can_be_overridden(tree, configure, log):
    root = tree("a/cat", "a/dog", "b/oak", "b/elm", "c/cat", "c/dog")
    benchmark = plan_benchmark(configure(root, target="c")).load()
    assert benchmark.head_classes == (("cat", "dog"), ("elm", "oak"))
    assert not benchmark.targets[0].known_classes
    assert "own head" in log.text
    benchmark = plan_benchmark(configure(root, target="c", heads="shared")).load()
    assert benchmark.head_classes == (("cat", "dog", "elm", "oak"),)
    assert benchmark.targets[0].known_classes


def test_the_target_has_no_say_in_the_sources(tree, configure):
    config = configure(tree(*PETS), target="c", val_fraction=0.25)
    before = plan_benchmark(config).load()
    tree("c/CAT", "c/ant", "c/bee", "c/elk")
    after = plan_benchmark(config).load()
    assert before.targets[0].known_classes and not after.targets[0].known_classes
    for old, new in zip(before.sources, after.sources, strict=True):
        assert old.classes == new.classes
        assert pictures(old.train, old.classes) == pictures(new.train, new.classes)


def test_a_target_never_chooses_a_spelling(tree, configure):
    tree("a/Cat", "a/Dog", count=1)
    dataset = read(config=configure(tree("b/cat", "b/dog", count=9)))
    partition = dataset.partition(target=["b"])
    assert partition.sources.classes == partition.targets["b"].classes == ("Cat", "Dog")


def test_labels_in_memory_stay_as_they_are_given():
    images, domains = np.zeros((4, 8, 8, 3), np.uint8), ["x", "x", "x", "y"]
    partition = read(images, ["A", "a", "b", "B"], domains=domains).partition(["y"])
    assert (partition.sources.labels, partition.targets["y"].labels) == (["A", "a", "b"], ["B"])
    assert partition.targets["y"].index.tolist() == [3]


def test_the_layout_is_decided_per_domain(tree, configure):
    tree("a/Train/car", "a/Train/train", "b/car", "b/train", count=8)
    root = tree("a/Validation/car", "a/Validation/train", "a/TEST/car", count=3)
    own, plain = (
        plan_benchmark(configure(root, val_fraction=0.25, images_per_domain=14)).load().sources
    )
    assert own.classes == ("car", "train")
    assert pictures(own.val, own.classes) == on_disk(root / "a/Validation")
    assert pictures(own.train, own.classes).items() < on_disk(root / "a/Train").items()
    assert (len(own.train), len(plain.train), len(plain.val)) == (14, 12, 4)
    assert not set(plain.train.rows) & set(plain.val.rows)


@pytest.mark.parametrize(
    ("splits", "scored"), [("train val test", "test"), ("train valid", "valid")]
)
def test_a_target_is_scored_on_test_else_val(tree, configure, splits, scored):
    root = tree(*(f"t/{split}/{label}" for split in splits.split() for label in "xy"))
    (target,) = load_targets(configure(root))
    assert pictures(target.probe_train, target.classes) == on_disk(root / "t/train")
    assert pictures(target.probe_test, target.classes) == on_disk(root / "t" / scored)
    np.testing.assert_array_equal(target.test.rows, target.probe_test.rows)


def test_a_target_without_splits_is_scored_whole_and_probed_on_halves(tree, configure):
    (target,) = load_targets(configure(tree(*PETS), target="b"))
    assert sorted([*target.probe_train.rows, *target.probe_test.rows]) == list(target.test.rows)
    assert np.bincount(target.probe_test.labels).tolist() == [2, 2]


def test_empty_classes_and_shared_images_are_named(tree, configure, log):
    root = tree(*PETS)
    (root / "a/yak").mkdir()
    (root / "b/emu").mkdir()
    (root / "b/emu/0.png").write_text("no image")
    shutil.copy(root / "a/cat/0.png", root / "c/cat/copy.png")
    benchmark = plan_benchmark(configure(root, target="c")).load()
    assert benchmark.head_classes == (("cat", "dog"),)
    assert f"{root}/a/yak is empty" in log.text
    assert "b has no readable image of emu" in log.text
    assert f"{root}/a/cat/0.png = {root}/c/cat/copy.png" in log.text
    assert log.text.count("identical images") == 1


@pytest.mark.parametrize("heads", ["shared", "per_domain"])
def test_only_a_shared_head_merges_spellings(tree, configure, log, heads):
    root = tree("a/train/cat", "a/train/dog", "a/val/Cat")
    (source,) = plan_benchmark(configure(root, heads=heads)).load().sources
    assert source.classes == (("cat", "dog") if heads == "shared" else ("Cat", "cat", "dog"))
    assert ("no training image of Cat" in log.text) == (heads == "per_domain")


def test_a_folder_that_sources_leaves_out_is_not_read(tree, configure):
    root = tree(*PETS, "malformed/train/cat", "malformed/dog")
    plan = plan_benchmark(configure(root, target="a", sources="c"))
    assert (plan.sources, plan.targets) == (("c",), ("a",))


@pytest.mark.parametrize(
    ("folder", "settings", "message"),
    [
        (".", {}, "too high"),
        (".", {"target": "c"}, "too high"),
        ("data/a", {"target": "b"}, "too low: it holds classes"),
        ("data/a", {"target": "c"}, "too low: it holds classes"),
        ("data/a/cat", {}, "holds images but no domains"),
        ("absent", {}, "does not exist"),
        ("data", {"target": "cc"}, "unknown `target` 'cc'; did you mean 'c'"),
        ("data", {"sources": "aa"}, "unknown `sources` 'aa'"),
        ("data", {"sources": "a,b", "target": "a"}, "both"),
        ("data", {"target": "a,b,c,s"}, "no source"),
    ],
)
def test_refusals_name_the_cause(tmp_path, tree, configure, folder, settings, message):
    tree(*PETS, "s/train/cat", "s/val/cat", count=1)
    with pytest.raises(UserError, match=message):
        plan_benchmark(configure(tmp_path / folder, **settings))


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["x/train/cat", "x/dog"], "mixes splits"),
        (["x/train", "x/val"], "splits in .* have no class folders"),
        (["x"], "images but no class folders"),
        (["x/test/cat"], "no training images"),
    ],
)
def test_one_ill_formed_domain_is_named(tree, configure, folders, message):
    with pytest.raises(UserError, match=message):
        plan_benchmark(configure(tree(*PETS, *folders, count=1))).load()
