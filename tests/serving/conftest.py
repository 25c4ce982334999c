import numpy as np
import pytest
from PIL import Image


@pytest.fixture(scope="session")
def paint():
    """Fills a folder with noisy images of one colour, no two of them alike."""
    rng = np.random.default_rng(0)

    def fill(folder, colour, count):
        folder.mkdir(parents=True, exist_ok=True)
        plain = np.asarray(Image.new("RGB", (30, 20), colour))
        for index in range(count):
            noisy = np.clip(plain + rng.normal(0, 12, plain.shape), 0, 255)
            Image.fromarray(noisy.astype(np.uint8)).save(folder / f"{index}.png")

    return fill
