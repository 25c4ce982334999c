import os
import socket

import numpy as np
import pytest

from fc_tf.data.benchmark import load_targets, plan_benchmark
from fc_tf.data.readers import tfds as source
from fc_tf.utils.errors import UserError

tfds = source._library()


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    """Fails the test on any attempt, even one whose error the library swallows."""
    attempts = []

    def refuse(*arguments, **_):
        attempts.append(arguments)
        raise OSError("no network in tests")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    yield
    assert not attempts


def store(root, name, names, splits, config=None, version="1.0.0", shape=(16, 16, 3), image=None):
    """Unless it is given, every pixel of an image is ten times its label, plus ten."""

    def pixels(label):
        return np.full(shape, 10 * label + 10, np.uint8) if image is None else image

    features = {"image": tfds.features.Image(shape=pixels(0).shape, dtype=pixels(0).dtype.type)}
    features["label"] = tfds.features.ClassLabel(names=names)
    records = {
        split: [
            (index, {"image": pixels(label), "label": label}) for index, label in enumerate(labels)
        ]
        for split, labels in splits.items()
    }
    tfds.dataset_builders.store_as_tfds_dataset(
        name,
        version,
        tfds.features.FeaturesDict(features),
        records,
        config=config,
        data_dir=root,
        download_config=tfds.download.DownloadConfig(try_download_gcs=False),
    )


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    root = tmp_path_factory.mktemp("tfds")
    store(root, "photo", ["cat", "dog"], {"train": [0, 0, 1], "validation": [1], "extra": [0]})
    store(root, "sketch", ["Dog", "Cat"], {"train": [0, 1, 1], "test": [-1]})
    return root


@pytest.mark.parametrize("form", ["{0}", "{0}/photo, {0}/sketch/1.0.0"])
def test_prepared_folders_are_domains(prepared, configure, form):
    benchmark = plan_benchmark(
        configure(form.format(prepared), dataset="tfds", target="sketch")
    ).load()
    (photo,), (sketch,) = benchmark.sources, benchmark.targets
    assert photo.classes == sketch.classes == ("cat", "dog")
    assert (len(photo.train), len(photo.val), len(sketch.test)) == (3, 1, 3)
    np.testing.assert_array_equal(photo.train.read()[:, 0, 0, 0], 10 + 10 * photo.train.labels)
    np.testing.assert_array_equal(sketch.test.read()[:, 0, 0, 0], 20 - 10 * sketch.test.labels)


def test_names_are_looked_up_in_the_tfds_folder(prepared, configure, monkeypatch):
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(prepared))
    targets = load_targets(configure("photo,sketch", dataset="tfds"))
    assert [target.classes for target in targets] == [("cat", "dog"), ("Cat", "Dog")]


def test_an_unknown_name_gets_the_nearest(configure):
    with pytest.raises(UserError, match="did you mean 'mnist'"):
        plan_benchmark(configure("mnistt", dataset="tfds"))


def test_a_failed_download_is_one_line(tmp_path, configure, monkeypatch):
    def fail(self, download_config):
        assert not download_config.try_download_gcs and os.environ["NO_GCE_CHECK"] == "true"
        raise OSError("offline\nand a long story")

    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path))
    monkeypatch.setattr(tfds.core.DatasetBuilder, "download_and_prepare", fail)
    with pytest.raises(UserError, match="could not download mnist: offline; prepare it"):
        plan_benchmark(configure("mnist", dataset="tfds")).load()


def test_decathlon_from_the_tfds_builder(tmp_path, configure):
    splits = {"train": [0, 1], "validation": [1], "test": [-1, -1]}
    for name in ("dtd", "gtsrb", "svhn"):
        store(tmp_path / "tfds", "visual_domain_decathlon", ["0", "1"], splits, config=name)
    config = configure(tmp_path / "tfds", dataset="decathlon", target="dtd")
    benchmark = plan_benchmark(config).load()
    assert benchmark.head_classes == (("50000001", "50000002"), ("80000001", "80000002"))
    assert benchmark.targets[0].probe_test.labels.tolist() == [1]


def test_numbered_classes_warn_and_can_be_named(tmp_path, configure):
    for name in ("birds", "cars"):
        store(tmp_path / "tfds", name, ["0", "1"], {"train": [0, 1]})
    unnamed = plan_benchmark(configure(tmp_path / "tfds", dataset="tfds")).load()
    assert any("birds only numbers its classes" in text for text in unnamed.warnings)
    (names := tmp_path / "names.json").write_text('{"birds": ["a", "b"], "cars": ["c", "d"]}')
    named = plan_benchmark(configure(tmp_path / "tfds", dataset="tfds", class_names=names)).load()
    assert named.head_classes == (("a", "b"), ("c", "d"))


@pytest.mark.parametrize(("name", "dtype"), [("depth", np.float32), ("emnist", np.uint8)])
def test_floats_are_decoded_and_emnist_is_turned_upright(tmp_path, configure, name, dtype):
    ramp = np.broadcast_to(np.arange(0, 256, 17, dtype=dtype)[:, None], (16, 16, 1))
    stored = ramp.swapaxes(0, 1) if name == "emnist" else ramp
    store(tmp_path / "tfds", name, ["a", "b"], {"train": [0, 1]}, image=stored.copy())
    (target,) = load_targets(configure(tmp_path / "tfds", dataset="tfds"))
    np.testing.assert_allclose(target.test.read()[0, ..., :1], ramp, atol=1)


def test_mnist_digits(tmp_path, configure):
    names = list("0123456789")
    store(tmp_path, "mnist", names, {"train": [3, 7]}, version="3.0.1", shape=(28, 28, 1))
    images, labels = source.mnist_digits(
        configure(tmp_path, dataset="rotated_mnist", digits="tfds")
    )
    assert (images.shape, images.dtype, sorted(labels)) == ((2, 28, 28), np.uint8, [3, 7])
    np.testing.assert_array_equal(images[:, 0, 0], 10 + 10 * labels)
