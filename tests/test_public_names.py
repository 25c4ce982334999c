import doctest
import inspect
from pathlib import Path

import pytest
from PIL import Image

import fc_tf


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, painter):
    """What the examples take for granted."""
    root, paint = tmp_path_factory.mktemp("examples"), painter("examples")
    for domain in ("shop", "street", "studio"):
        for colour in ("blue", "green", "red"):
            paint(root / "photos" / domain / colour, colour, 4)
    fc_tf.fit(root / "photos", model="resnet18", image_size=32).save(root / "classifier")
    return root


def test_every_name_has_a_docstring_whose_examples_run(workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    runner, known = doctest.DocTestRunner(), {"fc_tf": fc_tf, "Image": Image, "Path": Path}
    for name in fc_tf.__all__:
        value = getattr(fc_tf, name)
        assert inspect.getdoc(value) and not value.__doc__.startswith(f"{name}("), name
        for test in doctest.DocTestFinder().find(value, name, globs=known):
            runner.run(test)
    assert runner.tries > 15 and not runner.failures
