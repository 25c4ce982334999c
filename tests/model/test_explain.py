from dataclasses import replace

import numpy as np
import pytest
from tiny_models import DINOV2, SIGLIP, convolution, transformer, with_head

from fc_tf.model.card import Card
from fc_tf.model.exemplars import Exemplars
from fc_tf.model.head_fitting import HeadSettings, fit_head
from fc_tf.utils.errors import UserError

SIZE, OBJECT = 32, 12
COLOURS = {"blue": (0, 0, 255), "green": (0, 255, 0), "red": (255, 0, 0)}
ENCODERS = {
    "views": lambda: transformer(SIGLIP, SIZE, tuned=True),
    "output alone": lambda: transformer(DINOV2, SIZE),
    "convolution": convolution,
}


def scene(rng, **corners):
    """Grey noise, with a square of each named colour."""
    pixels = np.repeat(rng.integers(100, 156, (SIZE, SIZE, 1), np.uint8), 3, axis=2)
    for name, (top, left) in corners.items():
        pixels[top : top + OBJECT, left : left + OBJECT] = COLOURS[name]
    return pixels


def fitted(encoder):
    rng, names = np.random.default_rng(0), list(COLOURS) * 40
    images = [scene(rng, **{name: rng.integers(0, SIZE - OBJECT + 1, 2)}) for name in names]
    model, labels = with_head(encoder).on_engine("litert"), np.arange(len(names)) % 3
    features = model.embed(images)
    head = fit_head(features, labels, 3, HeadSettings("ridge", 1.0))
    exemplars = Exemplars(features, labels, 0 * labels)
    return replace(model, head=head, card=Card(tuple(COLOURS)), exemplars=exemplars), images


@pytest.mark.parametrize("kind", ENCODERS)
def test_each_class_peaks_on_its_own_object(kind):
    model, corners = fitted(ENCODERS[kind]())[0], {"red": (0, 20), "blue": (20, 0)}
    image = scene(np.random.default_rng(1), **corners)
    for name, corner in corners.items():
        heat = model.explain(image, name).heat_map
        peak = (np.array(np.unravel_index(heat.argmax(), heat.shape)) + 0.5) * SIZE / len(heat)
        assert np.all((corner <= peak) & (peak <= np.add(corner, OBJECT))), (name, peak)
        assert (heat.min(), heat.max()) == (0, 1)


def test_the_nearest_are_remembered_or_given_and_bad_input_is_named():
    model, images = fitted(ENCODERS["output alone"]())
    why = model.explain(images[4], neighbours=2)
    assert why.nearest.iloc[0].tolist() == [None, "green", pytest.approx(1)]
    given = model.explain(images[4], labelled=([b"no image", *images[3:5]], ["x", "y", "z"]))
    assert given.nearest["label"].tolist() == ["z", "y"]
    assert replace(model, exemplars=None).explain(images[4]).nearest.empty
    for arguments, message in [
        ((images[4], "rad"), "did you mean 'red'"),
        ((images,), "give one"),
        ((b"no image",), "cannot be read"),
    ]:
        with pytest.raises(UserError, match=message):
            model.explain(*arguments)
