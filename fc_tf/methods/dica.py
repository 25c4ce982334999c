"""DICA (Muandet et al. 2013): kernel components that predict the label and hide the domain."""

from collections.abc import Mapping

import keras
import numpy as np
import scipy.linalg
from sklearn.metrics import euclidean_distances

from fc_tf.methods.base import Phase, SampleSources
from fc_tf.methods.shallow import Array, Shallow

_EPSILON = 1e-4


class Dica(Shallow):
    def make_encoder(self, flat: keras.KerasTensor) -> keras.KerasTensor:
        """An RBF kernel row, exp(2 x.c - |c|^2 - |x|^2) of scaled inputs, then its projection."""
        self.per_source = max(2, self.settings.dica_limit // len(self.sources))
        self.centres = sum(min(len(source.train), self.per_source) for source in self.sources)
        scaled = keras.layers.EinsumDense("nh,h->nh", [self.input_size])(flat)
        lengths = keras.ops.sum(keras.ops.square(scaled), axis=1, keepdims=True)
        exponents = keras.layers.Dense(self.centres, kernel_initializer="zeros")(scaled) - lengths
        return keras.layers.Dense(max(1, self.network.classes - 1))(keras.ops.exp(exponents))

    def phases(self) -> list[Phase]:
        return [Phase(0, begin=self.fit)]

    def fit(self, sample: SampleSources) -> Mapping[str, list[Array]]:
        inputs, labels = zip(*sample(self.per_source), strict=True)
        domains = np.repeat(np.arange(len(inputs)), [len(part) for part in inputs])
        x = np.concatenate(inputs).reshape(len(domains), -1).astype(np.float64)
        y = np.concatenate(labels)
        distances = euclidean_distances(x, squared=True)
        bandwidth = np.median(distances[distances > 0])
        gram = np.exp(-distances / bandwidth)
        basis = components(gram, y, domains, self.network.classes, self.settings.dica_ridge)

        # Centring a kernel row with the training statistics is linear, so it folds into the basis.
        basis -= basis.mean(axis=0)
        offset = -gram.mean(axis=0) @ basis
        centres = x / np.sqrt(bandwidth)
        scale = np.full(self.input_size, bandwidth**-0.5)
        return {
            "encoder": [scale, 2 * centres.T, -np.sum(centres**2, axis=1), basis, offset],
            "classifier": self.fit_svm(gram @ basis + offset, y),
        }


def components(gram: Array, labels: Array, domains: Array, classes: int, ridge: float) -> Array:
    """The top eigenvectors of (KQK + K + ridge I)^-1 Y (Y + N epsilon I)^-1 K^2.

    The centred label Gram matrix Y has rank `classes - 1`, so there are no more than that many, and
    they come from an eigenproblem of that size.
    """
    count, wanted = len(labels), max(1, classes - 1)
    k = gram - gram.mean(axis=0) - gram.mean(axis=1, keepdims=True) + gram.mean()
    members = np.eye(domains.max() + 1)[domains]
    domain_means = k @ (members / members.sum(axis=0))
    spread = domain_means - domain_means.mean(axis=1, keepdims=True)
    penalised = spread @ spread.T / members.shape[1] + k + ridge * np.eye(count)

    one_hot = np.eye(classes)[labels]
    # With Y = RR', Y (Y + N epsilon I)^-1 is R (R'R + N epsilon I)^-1 R'.
    root = one_hot - one_hot.mean(axis=0)
    shrunk = root @ np.linalg.inv(root.T @ root + count * _EPSILON * np.eye(classes))
    candidates = scipy.linalg.solve(penalised, shrunk, assume_a="pos")
    eigenvalues, mixtures = np.linalg.eig((k @ root).T @ (k @ candidates))
    top = np.argsort(-eigenvalues.real)[:wanted]
    basis = candidates @ mixtures[:, top].real
    basis /= np.linalg.norm(basis, axis=0) + 1e-30
    useful = eigenvalues.real[top] > 1e-9 * eigenvalues.real.max()
    return useful * basis / np.sqrt(np.where(useful, eigenvalues.real[top], 1))
