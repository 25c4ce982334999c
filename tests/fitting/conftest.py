import keras
import pytest

import fc_tf

COLOURS = ("blue", "green", "red")


@pytest.fixture(scope="session")
def photos(tmp_path_factory, painter):
    root, paint = tmp_path_factory.mktemp("photos"), painter("photos")
    for domain in ("shop", "street", "studio"):
        for colour in COLOURS:
            paint(root / domain / colour, colour, 4)
    return root


@pytest.fixture(scope="session")
def network():
    """A backbone whose features are the mean colour."""
    layers = [keras.layers.Rescaling(1 / 255, -0.5), keras.layers.GlobalAveragePooling2D()]
    return keras.Sequential([keras.Input((8, 8, 3)), *layers])


@pytest.fixture(scope="session")
def model(photos, network):
    return fc_tf.fit(photos, target="street", model=network)
