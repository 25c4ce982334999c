"""What DICA and D-MTAE share: an encoder of fixed inputs, and a linear SVM on its output."""

import math
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from fc_tf.backbones.base import Predictor, in_series
from fc_tf.methods.base import Group, Method
from fc_tf.model.head_fitting import HeadSettings, fit_head

Array = NDArray[Any]

_SVM = HeadSettings("svm", penalty=10, balanced=False, per_feature=True)


class Shallow(Method):
    """The inputs are a pretrained backbone's features, or with `lenet` the pixels."""

    def make_encoder(self, flat: keras.KerasTensor) -> keras.KerasTensor:
        raise NotImplementedError

    def build(self) -> None:
        backbone = self.network.backbone
        self.fixed = backbone.stages[: self.config.frozen_stages]
        inputs = keras.Input([backbone.normalize, *self.fixed][-1].output_shape[1:])
        self.input_size = math.prod(inputs.shape[1:])
        codes = self.make_encoder(keras.layers.Flatten()(inputs))
        self.encoder = keras.Model(inputs, codes, name="encoder")
        self.classifier = in_series(
            codes.shape[1:], keras.layers.Dense(self.network.classes, "softmax")
        )
        self.groups = {
            **{name: Group(group.variables, "none") for name, group in self.groups.items()},
            "encoder": Group(self.encoder.variables, "none"),
            "classifier": Group(self.classifier.variables, "none"),
        }

    def predictor(self) -> Predictor:
        stages, classes = [*self.fixed, self.encoder], self.network.head_classes[0]
        return Predictor(self.network.backbone.normalize, stages, self.classifier, classes)

    def fit_svm(self, codes: Array, labels: Array) -> list[Array]:
        """The classifier's kernel and bias. Its softmax ranks the classes, uncalibrated."""
        head = fit_head(codes, labels, self.network.classes, _SVM)
        is_present = np.bincount(labels, minlength=self.network.classes) > 0
        return [head.kernel, np.where(is_present, head.bias - head.centre @ head.kernel, -1e9)]
