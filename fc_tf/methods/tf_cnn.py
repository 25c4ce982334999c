"""TF-CNN (Li et al. 2017): each source has weights of its own on top of shared ones.

A layer's slices, one a source and one shared, are held in low-rank Tucker form. An unseen domain
gets the shared slice alone.
"""

from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from fc_tf.data.stream import Batch, Batches
from fc_tf.methods.base import Group, Method, Objective, Parameters, Update, is_kernel
from fc_tf.methods.context import Context
from fc_tf.methods.network import Weights, pick, read

_RELATIVE_ERROR = 1e-3


class TfCnn(Method):
    def build(self) -> None:
        rng = np.random.default_rng(self.config.seed)
        variables = self.network.extractor_variables
        factors = [
            part
            for v in variables
            for part in (self.factorise(v.numpy(), rng) if is_kernel(v) else [v.numpy()])
        ]
        self.groups["factors"] = Group([keras.Variable(factor) for factor in factors])
        self.groups["extractor"] = Group(variables, optimizer="none")

    def factorise(self, kernel: NDArray[Any], rng: np.random.Generator) -> list[NDArray[Any]]:
        """A truncated higher-order SVD whose shared slice is `kernel` and the others zero."""
        taps = kernel.reshape(-1, *kernel.shape[-2:])
        inputs, outputs = _basis(taps, axis=1), _basis(taps, axis=2)
        rank = self.settings.tf_cnn_rank
        core = np.zeros((rank, len(taps), inputs.shape[1], outputs.shape[1]), kernel.dtype)
        core[0] = inputs.T @ taps @ outputs
        # The last row is the shared slice's. The others sum to zero, so that it is their centre.
        domains = np.zeros((len(self.sources) + 1, rank), kernel.dtype)
        noise = rng.normal(0, 0.1, (len(self.sources), rank - 1))
        domains[:-1, 1:], domains[-1, 0] = noise - noise.mean(axis=0), 1
        return [core, domains, inputs, outputs]

    def compose(self, factors: Weights, sources: tf.Tensor | None) -> list[Weights]:
        """The extractor's weights for each of `sources`, or the shared ones alone."""
        count = 1 if sources is None else sources.shape[0]
        remaining, stacks = iter(factors), []
        for variable in self.network.extractor_variables:
            if not is_kernel(variable):
                stacks.append([next(remaining)] * count)
                continue
            core, domains, inputs, outputs = (next(remaining) for _ in range(4))
            mixture = domains[-1:] if sources is None else domains[-1:] + pick(domains, sources)
            slices = tf.einsum("rtaq,oq->rtao", tf.einsum("ap,rtpq->rtaq", inputs, core), outputs)
            mixed = tf.reshape(tf.tensordot(mixture, slices, 1), [count, *variable.shape])
            stacks.append(tf.unstack(mixed))
        return [list(theta) for theta in zip(*stacks, strict=True)]

    def objective(self, weights: Parameters, batch: Batch, context: Context) -> Objective:
        features = [
            self.features(theta, batch.inputs[index : index + 1], context)
            for index, theta in enumerate(self.compose(weights["factors"], batch.domains))
        ]
        loss = tf.reduce_mean(self.network.losses(weights["heads"], tf.concat(features, 0), batch))
        return loss, {"loss/supervised": loss}

    def step(self, batches: Batches, context: Context) -> Update:
        # The network holds the shared slice, as it stood before this step, to be evaluated.
        (shared,) = self.compose(read(self.groups["factors"].variables), None)
        return replace(super().step(batches, context), values={"extractor": shared})


def _basis(taps: NDArray[Any], axis: int) -> NDArray[Any]:
    """The leading singular vectors along one axis that keep all but `_RELATIVE_ERROR`."""
    unfolded = np.moveaxis(taps, axis, 0).reshape(taps.shape[axis], -1)
    vectors, values, _ = np.linalg.svd(unfolded, full_matrices=False)
    tail = np.sqrt(np.cumsum(values[::-1] ** 2)[::-1])
    return vectors[:, : max(1, int(np.sum(tail > _RELATIVE_ERROR * tail[0])))]
