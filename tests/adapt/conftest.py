import functools

import keras
import numpy as np
import pytest
from PIL import Image
from tiny_models import of_keras

from fc_tf.data.images.preprocess import Preprocess
from fc_tf.model.card import Card
from fc_tf.model.exemplars import Exemplars
from fc_tf.model.head_fitting import HeadSettings, fit_head
from fc_tf.model.model import Model

SIDE = 8
CLASSES = ("apple", "kiwi", "lemon", "plum")


@functools.cache
def pixels_encoder():
    """An image's features are its pixels, so that a test can draw the shift that it wants."""
    return of_keras(keras.layers.Rescaling(1 / 128, -1), keras.layers.Flatten(), size=SIDE)


class World:
    """Each class is a pattern. In the new source, all of them lean towards the first."""

    def __init__(self):
        self.rng = np.random.default_rng(0)
        *self.patterns, self.scenery = self.rng.normal(size=(6, SIDE, SIDE, 3))
        labels = np.arange(80) % len(CLASSES)
        features = np.float32(self.images(labels, lean=0).reshape(len(labels), -1)) / 128 - 1
        head = fit_head(features, labels, len(CLASSES), HeadSettings("ridge", 1.0)).scaled(8)
        exemplars = Exemplars(features, labels, np.zeros_like(labels))
        self.model = Model(Preprocess(SIDE), (pixels_encoder(),), head, Card(CLASSES), exemplars)

    def images(self, labels, lean=1.1):
        """The label 4 is a pattern that the model does not know."""
        shown = np.array(self.patterns)[labels] + lean * self.patterns[0] + self.scenery
        noisy = shown + 0.7 * self.rng.normal(size=shown.shape)
        return np.clip(128 + 20 * noisy, 0, 255).astype(np.uint8)

    def outliers(self, count):
        return self.rng.integers(0, 256, (count, SIDE, SIDE, 3), np.uint8)

    def accuracy(self, model, images, labels):
        return np.mean(model.predict(images)["label"] == np.array([*CLASSES, "fig"])[labels])

    def save(self, folder, labels):
        folder.mkdir(parents=True, exist_ok=True)
        paths = [folder / f"{index}.png" for index in range(len(labels))]
        for path, image in zip(paths, self.images(labels), strict=True):
            Image.fromarray(image).save(path)
        return paths


@pytest.fixture
def world():
    return World()
