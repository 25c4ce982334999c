import pytest
import toy
from PIL import Image


@pytest.fixture(scope="session")
def make_images(tmp_path_factory):
    """Writes three domains of PNGs, and returns the settings that read them."""

    def make(classes=3):
        root = tmp_path_factory.mktemp("images")
        for index, domain in enumerate(("dim", "grey", "noisy")):
            split = toy.split(index, classes, 30, seed=0)
            for row, (pixels, label) in enumerate(zip(split.store, split.labels, strict=True)):
                path = root / domain / "abc"[label] / f"{row}.png"
                path.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels[..., 0]).save(path)
        return {"data_dir": str(root), "backbone": "lenet", "image_size": toy.SIZE}

    return make


@pytest.fixture(scope="session")
def quick():
    """The settings of a search that takes little longer than tracing it."""
    return {
        "steps": 4,
        "order": 2,
        "hidden_units": 0,
        "burn_in_steps": 40,
        "inner_steps": 3,
        "inner_learning_rate": 0.02,
        "solver_terms": 3,
    }
