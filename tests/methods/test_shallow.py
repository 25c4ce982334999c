"""DICA against its dense eigenproblem, and the SVM that it shares with D-MTAE."""

from dataclasses import replace

import numpy as np
import pytest
import toy
from scipy.spatial.distance import cdist
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KernelCenterer, StandardScaler
from sklearn.svm import LinearSVC

from fc_tf.methods.dica import components
from fc_tf.training import checkpoints
from fc_tf.training.assembly import assemble, set_up_machine


def dense_dica(x, labels, domains, new, ridge):
    """The codes of `new`, by the N x N matrices of Muandet et al."""
    count, sources, sizes = len(x), domains.max() + 1, np.bincount(domains)[domains]
    distances = cdist(x, x, "sqeuclidean")
    bandwidth = np.median(distances[distances > 0])
    centre = KernelCenterer()
    k = centre.fit_transform(np.exp(-distances / bandwidth))
    y = KernelCenterer().fit_transform(1.0 * (labels[:, None] == labels))
    q = ((domains[:, None] == domains) / sources - 1 / sources**2) / np.outer(sizes, sizes)
    eye = np.eye(count)
    supervised = y @ np.linalg.inv(y + count * 1e-4 * eye) @ k @ k
    values, vectors = np.linalg.eig(np.linalg.solve(k @ q @ k + k + ridge * eye, supervised))
    top = np.argsort(-values.real)[: labels.max()]
    basis = vectors[:, top].real / np.sqrt(values[top].real)
    return centre.transform(np.exp(-cdist(new, x, "sqeuclidean") / bandwidth)) @ basis


def test_dica_encodes_new_images_as_the_dense_eigenproblem_does():
    even = toy.benchmark()
    # Sources of unequal sizes; the first has no image of the last class.
    kept = np.array([0, 1, 3, 4, 6]), np.arange(20), np.arange(31)
    splits = [source.train.take(rows) for source, rows in zip(even.sources, kept, strict=True)]
    sources = [replace(s, train=split) for s, split in zip(even.sources, splits, strict=True)]
    new = even.targets[0].test.read() / 255
    with toy.float64() as machine:
        config = toy.config(method="dica", dica_ridge=0.3)
        method = assemble(config, replace(even, sources=tuple(sources)), machine)[0].method
        fitted = method.fit(lambda most: [(split.read() / 255, split.labels) for split in splits])
        checkpoints.restore(method.encoder.variables, fitted["encoder"])
        codes = method.encoder(new).numpy()

    x = np.concatenate([split.read().reshape(len(split), -1) for split in splits]) / 255
    labels = np.concatenate([split.labels for split in splits])
    domains = np.repeat(range(3), [len(split) for split in splits])
    expected = dense_dica(x, labels, domains, new.reshape(len(new), -1), ridge=0.3)
    signs = np.sign(np.sum(codes * expected, axis=0))
    np.testing.assert_allclose(signs * codes, expected, atol=1e-8)


def test_dica_takes_fewer_images_than_classes():
    x = np.random.default_rng(0).normal(size=(4, 5))
    gram = np.exp(-cdist(x, x, "sqeuclidean") / 10)
    basis = components(gram, np.array([0, 3, 0, 7]), np.array([0, 0, 1, 1]), 10, ridge=0.1)
    assert basis.any(axis=0).tolist() == [True] * 2 + [False] * 7


@pytest.fixture(scope="module")
def method():
    config = toy.config(method="d_mtae", d_mtae_width=4)
    return assemble(config, toy.benchmark(), set_up_machine(config))[0].method


@pytest.mark.parametrize("present", [(0, 1, 2), (0, 1), (0, 2), (1, 2)])
def test_the_classifier_decides_as_the_svm_does(method, present):
    rng = np.random.default_rng(0)
    labels = rng.choice(present, 60)
    codes = (rng.normal(size=(60, 4)) + np.eye(4)[labels]) * [1, 2, 3, 4] + 5
    kernel, bias = method.fit_svm(codes, labels)
    svm = make_pipeline(StandardScaler(), LinearSVC(C=0.1, dual=False)).fit(codes, labels)
    np.testing.assert_array_equal((codes @ kernel + bias).argmax(axis=1), svm.predict(codes))
