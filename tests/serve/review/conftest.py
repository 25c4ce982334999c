import functools
import socket
import threading
from contextlib import ExitStack, contextmanager

import keras
import numpy as np
import pytest
import uvicorn
from PIL import Image
from tiny_models import of_keras

from fc_tf.data.images.preprocess import Preprocess
from fc_tf.model.card import Card
from fc_tf.model.exemplars import Exemplars
from fc_tf.model.head_fitting import HeadSettings, fit_head
from fc_tf.model.model import Model
from fc_tf.serve.app import create_app
from fc_tf.serve.review import review_router
from fc_tf.serve.settings import ServiceSettings
from fc_tf.utils.cache import NO_CACHE

SIDE = 8
FRUIT = ("apple", "kiwi", "lemon")


@functools.cache
def pixels_encoder():
    return of_keras(keras.layers.Rescaling(1 / 128, -1), keras.layers.Flatten(), size=SIDE)


class Orchard:
    """Each class is a pattern. In the folder, the second has come to look much like the first."""

    def __init__(self, root, classes=FRUIT, count=36):
        self.root, self.folder, self.sheet = root, root / "new", root / "labels.csv"
        self.rng = np.random.default_rng(0)
        patterns = self.rng.normal(size=(len(classes), SIDE, SIDE, 3))
        labels = np.arange(max(30, 2 * len(classes))) % len(classes)
        features = np.float32([self.image(patterns[one]).ravel() for one in labels]) / 128 - 1
        head = fit_head(features, labels, len(classes), HeadSettings("ridge", 1.0)).scaled(8)
        parts = head, Card(classes), Exemplars(features, labels, np.zeros_like(labels))
        self.model = Model(
            Preprocess(SIDE), (pixels_encoder(),), *parts, engine="float32", cache=NO_CACHE
        )

        patterns[1] = patterns[0] + self.rng.normal(size=patterns[0].shape)
        self.folder.mkdir()
        self.truth = {f"{at}.png": str(classes[at % len(classes)]) for at in range(count)}
        for at, name in enumerate(self.truth):
            Image.fromarray(self.image(patterns[at % len(classes)])).save(self.folder / name)

    def image(self, pattern):
        noisy = pattern + 0.5 * self.rng.normal(size=pattern.shape)
        return np.clip(128 + 30 * noisy, 0, 255).astype(np.uint8)

    def app(self, **changes):
        places = {"images": self.folder, "labels": self.sheet, "out": self.root / "out"}
        page = review_router(self.model, **places | changes)
        return create_app(self.model, ServiceSettings(), page=page)


@pytest.fixture
def plant(tmp_path):
    return functools.partial(Orchard, tmp_path)


@pytest.fixture
def orchard(plant):
    return plant()


@pytest.fixture
def listen():
    """Serves an app on loopback until the test ends, and returns its address."""

    @contextmanager
    def serving(app):
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            thread = threading.Thread(target=server.run, args=[[listener]])
            thread.start()
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
            server.should_exit = True
            thread.join()

    with ExitStack() as stack:
        yield lambda app: stack.enter_context(serving(app))
