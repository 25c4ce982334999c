"""The extractor and its heads, callable with substituted weights."""

from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf

from fc_tf.backbones.base import Backbone, Predictor
from fc_tf.data.stream import Batch
from fc_tf.methods.compute_copy import compute_copy
from fc_tf.methods.losses import Loss, class_mean

Weights = list[tf.Tensor]
Hook = Callable[[int, tf.Tensor], tf.Tensor]
"""Given how many stages have run and their output, [domains, size, ...], returns what goes on."""
Noise = Callable[[str, Sequence[int]], tf.Tensor]

_NEVER = -1e9


def read(variables: Sequence[keras.Variable]) -> Weights:
    """The variables' values, as tensors that a tape can watch."""
    return [tf.convert_to_tensor(variable.value) for variable in variables]


def pick(rows: tf.Tensor, domains: tf.Tensor) -> tf.Tensor:
    """Each domain's row. A product, since the gradient of a gather is sparse."""
    return tf.tensordot(tf.one_hot(domains, rows.shape[0], dtype=rows.dtype), rows, 1)


class Network:
    """`theta` stands for the weights of the stages that train, `phi` for those of the heads."""

    def __init__(
        self,
        backbone: Backbone,
        head_classes: Sequence[tuple[str, ...]],
        frozen_stages: int,
        loss: Loss,
        policy: str = "float32",
        gpu: bool = False,
        batch_statistics: bool = False,
    ) -> None:
        self.batch_statistics = batch_statistics
        self.backbone = backbone
        self.head_classes = head_classes
        self.frozen_stages = frozen_stages
        self.loss = loss
        self.width: int = backbone.stages[-1].output_shape[-1]
        self.classes = max(map(len, head_classes))
        self.heads = _linear_heads(len(head_classes), self.width, self.classes)
        self.extractor_variables = [
            variable
            for stage in backbone.stages[frozen_stages:]
            for variable in stage.trainable_variables
        ]
        self._compute_copies, self._dtype = backbone.stages, "float32"
        if backbone.has_compute_copies:
            self._compute_copies = [compute_copy(stage, policy, gpu) for stage in backbone.stages]
            self._dtype = keras.DTypePolicy(policy).compute_dtype
        self._real = np.arange(self.classes) < np.array([[len(names)] for names in head_classes])

    def weights(self) -> tuple[Weights, Weights]:
        return read(self.extractor_variables), read(self.heads.variables)

    def prefix(self, images: tf.Tensor, stages: int) -> tf.Tensor:
        """Normalises uint8 images, [N, size, size, channels], and runs the first frozen stages."""
        outputs = self.backbone.normalize(tf.cast(images, keras.config.floatx()))
        for index in range(stages):
            outputs = self._call(index, read(self.backbone.stages[index].variables), outputs)
        return outputs

    def features(
        self,
        theta: Weights,
        inputs: tf.Tensor,
        start: int,
        noise: Noise,
        hook: Hook | None = None,
    ) -> tf.Tensor:
        """Maps the output of `start` stages to [domains, size, H].

        Dropout masks come from `noise`, so two passes in one step share theirs.
        """
        substitutes = dict(zip(map(id, self.extractor_variables), theta, strict=True))
        outputs = inputs
        for index, stage in list(enumerate(self.backbone.stages))[start:]:
            if hook:
                outputs = hook(index, outputs)
            if index >= self.frozen_stages and (rate := self.backbone.dropout.get(index)):
                kept = noise(f"dropout{index}", outputs.shape) >= rate
                outputs *= tf.cast(kept, outputs.dtype) / (1 - rate)
            weights = [substitutes.get(id(v), v.value) for v in stage.variables]
            flat = self._call(index, weights, tf.reshape(outputs, [-1, *outputs.shape[2:]]))
            outputs = tf.reshape(flat, [*inputs.shape[:2], *flat.shape[1:]])
        return tf.cast(outputs, keras.config.floatx())

    def logits(self, phi: Weights, features: tf.Tensor, domains: tf.Tensor) -> tf.Tensor:
        """[domains, size, classes], with no probability left for a head's padding."""
        kernel, bias = phi
        if len(self.head_classes) == 1:
            flat = tf.reshape(features, [-1, self.width]) @ tf.squeeze(kernel, 0) + bias
            return tf.reshape(flat, [*features.shape[:2], self.classes])
        logits = features @ pick(kernel, domains) + pick(bias, domains)[:, None]
        return tf.where(self.real_classes(domains), logits, tf.cast(_NEVER, logits.dtype))

    def head_norms(self, phi: Weights, domains: tf.Tensor) -> tf.Tensor:
        """[domains or 1, 1, 1]: the root mean square length of each head's class vectors."""
        squares = tf.reduce_sum(tf.square(phi[0]), axis=1, keepdims=True)
        if len(self.head_classes) > 1:
            squares = pick(squares, domains)
        return tf.sqrt(class_mean(squares, self.real_classes(domains)))[..., None]

    def real_classes(self, domains: tf.Tensor) -> tf.Tensor:
        """[domains or 1, 1, classes]: which classes are no padding."""
        real = tf.constant(self._real[:, None])
        return real if len(self._real) == 1 else tf.gather(real, domains)

    def losses(
        self, phi: Weights, features: tf.Tensor, batch: Batch, loss: Loss | None = None
    ) -> tf.Tensor:
        """Each domain's mean loss over this replica's examples, by default the run's `loss`."""
        logits = self.logits(phi, features, batch.domains)
        per_example = (loss or self.loss)(logits, batch.labels, self.real_classes(batch.domains))
        return tf.reduce_mean(per_example, axis=1)

    def predictor(self) -> Predictor:
        normalize, stages = self.backbone.normalize, self.backbone.stages
        if len(self.head_classes) > 1:
            return Predictor(normalize, stages)
        features = keras.Input([self.width])
        probabilities = keras.ops.softmax(self.heads(features)[:, 0])
        classifier = keras.Model(features, probabilities, name="classifier")
        return Predictor(normalize, stages, classifier, self.head_classes[0])

    def _call(self, index: int, weights: Weights, inputs: tf.Tensor) -> tf.Tensor:
        stage = self._compute_copies[index]
        by_batch = self.batch_statistics and index >= self.frozen_stages
        with keras.StatelessScope(list(zip(stage.variables, weights, strict=True))):
            return stage(tf.cast(inputs, self._dtype), training=by_batch)


def _linear_heads(count: int, width: int, classes: int) -> keras.Layer:
    """All in one layer, so each is padded to the most classes that any has."""
    limit = width**-0.5
    heads = keras.layers.EinsumDense(
        "nh,khc->nkc",
        (count, classes),
        bias_axes="kc",
        kernel_initializer=keras.initializers.RandomUniform(-limit, limit),
    )
    heads.build((None, width))
    return heads
